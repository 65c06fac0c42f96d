"""The cores and memory that this host, or the container or batch job on it, lets us use."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import psutil

from diel_ipy.engine.binding import own_cpus


class Limits:
    """The limits of this process's control groups, version 1 or 2, mounted under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._folders = list(_control_groups(root))

    def cores(self) -> int:
        shares = [len(own_cpus())]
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

    def _memory_limits(self) -> Iterator[tuple[int, int]]:
        """Yield each limit with its use, less the file cache, which gives way."""
        for folder in self._folders:
            limit = _words(folder, "memory.max") or _words(folder, "memory.limit_in_bytes")
            if limit and limit[0].isdigit():
                words = _words(folder, "memory.stat")
                facts = dict(zip(words[::2], map(int, words[1::2]), strict=False))
                used = sum(facts.get(w, 0) for w in ("anon", "shmem", "total_rss"))
                yield int(limit[0]), used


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
