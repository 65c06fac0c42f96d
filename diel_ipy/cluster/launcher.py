"""Starting a controller and MPI engines on this host, through ipyparallel."""

from __future__ import annotations

import asyncio
import importlib.metadata
import logging
import os
import sys
from pathlib import Path
from typing import Any

from diel_ipy.errors import ClusterError
from diel_ipy.workflow.job import THREAD_VARIABLES

# The shell outlives its engine, to record how that ended. It then waits, so that mpiexec does not
# kill the other ranks before the executive has passed on what it knows.
_RECORD_EXIT = '"$@"; echo $? > "rank-$PMI_RANK.exit"; exec sleep 600'

_CONTROLLER_OPTIONS = [
    *("--usethreads", "--nodb", "--ip=127.0.0.1", "--location=127.0.0.1"),
    # An engine registers at a heartbeat. We watch the processes ourselves after that.
    *("--HeartMonitor.period=100", "--HeartMonitor.max_heartmonitor_misses=1000000"),
]
_ENGINE_OPTIONS = [
    *("--IPEngine.enable_nanny=False", "--IPEngine.max_heartbeat_misses=0"),
    *("--IPEngine.wait_for_url_file=60", "--IPEngine.timeout=60"),
]


def find_mpiexec() -> Path:
    """Return the `mpich` wheel's launcher for one host, which opens no port."""
    try:
        files = importlib.metadata.files("mpich") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name == "mpiexec.gforker" and (path := Path(str(file.locate()))).exists():
            return path.resolve()
    raise ClusterError(
        "MPI's launcher, mpiexec.gforker, is missing."
        f"\nInstall it with: {sys.executable} -m pip install --force-reinstall mpich"
    )


def mpi_environment() -> dict[str, str]:
    """Return the variables for ranks on one host. Those that the user has set are kept."""
    threads = dict.fromkeys(THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS", "1"))
    # Shared memory alone: UCX's TCP listens on every interface, and its POSIX memory overflows
    # a container's /dev/shm.
    wanted = {**threads, "UCX_TLS": "self,sysv"}
    return {name: os.environ.get(name, value) for name, value in wanted.items()}


def launch(folder: Path, ranks: int) -> Any:
    """Start the processes, each under a guard, and return ipyparallel's `Cluster` at once."""
    import ipyparallel
    from traitlets.config import Config

    guard = [sys.executable, "-P", str(Path(__file__).with_name("guard.py"))]
    guard += [str(os.getpid()), str(folder)]
    python = [sys.executable, "-P", "-m"]
    environment = {**mpi_environment(), "IPP_ENABLE_CURVE": "1"}
    config = Config()
    controller, engines = config.LocalControllerLauncher, config.MPIEngineSetLauncher
    controller.controller_cmd = [*guard, "controller", *python, "ipyparallel.controller"]
    engines.mpi_cmd = [*guard, "engines", str(find_mpiexec())]
    engines.engine_cmd = ["/bin/sh", "-c", _RECORD_EXIT, "rank", *python, "ipyparallel.engine"]
    engines.engine_args = _ENGINE_OPTIONS
    controller.environment, engines.environment = environment, dict(environment)
    log = logging.Logger("diel_ipy.launcher", logging.CRITICAL)
    cluster = ipyparallel.Cluster(
        engines="mpi",
        controller_args=_CONTROLLER_OPTIONS,
        profile_dir=str(folder),
        cluster_id="",
        cluster_file="",
        config=config,
        log=log,
        load_profile=False,
        shutdown_atexit=False,
        send_engines_connection_env=False,  # so that engines need not wait for the controller
    )

    async def start() -> None:
        await cluster.start_controller()
        await cluster.start_engines(ranks)

    asyncio.run(start())
    return cluster


def connect(connection_file: str) -> Any:
    import ipyparallel
    import traitlets.log

    class Client(ipyparallel.Client):  # type: ignore[misc]
        def activate(self, *arguments: Any, **keywords: Any) -> None:
            """Leave `%px` to a cluster of the user's own."""

    def is_news(record: logging.LogRecord) -> bool:
        return "signing is disabled" not in record.getMessage()  # as Curve does that job

    log: Any = traitlets.log.get_logger()
    log = getattr(log, "logger", log)
    log.addFilter(is_news)
    try:
        return Client(
            connection_file, profile_dir=str(Path(connection_file).parents[1]), timeout=20
        )
    finally:
        log.removeFilter(is_news)
