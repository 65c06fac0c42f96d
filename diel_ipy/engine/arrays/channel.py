"""A boundary's channel to or from a module that can be resized: its messages are transfers.

Each is a block array over the points that the two ends share, so it finds those who have them by
then. An end is the whole of such a module, or one rank of a module of fixed size.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from diel_ipy.engine.arrays.depot import depot_of
from diel_ipy.engine.arrays.memory import Memory
from diel_ipy.engine.arrays.receiving import PIECE, Pulls, Reception, Steps
from diel_ipy.engine.arrays.sending import LIMIT, await_takers, offer
from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Need
from diel_ipy.executive.messages import ArrayGranted, Portion, Stream
from diel_ipy.layouts.plans import Planner, Side
from diel_ipy.transport.channel import Arrival
from diel_ipy.transport.wire import Parcel
from diel_ipy.workflow import Who

Calls = Counter[tuple[Who, bool]]
"""How many messages a rank has sent to (True) and expected from (False) each end."""


class TransferChannel:
    """`points` are this rank's among the `whole` number that its end shares with `peer`."""

    limit = LIMIT

    def __init__(
        self,
        seat: Seat,
        boundary: str,
        dtype: np.dtype[Any],
        peer: Who,
        group: int,
        points: range,
        whole: int,
        calls: Calls,
    ) -> None:
        self._seat, self._dtype, self._who, self.peer = seat, dtype, peer, str(peer)
        self._points, self._whole, self._calls = points, whole, calls
        rank, member = None if seat.declared.elasticity else seat.rank, seat.key.member
        ours, theirs = (seat.module, seat.key.group), (peer.module, group)
        self._out = Stream(*ours, *theirs, member, boundary, rank, peer.rank)
        self._in = Stream(*theirs, *ours, member, boundary, peer.rank, rank)
        self._memory = Memory()
        self._receptions: dict[Arrival, tuple[Reception, Any]] = {}
        self._plans: dict[Any, Pulls] = {}

    def send(self, values: Any, sync: bool = False) -> Parcel | None:
        call, portion = f"send on {self._out.boundary!r} to {self.peer}", self._portion(True)
        item = offer(self._seat, self._memory, call, portion, values, limit=self.limit)
        return Parcel(item) if sync else None

    def wait_delivered(self, parcel: Parcel, call: str) -> None:
        depot, text = depot_of(self._seat.worker), f"{call} to {self.peer}"
        await_takers(self._seat, text, lambda: parcel.request not in depot, "ssend", self._out)

    def expect(self, into: Any) -> Arrival:
        self._seat.ledger.check()
        arrival, call = Arrival(self, into), f"recv on {self._in.boundary!r} from {self.peer}"
        target = self._memory.empty((len(self._points),), self._dtype) if into is None else into
        reception = Reception(self._seat, call, self._portion(False), target, self._plan)
        self._receptions[arrival] = reception, target
        return arrival

    def arrived(self, arrival: Arrival) -> bool:
        if arrival.data is None and self._receptions[arrival][0].poll():
            reception, arrival.data = self._receptions.pop(arrival)
            if reception.error:
                raise reception.error
        return arrival.data is not None

    def need(self, arrival: Arrival) -> Need | None:
        return self._receptions[arrival][0].need() if arrival.data is None else None

    def _portion(self, sending: bool) -> Portion:
        seat, stream = self._seat, self._out if sending else self._in
        number = self._calls[self._who, sending]
        self._calls[self._who, sending] += 1
        return Portion(seat.key, stream, number, seat.rank, self._points, self._whole, "")

    def _plan(self, reception: Reception, granted: ArrayGranted) -> Steps:
        spans = {rank: holder.span for rank, holder in granted.holders.items()}
        if (key := frozenset(spans.items())) not in self._plans:
            source = Side(max(spans) + 1, lambda rank: (spans.get(rank, range(0)),))
            target = Side(1, lambda rank: (self._points,))
            planner = Planner(source, target, PIECE // self._dtype.itemsize)
            self._plans = {key: Pulls.of(planner.incoming(0))}
        yield from ()
        return self._plans[key]
