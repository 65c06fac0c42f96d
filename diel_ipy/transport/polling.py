"""Waiting for MPI without burning a core, and without being slow to notice."""

from __future__ import annotations

import time
from collections.abc import Callable
from os import sched_yield
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SPIN = 0.001
"""Seconds of polling before the first sleep."""
BURST = 0.0003
"""Seconds of polling after each sleep, if a large message may be moving: it moves only then."""
PROBES = 2
"""A probe takes two calls to see a message that has already arrived."""
GLANCES = range(24)
"""The polls before a wait proper begins. A small message from a running rank needs no more."""
RUSH = 0.05
"""Seconds without any sleep if a large message may be moving, since it stands still meanwhile."""
HEAVY = 64 * 1024
EAGER = 4096
"""A message of this size arrives whole, so receiving it never depends on the sender."""


def spin(ready: Callable[[], T], seconds: float) -> T:
    """Poll for `seconds`, or until `ready` returns something true. Return its last answer."""
    end = perf_counter() + seconds
    while not (result := ready() or ready()) and perf_counter() < end:
        sched_yield()
    for _ in range(0 if result else PROBES):
        if result := ready():
            break
    return result


def nap(waited: float, heavy: bool, longest: float = 0.004) -> float:
    """Return how long to sleep: little enough to add no more than a tenth to the wait."""
    if heavy and waited < RUSH:
        return 0.0
    return min(waited / 10, 0.001 if heavy and waited < 2 else longest)


def wait_for(
    ready: Callable[[], T],
    heavy: Callable[[], object] = lambda: False,
    sleep: Callable[[float], object] = time.sleep,
    longest: float = 0.004,
) -> T:
    """Wait for what is sure to come. Anything else is waited for through a `Ledger`."""
    start, burst = perf_counter(), SPIN
    while not (result := spin(ready, burst)):
        moving = bool(heavy())
        rang = sleep(nap(perf_counter() - start, moving, 0.001 if moving else longest))
        burst = BURST if moving or rang else 0.0
    return result
