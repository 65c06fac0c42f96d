"""Which cores a host's workers are bound to, and where they rest between runs."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress


def own_cpus() -> list[int]:
    """Return the CPUs that this process may use: all of them, if the system has no such limit."""
    known = hasattr(os, "sched_getaffinity")
    return sorted(os.sched_getaffinity(0) if known else range(os.cpu_count() or 1))


def use_cpus(cpus: Collection[int]) -> None:
    """Keep to these, if the system can do that, and the container or batch job still allows it."""
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, cpus)


def cpus_for(
    workers: int, sockets: list[list[list[int]]], allowed: Collection[int], quota: int
) -> list[set[int]]:
    """Return each worker's CPUs: a whole core, filling one socket after another, or failing that
    one hardware thread. Return none if they would have to share.
    """
    cores = [{cpu for cpu in core if cpu in allowed} for socket in sockets for core in socket]
    cores = [core for core in cores if core]
    shares = cores if workers <= len(cores) else [{cpu} for core in cores for cpu in sorted(core)]
    return shares[:workers] if workers <= min(len(shares), quota) else []


class Affinity:
    """A worker's CPUs. `neighbours` are the ranks on its host.

    In a virtual machine, Linux wakes all sleepers on the waker's CPU and leaves the idle ones
    halted. So ranks that outnumber the CPUs are dealt out over them while they rest.
    """

    def __init__(self, rank: int, neighbours: Collection[int]) -> None:
        self._own = own_cpus()
        self._crowded = 1 < len(self._own) < len(neighbours)
        self._turn = sorted(neighbours).index(rank)

    def rest(self) -> None:
        if self._crowded:
            use_cpus([self._own[self._turn % len(self._own)]])

    def restore(self) -> None:
        """Undo `rest`, or what an earlier run has set."""
        use_cpus(self._own)
