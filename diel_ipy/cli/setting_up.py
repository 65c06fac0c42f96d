"""`diel lab` and `diel doctor`."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path

from diel_ipy.arguments import Commands
from diel_ipy.errors import WorkflowError
from diel_ipy.magics.clustering import add_setup_options, setup_options

_PACKAGE = Path(__file__).parents[1]


def add_commands(commands: Commands) -> None:
    add = commands.add("lab", lab).add_argument
    add("folder", nargs="?", default="diel-notebooks", help="where your copies of them are kept")
    add("--no-browser", action="store_true", help="only print the address")
    add("--port", type=int, help="the port on this machine")
    add_setup_options(commands.add("doctor", doctor))


def lab(arguments: Namespace) -> None:
    """Open the tutorials in JupyterLab. A notebook that is already there is never overwritten."""
    folder = Path(arguments.folder)
    # A wheel has them inside the package, and a checkout beside it.
    source = next(p for p in (_PACKAGE / "notebooks", _PACKAGE.parent / "notebooks") if p.is_dir())
    notebooks = sorted(source.glob("*.ipynb"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in notebooks:
            if not (folder / notebook.name).exists():
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        raise WorkflowError(f"cannot keep notebooks in {folder}: {error.strerror}.") from None
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command += [f"--LabApp.default_url=/lab/tree/{notebooks[0].name}"]
    command += ["--no-browser"] * arguments.no_browser + ["--allow-root"] * (os.geteuid() == 0)
    command += [f"--port={arguments.port}"] * (arguments.port is not None)
    os.execv(sys.executable, command)


def doctor(arguments: Namespace) -> int:
    """Check MPI, the launcher, widgets and limits, and say how to mend what is wrong."""
    from diel_ipy.cluster.doctor import examine

    return 0 if examine(**setup_options(arguments)) else 1
