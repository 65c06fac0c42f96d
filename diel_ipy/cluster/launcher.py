"""Starting a controller and MPI engines, through ipyparallel's launchers."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import psutil

from diel_ipy.cluster import guard, mpis

LOOPBACK = "127.0.0.1"
# The debugger and garbage collection take a third of an engine's start. `serve` gives both back.
ENGINE = [
    *("-P", "-c"),
    "import gc, sys; gc.disable(); sys.modules['debugpy'] = None;"
    " from ipyparallel.engine.app import main; main()",
]
ENGINE_OPTIONS = [
    *("--IPEngine.enable_nanny=False", "--IPEngine.max_heartbeat_misses=0"),
    *("--IPEngine.wait_for_url_file=60", "--IPEngine.timeout=60"),
]
_CONTROLLER = str(Path(__file__).with_name("controller.py"))
_CONTROLLER_OPTIONS = [
    *("--usethreads", "--nodb"),
    # An engine registers at a heartbeat. We watch the processes ourselves after that.
    *("--HeartMonitor.period=100", "--HeartMonitor.max_heartmonitor_misses=1000000"),
    "--IPController.registration_timeout=86400",  # or it would forget a slow engine, silently
]
# The shell outlives its engine, to record how that ended. It then waits, so that mpiexec does not
# kill the other ranks before the executive has passed on what it knows.
_RECORD_EXIT = '"$@"; echo $? > "rank-${PMI_RANK:-$PMIX_RANK}.exit"; exec sleep 600'


class Launchers:
    """ipyparallel's launchers for one set of engines. Each process here runs under a guard."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.farewell = folder / "controller.farewell"
        """Shell lines that run when these engines end, even if the kernel has been killed."""
        self._started: list[Any] = []
        self._connections: dict[str, str] = {}

    def make(self, kind: str, **traits: Any) -> Any:
        from ipyparallel.cluster import launcher

        log = logging.Logger("diel_ipy.launcher", logging.CRITICAL)
        folders = {"profile_dir": str(self.folder), "work_dir": str(self.folder)}
        return getattr(launcher, kind)(log=log, **folders, **traits)

    def start_controller(self, address: str) -> None:
        """It answers only those who have its key, which is in the folder."""
        self._start(
            "LocalControllerLauncher",
            controller_cmd=self._guarded("controller", sys.executable, "-P", _CONTROLLER),
            controller_args=[f"--ip={address}", f"--location={address}", *_CONTROLLER_OPTIONS],
            environment={"IPP_ENABLE_CURVE": "1"},
        )

    def start_engines(self, mpi: mpis.Mpi, ranks: int) -> None:
        self._start(
            "MPIEngineSetLauncher",
            ranks,
            mpi_cmd=self._guarded("engines", str(mpi.mpiexec)),
            mpi_args=mpi.options(),
            engine_cmd=["/bin/sh", "-c", _RECORD_EXIT, "rank", sys.executable, *ENGINE],
            engine_args=ENGINE_OPTIONS,
            environment=mpi.environment(self.folder),
        )

    def start_job(self, command: list[str]) -> None:
        self._start("LocalProcessLauncher", cmd_and_args=self._guarded("job", *command))

    def connection_file(self, kind: str) -> Path:
        return Path(self._started[0].connection_files[kind])

    def connection(self, kind: str) -> str:
        """Return the text of that file, once the controller has written all of it, or else ""."""
        if kind not in self._connections:
            with contextlib.suppress(OSError, ValueError):
                json.loads(text := self.connection_file(kind).read_text())
                self._connections[kind] = text
        return self._connections.get(kind, "")

    def registered(self) -> int:
        """Return how many engines the controller knows, or 0 while it rewrites its list."""
        with contextlib.suppress(OSError, ValueError):
            return len(json.loads((self.folder / "log/engines.json").read_text())["engines"])
        return 0

    @property
    def newest(self) -> int:
        """The process id of the guard that was started last."""
        return int(self._started[-1].pid)

    def busy(self) -> bool:
        """Return whether any of the guarded processes is running, or waits for a core or a disk."""
        try:
            family = [p for one in self._started for p in one.process.children(recursive=True)]
            return any(
                p.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for p in family
            )
        except psutil.Error:  # one has just ended
            return True

    def logs(self) -> list[Path]:
        """Return the files of the controller's output, and then of what was started after it."""
        return [Path(one.output_file) for one in self._started]

    def ended(self) -> bool:
        live = all(one.process.is_running() for one in self._started)
        return not live or any(self.folder.glob("*.ended"))

    def kill(self) -> None:
        for one in self._started:
            with contextlib.suppress(psutil.Error):
                one.process.terminate()
        for one in self._started:
            one._wait_thread.join(10)
        guard.take_leave(self.farewell)  # if its guard was ended before it was ready to

    def _guarded(self, name: str, *command: str) -> list[str]:
        python = [sys.executable, "-P", guard.__file__]
        unset = [word for variable in mpis.inherited(os.environ) for word in ("-u", variable)]
        return ["env", *unset, *python, str(os.getpid()), str(self.folder), name, *command]

    def _start(self, kind: str, *arguments: int, **traits: Any) -> None:
        one = self.make(kind, **traits)
        one.loop = _no_loop()
        one.start(*arguments)
        self._started.append(one)


def _no_loop() -> Any:
    """A launcher reports its end to an event loop, and then deletes its log, which we want."""
    from tornado.ioloop import IOLoop

    class NoLoop(IOLoop):
        def add_callback(self, *arguments: Any, **keywords: Any) -> None:
            pass

    return object.__new__(NoLoop)


def complaint(text: str) -> str:
    """Return the one line of a log that says most about why a process ended, or ""."""
    lines = [line.strip(" \x00") for line in text.splitlines() if line.strip()]
    for sign, which in (
        (r"^[\w.]*(Error|Exception)\b", -1),
        (r"(?i)\b(error|fatal|critical|cannot|abort)", 0),
    ):
        if found := [line for line in lines if re.search(sign, line)]:
            return re.sub(r"^\[[^]]*\] *(\[[^]]*\] *)?", "", found[which])[:300]
    block = re.search(r"(?ms)^-{20,}\n(.+?)\n(\n|-{20,})", text)  # as Open MPI complains
    return " ".join(block[1].split())[:300] if block else ""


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
