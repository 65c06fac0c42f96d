"""Naming a module, or one of its ranks."""

from __future__ import annotations

from typing import NamedTuple


class Who(NamedTuple):
    """A whole module, written "solid", or one of its ranks, written "solid[1]"."""

    module: str
    rank: int | None = None

    def __str__(self) -> str:
        return self.module if self.rank is None else f"{self.module}[{self.rank}]"

    def covers(self, other: Who) -> bool:
        return self.module == other.module and self.rank in (None, other.rank)
