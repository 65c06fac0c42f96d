"""A shared boundary, as one rank holds it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from diel_ipy.engine.conversion import converted, copy_into
from diel_ipy.engine.linked import Array, Link, Linked, Values, lacking
from diel_ipy.engine.links import open_channel, recorded
from diel_ipy.engine.seat import Seat
from diel_ipy.layouts import overlap
from diel_ipy.transport.channel import Channel, DirectChannel
from diel_ipy.transport.polling import HEAVY
from diel_ipy.workflow import Who
from diel_ipy.workflow.plan import PlannedBoundary


class Boundary(Linked):
    """A declared vector, of which this rank may access the range `points`."""

    exchange = up = down = lacking("is no chain, so it has no sides. Declare it with --chain.")

    def __init__(self, seat: Seat, planned: PlannedBoundary) -> None:
        super().__init__(seat, planned)
        self.points, self._values = self._open()
        self._calls: Counter[tuple[Who, bool]] = Counter()
        self._connect()
        self._only = self._only_channel()
        self._next = np.empty(len(self.points) if self._only else 0, self.dtype)

    def __repr__(self) -> str:
        return f"<{self._title}: points {self.points.start}:{self.points.stop} of {self._me}>"

    def insert(self, values: Any) -> None:
        """Write this rank's points."""
        array = converted(values, self.dtype, self._title)
        if array.size != len(self.points):
            raise ValueError(
                f"{self._me} has {len(self.points)} points of {self._title}"
                f" ({self.points.start}:{self.points.stop}), but was given {array.size} values"
            )
        self._values.writable(keep=False).reshape(array.shape)[...] = array

    def copy(self, out: Array | None = None) -> Any:
        """Return this rank's points, in a new array or in `out`."""
        values = self._values.array
        return values.copy() if out is None else copy_into(out, values, self._title)

    def _open(self) -> tuple[range, Values]:
        points = self._planned.points.get(self._me, range(0))
        return points, self._kept("", len(points))

    def _connect(self) -> None:
        """Link this rank to each end that shares its points: a rank, or a module that resizes."""
        seat, planned, mine = self._seat, self._planned, self.points
        self._links, self._chosen = [], {}
        ends = dict(map(self._end_of, planned.points))
        me, ours = self._end_of(self._me)
        for who, theirs in ends.items():
            route = planned.routes.get((seat.key.group, seat.module, who.module))
            if not route or who == me or not (shared := overlap(mine, theirs)):
                continue
            if me.rank is None or who.rank is None:
                from diel_ipy.engine.arrays.channel import TransferChannel

                where = who, route.group, shared, len(overlap(ours, theirs))
                channel: Channel = TransferChannel(seat, self.name, self.dtype, *where, self._calls)
                channel = recorded(seat, self.name, channel, who, start=shared.start)
            else:
                channel = open_channel(seat, self.name, route, who)
            part = slice(shared.start - mine.start, shared.stop - mine.start)
            part = slice(None) if shared == mine else part
            self._links.append(Link(who, channel, self._values, part, route.concurrent))

    def _end_of(self, who: Who) -> tuple[Who, range]:
        if who.module in self._elastic:
            return Who(who.module), self._planned.declared.points[Who(who.module)]
        return who, self._planned.points.get(who, range(0))

    def move(self, peer: str | None = None) -> None:
        """Send, and then receive."""
        only, values = self._only, self._values
        if peer is not None or not only or values.borrowers:
            return super().move(peer)
        if not (swapped := only.swap(values.array, self._next)):
            return super().move(peer)
        came, parcel = swapped
        if came and parcel is None:
            values.array, self._next = self._next, values.array
            return None
        if parcel:
            values.lend(parcel)
        if came:
            values.writable(keep=False)[...] = self._next
        else:
            self._expect(None, "move", in_place=True).wait()
        return self._wire.linger([parcel] if parcel else [])

    def _only_channel(self) -> DirectChannel | None:
        """Return the channel, if `move` is a swap of a few values, all of them, with one peer."""
        if len(self._links) != 1 or self._values.array.nbytes >= HEAVY:
            return None
        peer, channel, _, part, concurrent = self._links[0]
        mutual = self._follows(self._me, peer) and self._follows(peer, self._me)
        plain = mutual and concurrent and part.start is None
        return channel if plain and isinstance(channel, DirectChannel) else None

    def _follows(self, source: Who, target: Who) -> bool:
        if movement := self._planned.declared.movement:
            return any(a.covers(source) and b.covers(target) for a, b in movement)
        return source.module != target.module
