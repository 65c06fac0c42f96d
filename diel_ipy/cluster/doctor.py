"""Checks of an installation. Each returns what it found, or raises a `ClusterError` with a cure."""

from __future__ import annotations

import contextlib
import importlib.metadata
import resource
import shutil
import time
from pathlib import Path
from typing import Unpack

from diel_ipy.cluster import mpis, profiles
from diel_ipy.cluster.addresses import address_for
from diel_ipy.cluster.cluster import Cluster
from diel_ipy.cluster.jobs import batch
from diel_ipy.cluster.limits import Quota
from diel_ipy.cluster.setup import Setup, SetupOptions
from diel_ipy.errors import ClusterError, DielError, counted
from diel_ipy.records.wording import size_text
from diel_ipy.workflow import Workflow

_SWAP = """
import socket
from mpi4py import MPI

def main(diel):
    right, left = (diel.rank + 1) % diel.size, (diel.rank - 1) % diel.size
    got = diel.comm.sendrecv(diel.rank, right, source=left)
    return got == left, socket.gethostname(), MPI.get_vendor()[0]
"""


def examine(**options: Unpack[SetupOptions]) -> bool:
    """Print the result of each check of a cluster with these options, and return if all is well."""
    setup = Setup.of(**options)
    checks = {
        "MPI": lambda: mpis.find(setup.mpi).check(),
        "launcher": lambda: _launcher(setup),
        "limits": _limits,
        "exchange": lambda: _exchange(setup, options),
        "widgets": _widgets,
    }
    if setup.scripted:  # only the job can tell which MPI it finds
        del checks["MPI"]
    healthy = True
    for name, check in checks.items():
        try:
            mark, text = "ok", check()
        except DielError as error:
            mark, text, healthy = "FAILED", str(error), False
        lines = [line for line in text.splitlines() if "diel doctor" not in line]
        print(f"{mark:7}{name:10}" + f"\n{'':17}".join(lines), flush=True)
    return healthy


def _launcher(setup: Setup) -> str:
    if not setup.remote:
        how = "a script on this machine" if setup.scripted else str(mpis.find(setup.mpi).mpiexec)
        return how + (f"; also here: {others}" if (others := _others()) else "")
    system = batch.BATCH_SYSTEMS.get(setup.launcher)
    if job := batch.allocation(setup):
        how = f"inside job {job}"
    else:
        programs = [system.submit[0], system.cancel] if system else ["ssh"]
        if lacking := [name for name in programs if not shutil.which(name)]:
            raise ClusterError(
                f"the PATH has no {' and no '.join(lacking)}.\nLoad or install {setup.launcher},"
                " or start Jupyter where it is."
            )
        how = str(shutil.which(programs[0]))
    return f"{how}; the engines are to call back on {address_for(setup)}"


def _others() -> str:
    programs = {"ssh": "ssh", **{key: one.submit[0] for key, one in batch.BATCH_SYSTEMS.items()}}
    found = [f"--launcher {key}" for key, program in programs.items() if shutil.which(program)]
    with contextlib.suppress(ClusterError):
        found.append(f"--mpi {mpis.find('openmpi').flavour}")
    found += [f"--profile {name}" for name in profiles.names()]
    return ", ".join(found)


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


def _exchange(setup: Setup, options: SetupOptions) -> str:
    flow, began = Workflow(), time.monotonic()
    size = max(sum(host.workers or 1 for host in setup.hosts), 2)  # so that every host has one
    flow.module("swap", source=_SWAP, size=size)
    with Cluster(size, **options) as cluster:
        results = cluster.run(flow, timeout=20, quiet=True).results["swap"]
    right, hosts, vendors = zip(*results, strict=True)
    if not all(right):
        raise ClusterError("ranks swapped their numbers, and got the wrong ones.")
    where = f" of {vendors[0]} on {', '.join(dict.fromkeys(hosts))}" * setup.scripted
    ranks = "two ranks" if size == 2 else f"{size} ranks"
    return f"{ranks}{where} started and swapped a message in {time.monotonic() - began:.1f} s"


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
