"""Ranks that the kernel starts on its own host, and watches through their process ids and files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import psutil

from diel_ipy.cluster import mpis
from diel_ipy.cluster.launcher import Launchers
from diel_ipy.engine.traces import DUMP_SIGNAL, first_exit


class DirectRanks:
    state = ("starting", "")
    seconds_left: float | None = None

    def __init__(self, launchers: Launchers, mpi: str, ranks: int) -> None:
        self._folder = launchers.folder
        self.patience = 25.0 + 2 * ranks  # they share the cores, and none is ready before all are
        """Seconds without any progress, after which a start has failed."""
        found = mpis.find(mpi)
        if mpi != "mpich" or any(name.startswith("MPI4PY_") for name in os.environ):
            found.check()
        launchers.start_engines(found, ranks)

    def check_start(self) -> None:
        """Their failures show in the launchers and in `first_exit`."""

    def started(self) -> None:
        pass

    def dead(self, pids: Sequence[int]) -> list[int]:
        return [rank for rank, pid in enumerate(pids) if not _exists(pid)]

    def first_exit(self) -> tuple[int, int] | None:
        return first_exit(self._folder)

    def fate(self) -> str:
        return ""

    def dump_stack(self, rank: int, pid: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, DUMP_SIGNAL)

    def fetch_traces(self) -> None:
        """They write theirs in the folder."""

    def halt_executive(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            (process := psutil.Process(pid)).kill()
            process.wait(1)

    def close(self) -> None:
        pass


def _exists(pid: int) -> bool:
    """This is asked before every run, and psutil also reads a file."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
