"""One set of engines, from its start to its death."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from diel_ipy.cluster import launcher
from diel_ipy.cluster.setup import Setup
from diel_ipy.engine.serve import serve
from diel_ipy.engine.traces import DUMP_SIGNAL, Pilot, trace
from diel_ipy.errors import ClusterError
from diel_ipy.transport.control import ControlSocket

T = TypeVar("T")

SITE = "local"
START_LIMIT = 25.0
"""Seconds without any progress, after which a start has failed."""


class Abandoned(Exception):
    """The cluster was stopped while it was starting."""


class EndedEarly(ClusterError):
    """A process ended during the start. That can be a race for a port, so it is worth a retry."""


class Engines:
    """Making one starts `workers` and a rank 0, and returns when they are ready."""

    def __init__(
        self,
        setup: Any,
        workers: Any,
        site: str = SITE,
        entry: Callable[..., None] | None = None,
        abandoned: Callable[[], bool] = lambda: False,
        on_state: Callable[[str, str], None] = lambda state, detail: None,
    ) -> None:
        import ipyparallel.cluster.launcher  # noqa: F401  (slow, so before there is a folder to leak)

        if isinstance(setup, int):
            setup, workers, abandoned = Setup(), setup, workers
        launcher.find_mpiexec()
        self.setup, self.site = setup, site
        self.workers, self._abandoned = workers, abandoned
        self.ends_at = setup.walltime and time.time() + setup.walltime
        facts = {
            "ends_at": self.ends_at,
            "bind": setup.bind,
            "remote": False,
            "address": "127.0.0.1",
        }
        on_state("starting", "")
        self.environment = dict(os.environ)
        self.control, invitation = ControlSocket.listen()
        self.folder = Path(tempfile.mkdtemp(prefix="diel-"))
        self._launchers: list[Any] = []
        try:
            cluster = launcher.launch(self.folder, workers + 1)
            self._launchers = [cluster.controller, *cluster.engines.values()]
            connection_file = cluster.controller.connection_files["client"]
            self._await(lambda: _is_written(connection_file), "the controller")
            with contextlib.closing(launcher.connect(connection_file)) as client:
                for count in range(workers + 1):
                    self._await(lambda: len(client.ids) > count, "the engines")  # noqa: B023
                given = (self.folder, invitation, workers + 1)
                call = (entry, *given, facts) if entry else (serve, SITE, *given)
                applied = client[:].apply_async(*call)
                ready = self._await(lambda: list(self.control.receive()) or applied.ready(), "MPI")
                if ready is True:
                    raise ClusterError(f"the engines could not start: {applied.exception()}")
            self.pilots: list[Any] = ready if entry else [Pilot(*pilot) for pilot in ready]
        except BaseException:
            self.kill()
            raise

    def dead(self) -> list[int]:
        """Return the ranks whose processes have ended."""
        return [rank for rank, pilot in enumerate(self.pilots) if not psutil.pid_exists(pilot.pid)]

    def first_exit(self) -> tuple[int, int] | None:
        """Return the first rank to have ended by itself, and its status as a shell gives it."""
        exits = [path for path in self.folder.glob("rank-*.exit") if path.stat().st_size]
        if not exits:
            return None
        first = min(exits, key=lambda path: path.stat().st_mtime_ns)
        return int(first.stem.removeprefix("rank-") or 0), int(first.read_text())

    def dump_stacks(self, ranks: list[int]) -> None:
        """Make these ranks write their stacks, which then appear in `folder`."""
        for rank in ranks:
            with contextlib.suppress(OSError):
                os.kill(self.pilots[rank].pid, DUMP_SIGNAL)

    def fetch_traces(self) -> None:
        """Bring the ranks' traces in `folder` up to date. Local ranks write theirs there."""

    def kill(self) -> None:
        guards = [one.process for one in self._launchers if one.process]
        for guard in guards:
            with contextlib.suppress(psutil.Error):
                guard.terminate()
        for one in self._launchers:
            one._wait_thread.join(10)
        self.control.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _await(self, ready: Callable[[], T], what: str) -> T:
        deadline = time.monotonic() + START_LIMIT
        while not (result := ready()):
            if self._abandoned():
                raise Abandoned
            guards_live = all(one.process.is_running() for one in self._launchers)
            if not guards_live or self.first_exit() or any(self.folder.glob("*.ended")):
                raise EndedEarly(f"the cluster could not start: {self.last_complaint()}\n{_NEXT}")
            if time.monotonic() > deadline:
                raise ClusterError(f"{what} did not start within {START_LIMIT:g} s.\n{_NEXT}")
            time.sleep(0.005)
        return result

    def last_complaint(self) -> str:
        """Return the one line of the logs that says most about why a process ended."""
        logs = [Path(one.output_file) for one in self._launchers]
        logs += [trace(self.folder, rank, "stderr") for rank in range(1, self.workers + 1)]
        text = "\n".join(log.read_text(errors="replace") for log in logs if log.exists())
        lines = [line.strip(" \x00") for line in text.splitlines() if line.strip()]
        for sign in (
            r"^[\w.]*(Error|Exception)\b.*",
            r"(?i).*\b(error|fatal|critical|cannot|abort).*",
        ):
            if found := [line for line in lines if re.search(sign, line)]:
                return re.sub(r"^\[[^]]*\] *(\[[^]]*\] *)?", "", found[-1 if "^" in sign else 0])[
                    :300
                ]
        exit = self.first_exit()
        return f"an engine ended with status {exit[1]}." if exit else "a launcher ended at once."


_NEXT = "Run `diel doctor` to check this installation."


def _is_written(path: str) -> bool:
    try:
        return bool(json.loads(Path(path).read_text()))
    except (OSError, ValueError):
        return False
