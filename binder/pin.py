"""Rewrite requirements.txt with the newest versions that pyproject.toml allows."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
HEADER = """\
# `make binder-pins` writes this file. repo2docker installs it from the root of the repository.
.
"""

python = (HERE / "runtime.txt").read_text().strip().removeprefix("python-")
command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
command += [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_28"]
command += ["--only-binary=:all:", HERE.parent / "pyproject.toml", "-"]
# repo2docker's image has Notebook, which works only with its own release of JupyterLab.
pins = subprocess.check_output(command, input="notebook", text=True)
(HERE / "requirements.txt").write_text(HEADER + pins)
