"""The runs that an executive has begun, for the kernel to read if it is lost.

Its word of a start may die with it, and a run that has begun must never be sent to new engines.
"""

from __future__ import annotations

import mmap
from pathlib import Path

from diel_ipy.engine.traces import trace

_SIZE = 8 * 2048
"""The newest are kept. Only those of the last moments can be news to the kernel."""


class BegunTrace:
    def __init__(self, folder: Path) -> None:
        with trace(folder, 0, "begun").open("w+b", buffering=0) as file:
            file.write(bytes(_SIZE))
            self._runs = memoryview(mmap.mmap(file.fileno(), _SIZE)).cast("q")
        self._count = 0

    def note(self, run: int) -> None:
        self._runs[self._count % len(self._runs)] = run
        self._count += 1


def begun_runs(folder: Path) -> set[int] | None:
    """Return None if the trace has been lost too, as with its host."""
    try:
        return set(memoryview(trace(folder, 0, "begun").read_bytes()).cast("q"))
    except OSError:
        return None
