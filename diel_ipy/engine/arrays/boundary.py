"""A boundary, as a rank of a module that can be resized holds it."""

from __future__ import annotations

import sys
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from diel_ipy.engine.arrays.channel import Calls, TransferChannel
from diel_ipy.engine.arrays.moves import PIECE, Mover
from diel_ipy.engine.boundary import Boundary
from diel_ipy.engine.linked import Values
from diel_ipy.engine.links import Receipt
from diel_ipy.engine.seat import Seat
from diel_ipy.layouts import share
from diel_ipy.layouts.plans import Planner, Side
from diel_ipy.workflow import Who
from diel_ipy.workflow.plan import PlannedBoundary

if TYPE_CHECKING:
    from diel_ipy.transport.communicator import Intracomm


class ElasticBoundary(Boundary):
    """Its points and their values follow each resize, and pass on to the module's next launch."""

    def __init__(self, seat: Seat, planned: PlannedBoundary, joining: bool) -> None:
        self._receipts: WeakSet[Receipt] = WeakSet()
        super().__init__(seat, planned)
        seat.obstacles.append(self._obstacle)
        group, key = seat.plan.groups[seat.key.group], seat.key
        earlier = key.iteration or seat.module in group.modules[: key.position]
        if earlier and not joining and self.points:
            arrival = self._to_itself().expect(self._values.array)
            Receipt(seat.ledger, f"opening {self._title}", [arrival], lambda: None).wait()

    def begin(self, call: str, source: str | None) -> Receipt:
        self._receipts.add(receipt := super().begin(call, source))
        return receipt

    def _open(self) -> tuple[range, Values]:
        points = self._share(self._seat.size, self._seat.rank)
        return points, Values(self._wire, np.zeros(len(points), self.dtype))

    def _share(self, size: int, rank: int) -> range:
        whole = self._planned.declared.points[Who(self._me.module)]
        part = share(len(whole), size, rank)
        return whole[part.start : part.stop]

    def _to_itself(self) -> TransferChannel:
        """The next launch may have other workers, and another size."""
        seat, whole = self._seat, len(self._share(1, 0))
        ends = Who(seat.module), seat.key.group, self.points, whole
        channel = TransferChannel(seat, self.name, self.dtype, *ends, Counter())
        channel.limit = sys.maxsize
        return channel

    def _hand_over(self) -> None:
        """Leave the values for the module's next launch, if it has one."""
        key, group = self._seat.key, self._seat.plan.groups[self._seat.key.group]
        later = self._me.module in group.modules[key.position + 1 :]
        if self.points and (later or key.iteration + 1 < group.iterations):
            self._to_itself().send(self._values.array)

    def _obstacle(self) -> str:
        live = any(not receipt._placed for receipt in self._receipts)
        return f"an irecv on {self._title} has not been waited for" if live else ""

    def _resize(self, comm: Intracomm, old_size: int, new_size: int) -> None:
        """Follow a resize. `comm` has the old and the new ranks, each under its own number."""
        rank, peers = self._seat.rank, [link.peer for link in self._links]
        made = {(p, way): self._calls[p, way] for p in peers for way in (True, False)}
        everyone = comm.allgather(made if rank < old_size else {})
        self._calls.clear()
        self._calls.update(self._agreed(everyone))

        def box(size: int, rank: int) -> tuple[range]:
            return (self._share(size, rank),)

        sides = (Side(size, partial(box, size)) for size in (old_size, new_size))
        planner = Planner(next(sides), next(sides), PIECE // self.dtype.itemsize)
        points = self._share(new_size, rank) if rank < new_size else range(0)
        arrays = self._values.array, np.zeros(len(points), self.dtype)
        Mover(comm._gate).plan("carry", self._title, planner, arrays).run(*arrays)
        self.points, self._values = points, Values(self._wire, arrays[1])
        self._connect()

    def _agreed(self, everyone: list[dict[tuple[Who, bool], int]]) -> Calls:
        agreed: dict[tuple[Who, bool], int] = {}
        for rank, made in enumerate(everyone):
            for (peer, sending), count in made.items():
                if (others := agreed.setdefault((peer, sending), count)) != count:
                    raise RuntimeError(
                        f"{self._title} cannot follow a resize: {self._me.module}[{rank}] has"
                        f" {'sent to' if sending else 'received from'} {peer} {count} times, and an"
                        f" earlier rank {others} times. In a module that can be resized, all ranks"
                        " that share points with a peer send and receive in the same steps."
                    )
        return Counter(agreed)
