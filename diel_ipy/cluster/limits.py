"""What this machine, or the container on it, lets us use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from diel_ipy.errors import ClusterError, counted
from diel_ipy.records.explanations import size_text
from diel_ipy.workflow.plan import Plan

WORKER_MEMORY = 70_000_000
"""What an idle worker takes once it has imported NumPy."""
BASE_MEMORY = 150_000_000
"""The controller, the executive and the launchers."""
_ALWAYS_AT_ONCE = 8
"""A workflow this small gets all its workers on any machine: lessons need ranks more than speed."""


class Quota:
    """The limits of this process's control groups, version 1 or 2, mounted under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._folders = list(_control_groups(root))

    def cores(self) -> int:
        count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        shares = [count or 1]
        for folder in self._folders:
            words = _words(folder, "cpu.max") or [
                *_words(folder, "cpu.cfs_quota_us"),
                *_words(folder, "cpu.cfs_period_us"),
            ]
            if len(words) == 2 and words[0].isdigit():
                shares.append(math.ceil(int(words[0]) / int(words[1])))
        return min(shares)

    def memory(self) -> int:
        return min([psutil.virtual_memory().total, *(limit for limit, _ in self._memory_limits())])

    def free_memory(self) -> int:
        left = (max(limit - used, 0) for limit, used in self._memory_limits())
        return min([psutil.virtual_memory().available, *left])

    def most_workers(self) -> int:
        return max((self.free_memory() - BASE_MEMORY) // WORKER_MEMORY, 0)

    def check_room(self, workers: int) -> None:
        if workers > (most := self.most_workers()):
            raise ClusterError(
                f"{counted(workers, 'worker')} would need about"
                f" {size_text(BASE_MEMORY + workers * WORKER_MEMORY)} of memory, but"
                f" {size_text(self.free_memory())} of {size_text(self.memory())} is free here."
                f"\nThere is room for {counted(most, 'worker')}."
            )

    def workers_for(self, plan: Plan) -> int:
        """Return the size of cluster that suits `plan`, when the user has named none."""
        if (wanted := plan.workers) > _ALWAYS_AT_ONCE:
            side_by_side = plan.width([group.width for group in plan.groups])
            wanted = min(wanted, max(self.cores(), min(side_by_side, 2 * _ALWAYS_AT_ONCE)))
        return max(min(wanted, self.most_workers()), plan.least_workers)

    def _memory_limits(self) -> Iterator[tuple[int, int]]:
        """Yield each limit with its use, less the file cache, which gives way."""
        for folder in self._folders:
            limit = _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
            if limit and limit[0].isdigit():
                words = _words(folder, "memory.stat")
                facts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
                used = sum(facts.get(w, 0) for w in ("anon", "shmem", "total_rss"))
                yield int(limit[0]), used


@cache
def default_tuple_memory() -> int:
    return Quota().memory() // 4


def visible_gpus() -> tuple[str, ...]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(gpu for gpu in listed.replace(" ", "").split(",") if gpu not in ("", "-1"))
    return tuple(map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*"))))))


def _words(folder: Path, name: str) -> list[str]:
    try:
        return (folder / name).read_text().split()
    except OSError:
        return []


def _control_groups(root: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            inner = Path(path.lstrip("/"))
            for group in (inner, *inner.parents):
                yield root / "sys/fs/cgroup" / controllers / group
