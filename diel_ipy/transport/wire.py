"""One crew's messages over boundaries, on one worker.

They travel on a communicator that lasts as long as the engines, under tags that belong to the crew.
So they outlive a launch, and a worker can go on to other work while its last sends are under way.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from mpi4py import MPI

from diel_ipy.executive.facts import WIRE, Address, Counts
from diel_ipy.transport.ferry import Ferry
from diel_ipy.transport.polling import SPIN, spin
from diel_ipy.transport.post import empty_buffer

Line = tuple[Any, int]
"""The peer's rank in the MPI world, or its address if it is on another site; and a tag."""


class Parcel:
    """A message on its way, in or out. `weight` is its share of the sender's backlog."""

    __slots__ = ("request", "urgent", "weight")

    def __init__(self, request: Any, weight: int = 0, urgent: bool = True) -> None:
        self.request, self.weight, self.urgent = request, weight, urgent


class Wire:
    def __init__(
        self, comm: MPI.Comm, addresses: Sequence[Address], wake: Callable[[], None], ferry: Ferry
    ) -> None:
        self.comm, self.addresses, self._wake, self.ferry = comm, addresses, wake, ferry
        self.sent: dict[Line, int] = defaultdict(int)
        self.received: dict[Line, int] = defaultdict(int)
        self.outgoing: dict[Line, deque[Parcel]] = defaultdict(deque)
        self.kept: dict[Any, Any] = {}
        """What lasts from one launch to the next: the boundaries' values."""
        self.first_tag = self.backlog = 0
        self._parcels: dict[Parcel, None] = {}
        self._lock = threading.Lock()  # the side thread moves parcels while the user computes
        self.discarded: Counter[Line] = Counter()

    def line(self, worker: Address, tag: int) -> Line:
        return worker[1] + 1 if worker[0] == self.addresses[0][0] else worker, tag

    def peer(self, line: Line) -> Address:
        return self.addresses[line[0]] if type(line[0]) is int else line[0]

    def carry(self, parcel: Parcel) -> Parcel:
        with self._lock:
            self._parcels[parcel] = None
            self.backlog += parcel.weight
        return parcel

    def delivered(self, parcel: Parcel) -> bool:
        if parcel not in self._parcels:
            return True
        with self._lock:
            if parcel not in self._parcels:  # the other thread has just seen to it
                return True
            if not parcel.request.Test():
                return False
            del self._parcels[parcel]
            self.backlog -= parcel.weight
            return True

    def linger(self, parcels: Sequence[Parcel]) -> None:
        """After a swap the peer is most likely receiving, so see the sends off before leaving."""
        if not all(map(self.delivered, parcels)):
            spin(lambda: all(map(self.delivered, parcels)), SPIN)
            self.leave_to_side_thread()

    def leave_to_side_thread(self) -> None:
        """Say that the main thread returns to the user's code, perhaps with parcels under way."""
        if self._parcels:
            self._wake()

    def move_parcels(self) -> bool:
        """Let MPI work on the parcels that someone may be waiting for. Return if none is left."""
        with self._lock:
            urgent = [parcel for parcel in islice(self._parcels, 64) if parcel.urgent]
        return all(map(self.delivered, urgent))

    def counts(self) -> tuple[Counts, Counts]:
        def named(counts: dict[Line, int]) -> Counts:
            return {(WIRE, self.peer(line), line[1]): n for line, n in list(counts.items())}

        return named(self.sent), named(self.received)

    def discard(self, expected: dict[Line, int]) -> bool:
        """Receive and drop what is still due. Return whether the wire is now clear."""
        self.ferry.over = arrived = True
        for line, count in expected.items():
            while self.received[line] < count and self._drop(line):
                self.received[line] += 1
                self.discarded[line] += 1
            lost = self.peer(line)[0] in self.ferry.unreachable
            arrived &= lost or self.received[line] >= count
        return all(map(self.delivered, list(self._parcels))) and arrived

    def _drop(self, line: Line) -> bool:
        if type(line[0]) is not int:
            return self.ferry.take(line, 0) is not None
        if not (found := self.comm.Improbe(*line, status := MPI.Status())):
            return False
        self.carry(Parcel(found.Irecv(empty_buffer(status.Get_count()))))
        return True
