"""A site's requirements, in a Python environment that lies over the one that is installed there."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path

from diel_ipy.cluster.jobs.lifeline import Ask, Files, Lifeline, Progress
from diel_ipy.errors import ClusterError


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "diel"


def read(requirements: Sequence[str]) -> dict[str, bytes]:
    """Return the contents of those that are files of the kernel's."""
    try:
        return {one: Path(one).read_bytes() for one in requirements if os.path.isabs(one)}
    except OSError as error:
        raise ClusterError(f"cannot read {error.filename}: {error.strerror}.") from None


def name(requirements: Sequence[str], files: dict[str, bytes]) -> str:
    """Name an environment by what goes into it, so that it is made once."""
    parts = [(Path(r).name, _digest(files[r])) if r in files else r for r in requirements]
    return _digest(repr(parts).encode()) if parts else ""


def python_for(line: Lifeline) -> str:
    """Return the environment's Python. Of the keepers that see one home folder, one installs."""
    folder = cache() / "environments" / _digest(f"{line.orders.environment}{sys.prefix}".encode())
    folder.parent.mkdir(parents=True, exist_ok=True)
    python, done = folder / "bin" / "python", folder / "complete"
    with folder.with_suffix(".lock").open("w") as lock:
        if not done.exists():
            listed = ", ".join(os.path.basename(one) for one in line.orders.setup.requirements)
            line.send(Progress("installing", f"Installing {listed}."))
        while not done.exists():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                line.pause()
                continue
            if not done.exists():
                _install(line, folder, python)
                done.touch()
    line.send(Progress("starting", ""))
    return str(python)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _install(line: Lifeline, folder: Path, python: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    below = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    lines = (f"import site; site.addsitedir({path!r})\n" for path in below)
    (packages / "below.pth").write_text("".join(lines))
    line.send(Ask("requirements"))
    files, words = line.expect(Files).contents, []
    for number, one in enumerate(line.orders.setup.requirements):
        if one in files:
            path = folder / "sources" / str(number) / Path(one).name
            path.parent.mkdir(parents=True)
            path.write_bytes(files[one])
            words += ["--requirement"] * one.endswith(".txt") + [str(path)]
        else:
            words.append(one)
    command = [
        str(python),
        "-m",
        "pip",
        "install",
        "--no-input",
        "--disable-pip-version-check",
        *words,
    ]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        pip = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        while pip.poll() is None:
            line.pause()
        log.seek(0)
        said = log.read().strip().splitlines()[-6:]
    if pip.returncode:
        shutil.rmtree(folder, ignore_errors=True)
        raise ClusterError("\n  ".join(["pip could not install the requirements:", *said]))
    shutil.rmtree(folder / "sources", ignore_errors=True)
