"""Ranks that the kernel starts on its own host, and watches through their process ids and files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from diel_ipy.cluster import mpis
from diel_ipy.cluster.launcher import Launchers
from diel_ipy.engine.traces import DUMP_SIGNAL


class DirectRanks:
    state = ("starting", "")
    patience: float | None = 25.0
    """Seconds without any progress, after which a start has failed."""
    seconds_left: float | None = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def start(cls, launchers: Launchers, mpi: str, ranks: int) -> DirectRanks:
        found = mpis.find(mpi)
        if mpi != "mpich" or any(name.startswith("MPI4PY_") for name in os.environ):
            found.check()
        launchers.start_engines(found, ranks)
        return cls(launchers.folder)

    def check_start(self) -> None:
        """Their failures show in the launchers and in `first_exit`."""

    def started(self) -> None:
        pass

    def dead(self, pids: Sequence[int]) -> list[int]:
        return [rank for rank, pid in enumerate(pids) if not psutil.pid_exists(pid)]

    def first_exit(self) -> tuple[int, int] | None:
        exits = [path for path in self._folder.glob("rank-*.exit") if path.stat().st_size]
        if not exits:
            return None
        first = min(exits, key=lambda path: path.stat().st_mtime_ns)
        return int(first.stem.removeprefix("rank-") or 0), int(first.read_text())

    def fate(self) -> str:
        return ""

    def dump_stack(self, rank: int, pid: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, DUMP_SIGNAL)

    def fetch_traces(self) -> None:
        """They write theirs in the folder."""

    def close(self) -> None:
        pass
