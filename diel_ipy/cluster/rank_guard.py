"""Two processes that stand between the user's `mpiexec` and a rank.

`mpiexec` kills the whole job as soon as a process that it started dies, which would leave no time
to say why, or to clear up. So the process that it started only waits. Its child, the guard, is in a
session of its own, and outlives it. The guard's child is the rank.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from diel_ipy.cluster import guard, losses
from diel_ipy.engine import traces
from diel_ipy.records.places import Places

_WATCH = 0.05
_DISMISSED = 99
"""The guard's status when rank 0 is about to end the job."""
_LINGER = 600.0


class Guarded:
    """Making one forks twice, and returns in the rank alone. MPI must not have been started."""

    def __init__(self, rank: int) -> None:
        lifeline, held = os.pipe()
        signal.signal(signal.SIGINT, lambda *_: os.write(held, b"!"))
        if child := os.fork():
            _stand_in(child)
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.close(held)
        guard.adopt_orphans()
        told, self._telling = os.pipe()
        if child := os.fork():
            os._exit(_Guard(rank, child, lifeline, told).watch())
        os.close(lifeline)
        os.close(told)

    def tell(self, **facts: Any) -> None:
        """The site's `folder`; whether rank 0 is `near`, on this host; that this rank is `ready`
        for Ctrl-C; that it is `leaving`.
        """
        os.write(self._telling, json.dumps(facts).encode() + b"\n")


def _stand_in(child: int) -> NoReturn:
    launcher = os.getppid()
    # gforker would report success for ranks that a signal has ended.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if os.getppid() != launcher:
            os._exit(1)
        time.sleep(_WATCH)
    if (status := os.waitstatus_to_exitcode(ended[1])) != _DISMISSED:
        os._exit(status if status >= 0 else 1)
    signal.signal(signal.SIGINT, lambda *_: os._exit(1))
    deadline = time.monotonic() + _LINGER
    while os.getppid() == launcher and time.monotonic() < deadline:
        time.sleep(_WATCH)
    os._exit(1)


class _Guard:
    def __init__(self, rank: int, child: int, lifeline: int, told: int) -> None:
        self._rank, self._child, self._lifeline, self._told = rank, child, lifeline, told
        self._facts: dict[str, Any] = {}
        self._ctrl_c = self._interrupted = False

    def watch(self) -> int:
        """Return the status to exit with, once nothing of the rank is left."""
        try:
            while (status := guard.reap().get(self._child)) is None:
                if not self._wait():
                    return _DISMISSED
            self._child = 0
            self._wait(0)
            if "leaving" in self._facts or "folder" not in self._facts:
                return status
            folder = Path(self._facts["folder"])
            if not (self._rank and self._facts["near"]):
                self._explain(folder, status)
                return 1
            with contextlib.suppress(FileNotFoundError):
                traces.trace(folder, self._rank, "exit").write_text(str(status))
            while self._wait():  # rank 0 explains it
                pass
            return _DISMISSED
        finally:
            if "folder" in self._facts:
                shutil.rmtree(self._facts["folder"], ignore_errors=True)
            guard.kill_descendants()

    def _wait(self, seconds: float = _WATCH) -> bool:
        """Return whether the job goes on. Rank 0 dismisses the others by removing the folder."""
        ready = select.select([self._lifeline, self._told], [], [], seconds)[0]
        if self._told in ready:
            for line in os.read(self._told, 65536).splitlines():
                self._facts.update(json.loads(line))
        if self._lifeline in ready:
            if not os.read(self._lifeline, 64):
                return False
            self._ctrl_c = True
        # Ctrl-C can come twice: from the terminal, and from mpiexec.
        if self._ctrl_c and self._child and "ready" in self._facts and not self._interrupted:
            self._interrupted = True
            os.kill(self._child, signal.SIGINT)
        stays = not self._rank or "leaving" in self._facts
        return stays or os.path.isdir(self._facts.get("folder", os.sep))

    def _explain(self, folder: Path, status: int) -> None:
        """Say what can be said without rank 0, which has died or is on another host."""
        who = f"worker {self._rank - 1}" if self._rank else "the executive"
        stack = Places((), os.getcwd()).traceback(traces.dumped_stack(folder, self._rank))
        printed = "".join(traces.unsent(folder, self._rank, name) for name in traces.STREAMS)
        lines = [f"{printed}WorkerLostError: {who} {losses.ending(status)}.", *stack]
        print(*lines, sep="\n", file=sys.stderr, flush=True)
