"""Checks of an installation. Each returns what it found, or raises a `ClusterError` with a cure."""

from __future__ import annotations

import importlib.metadata
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from diel_ipy.cluster import mpis
from diel_ipy.cluster.cluster import Cluster
from diel_ipy.cluster.limits import Quota
from diel_ipy.errors import ClusterError, DielError, counted
from diel_ipy.records.explanations import size_text
from diel_ipy.workflow import Workflow

_REINSTALL = f"{sys.executable} -m pip install --force-reinstall"
_LIBRARY_VERSION = (
    "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI;"
    " print(' '.join(MPI.Get_library_version().splitlines()[0].split()))"
)
_SWAP = "def main(diel): return diel.comm.sendrecv(diel.rank, 1 - diel.rank)"


def examine() -> bool:
    """Print the result of each check, and return whether all is well."""
    checks = {
        "MPI": _library,
        "launcher": lambda: str(mpis.find("mpich").mpiexec),
        "limits": _limits,
        "exchange": _exchange,
        "widgets": _widgets,
    }
    healthy = True
    for name, check in checks.items():
        try:
            mark, text = "ok", check()
        except DielError as error:
            mark, text, healthy = "FAILED", str(error), False
        lines = [line for line in text.splitlines() if "diel doctor" not in line]
        print(f"{mark:7}{name:10}" + f"\n{'':17}".join(lines), flush=True)
    return healthy


def _library() -> str:
    command = [sys.executable, "-P", "-c", _LIBRARY_VERSION]  # never in the kernel itself
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = "".join(done.stderr.strip().splitlines()[-1:])
        raise ClusterError(
            f"mpi4py cannot load an MPI library: {cause}\nUnset any MPI4PY_* variable, or"
            f" reinstall with: {_REINSTALL} mpi4py mpich"
        )
    if "MPICH" not in done.stdout:
        raise ClusterError(
            f"mpi4py loads {done.stdout.strip()}, but the launcher is MPICH's."
            "\nUnload or uninstall that MPI, or use a new virtual environment."
        )
    return done.stdout.strip()


def _limits() -> str:
    quota, files = Quota(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    quota.check_room(2)
    if 0 <= files < 256:
        raise ClusterError(f"only {files} files can be open at once.\nRaise that: ulimit -n 1024")
    if Path("/dev/shm").is_dir() and (free := shutil.disk_usage("/dev/shm").free) < 8 * 2**20:
        raise ClusterError(
            f"/dev/shm has only {size_text(free)} free.\nClear it, or give Docker --shm-size=64m."
        )
    return (
        f"{counted(quota.cores(), 'core')}, {size_text(quota.free_memory())} of memory free: room"
        f" for {counted(quota.most_workers(), 'worker')}"
    )


def _exchange() -> str:
    flow, began = Workflow(), time.monotonic()
    flow.module("swap", source=_SWAP, size=2)
    with Cluster(workers=2) as cluster:
        swapped = cluster.run(flow, timeout=20, quiet=True).results["swap"]
    if swapped != [1, 0]:
        raise ClusterError(f"two ranks swapped their numbers and got {swapped}.")
    return f"two ranks started and swapped a message in {time.monotonic() - began:.1f} s"


def _widgets() -> str:
    from jupyter_core.paths import jupyter_path

    extensions = {
        "anywidget": "anywidget",
        "jupyterlab_widgets": "@jupyter-widgets/jupyterlab-manager",
    }
    for package, extension in extensions.items():
        if not any(Path(folder, extension).is_dir() for folder in jupyter_path("labextensions")):
            raise ClusterError(
                f"JupyterLab has no {extension} extension, so views will not be live.\nWhere"
                f" JupyterLab is installed, run: pip install --force-reinstall {package}"
            )
    names = ("jupyterlab", "ipywidgets", "anywidget")
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names)
