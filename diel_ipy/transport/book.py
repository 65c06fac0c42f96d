"""The count of one communicator's messages, on one rank."""

from __future__ import annotations

import zlib
from collections import defaultdict
from typing import Any

from mpi4py import MPI

from diel_ipy.executive.facts import ANY_TAG, Address, Need

TAGS = 4093
"""Tags are counted modulo this prime, so that a tag for each step does not grow the books.

Two tags that collide can only hide a deadlock, never invent one.
"""


class Book:
    """`ranks` and `workers` give the module's rank, and the worker, behind each rank of `raw`."""

    def __init__(
        self, name: str, raw: Any, module: str, ranks: list[int], workers: list[Address]
    ) -> None:
        self.name, self.raw, self.module, self.ranks, self.workers = (
            name,
            raw,
            module,
            ranks,
            workers,
        )
        self.sent: dict[tuple[int, int], int] = defaultdict(int)
        self.received: dict[tuple[int, int], int] = defaultdict(int)
        self.bytes_from: dict[int, int] = defaultdict(int)
        self.started = self.order = 0
        self.internal = False

    def count_received(self, status: MPI.Status) -> None:
        if (source := status.source) >= 0:
            self.received[source, status.tag % TAGS] += 1
            self.bytes_from[source] += status.Get_elements(MPI.BYTE)

    def count_started(self, call: str) -> None:
        """Note a nonblocking collective. The ranks compare their `order` when they finish."""
        self.started, self.order = self.started + 1, zlib.crc32(call.encode(), self.order)

    def label(self, rank: int) -> str:
        return "any rank" if rank == MPI.ANY_SOURCE else f"{self.module}[{self.ranks[rank]}]"

    def need(self, kind: str, rank: int, tag: int) -> Need:
        peers = self.workers if rank == MPI.ANY_SOURCE else [self.workers[rank]]
        return Need(kind, self.name, tuple(peers), ANY_TAG if tag == MPI.ANY_TAG else tag % TAGS)

    def describe(self, call: str, kind: str, rank: int, tag: int) -> str:
        tagged = "" if tag in (0, MPI.ANY_TAG) else f" with tag {tag}"
        return f"{call} {'to' if kind == 'send' else 'from'} {self.label(rank)}{tagged}"
