"""A chain: a boundary with a seam between each pair of neighbouring ranks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from diel_ipy.engine.conversion import converted, copy_into
from diel_ipy.engine.linked import Array, Link, Linked, lacking
from diel_ipy.engine.links import await_arrivals, open_channel
from diel_ipy.engine.seat import Seat
from diel_ipy.transport.channel import Arrival
from diel_ipy.workflow import Who
from diel_ipy.workflow.plan import PlannedBoundary


class Side:
    """One side of a rank's block. At an end of the chain it has no peer, and does nothing."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.link: Link | None = None

    def insert(self, values: Any) -> None:
        array = converted(values, self._chain.dtype, self._chain._title)
        self._chain._fix_length(array.size, "was given")
        if self.link:
            self.link.values.writable(keep=False).reshape(array.shape)[...] = array

    def copy(self, out: Array | None = None) -> Any:
        """Return what is at the seam. With no peer, `out` is returned as it is."""
        if self.link is None or (out is not None and self.link is self._chain._dropped()):
            return out
        values = self.link.values.array
        return values.copy() if out is None else copy_into(out, values, self._chain._title)


class Chain(Linked):
    """`up` faces the rank before this one, and `down` the rank after it."""

    insert = copy = lacking("is a chain: use exchange, or insert and copy on its up and down.")

    def __init__(self, seat: Seat, planned: PlannedBoundary) -> None:
        super().__init__(seat, planned)
        self.up, self.down = Side(self), Side(self)
        self._counters, self._exchanging = seat.counters, f"exchange on {self.name!r}"
        self._moving, self._length = False, planned.declared.length or 0
        self._last: tuple[Array | None, int, int] | None = None
        """The grid (None for `move`), the depth and the step of the last exchange."""
        self._connect()
        seat.on_resize.append(self._connect)

    def __repr__(self) -> str:
        return f"<{self._title}: a chain, at {self._me}>"

    @property
    def points(self) -> range:
        """The points of one seam. With no declared length, the first values inserted set it."""
        return range(self._length)

    def exchange(self, grid: Array, depth: int = 1) -> None:
        """Send the first and last `depth` rows that this rank owns, and fill its ghost rows.

        `grid` has `depth` ghost rows, then the rank's own rows, then `depth` more ghost rows.
        """
        self._check(grid, depth)
        self._seat.ledger.check()
        self._last = grid, depth, self._counters.steps.count
        dropped = self._counters.dials.dropped and self._dropped()
        direct = grid.dtype == self.dtype and grid.flags.c_contiguous
        parcels, ghosts = [], []
        for link, own, ghost in (
            (self.up.link, depth, 0),
            (self.down.link, len(grid) - 2 * depth, len(grid) - depth),
        ):
            if link and link is not dropped:
                channel, rows = link.channel, grid[own : own + depth]
                rows = rows if direct else converted(rows, self.dtype, self._title).copy()
                if parcel := channel.send(rows):
                    parcels.append((channel, parcel))
                ghosts.append((channel, grid[ghost : ghost + depth]))
        arrivals = [channel.expect(rows if direct else None) for channel, rows in ghosts]
        await_arrivals(self._seat.ledger, self._exchanging, arrivals)
        for (_, rows), arrival in zip(ghosts, arrivals, strict=True):
            if arrival.data is not rows:
                self._fill(rows, arrival)
        for channel, parcel in parcels:
            channel.wait_delivered(parcel, self._exchanging)

    def move(self, peer: str | None = None) -> None:
        """Send `up` and `down` to the neighbours, and then receive theirs."""
        self._last, self._moving = (None, 1, self._counters.steps.count), True
        try:
            super().move(peer)
        finally:
            self._moving = False

    def ghosts(self) -> Iterator[tuple[str, Array, int, bool]]:
        """Yield each side's name, nearest ghost row, bytes of this step, and if it is dropped."""
        grid, depth, step = self._last or (None, 1, -1)
        for name, link, row in (("up", self.up.link, depth - 1), ("down", self.down.link, -depth)):
            if link:
                ghost = link.values.array if grid is None else np.atleast_1d(grid[row])
                dropped = link is self._dropped()
                crossed = step == self._counters.begun and not dropped
                yield name, ghost, crossed * depth * ghost.size * self.dtype.itemsize, dropped

    def _fill(self, ghost: Array, arrival: Arrival) -> None:
        values = np.frombuffer(arrival.data, self.dtype)
        if values.size != ghost.size:
            raise ValueError(
                f"{arrival.channel.peer} sent {values.size} values over {self._title}, but the"
                f" ghost rows of {self._me} hold {ghost.size}"
            )
        ghost[...] = converted(values, ghost.dtype, "the grid").reshape(ghost.shape)

    def _connect(self) -> None:
        """Find the neighbours, as the ring is now."""
        seat, declared = self._seat, self._planned.declared
        route = self._planned.routes[seat.key.group, seat.module, seat.module]
        self._links, self._chosen = [], {}
        for name, side, rank in (
            ("up", self.up, seat.rank - 1),
            ("down", self.down, seat.rank + 1),
        ):
            side.link = None
            if declared.periodic or 0 <= rank < seat.size:
                peer = Who(seat.module, rank % seat.size)
                channel = open_channel(seat, self.name, route, peer, reverse=name == "down")
                side.link = Link(peer, channel, self._kept(name, self._length), slice(None), True)
                self._links.append(side.link)
        self._last = None
        self._length = max([self._length, *(len(link.values.array) for link in self._links)])
        for link in self._links:
            if len(link.values.array) != self._length:  # a seam that a resize has made
                link.values.array = np.zeros(self._length, self.dtype)

    def _dropped(self) -> Link | None:
        """Return the link that the teaching switch has cut, if it is one of this rank's."""
        if (dropped := self._counters.dials.dropped) is None or dropped[0] != self.name:
            return None
        if dropped[1] == self._seat.rank:
            return self.down.link
        return self.up.link if (dropped[1] + 1) % self._seat.size == self._seat.rank else None

    def _select(self, peer: str | None, sending: bool) -> list[Link]:
        # A lone `send` may be received in a later step, so only `move` can be dropped safely.
        links = super()._select(peer, sending)
        if self._moving and (dropped := self._dropped()):
            return [link for link in links if link is not dropped]
        return links

    def _check(self, grid: Any, depth: Any) -> None:
        if not isinstance(grid, np.ndarray) or not grid.ndim or not grid.flags.writeable:
            raise TypeError("exchange needs a NumPy array that it can write, with rows on axis 0")
        if depth < 1:
            raise ValueError(f"the depth of an exchange must be at least 1, not {depth}")
        if self._links and len(grid) < 3 * depth:
            raise ValueError(
                f"an exchange of depth {depth} needs {3 * depth} rows or more ({depth} of its own"
                f" between the ghost rows), but {self._me} has {len(grid)}. Use fewer ranks."
            )
        if (length := self._planned.declared.length) and grid[0].size != length:
            raise ValueError(f"{self._title} has length {length}, but a row has {grid[0].size}")

    def _fix_length(self, length: int, verb: str) -> None:
        if length != self._length:
            if self._length:
                raise ValueError(
                    f"{self._title} has {self._length} points at each seam, but {self._me} {verb}"
                    f" {length} values"
                )
            self._length = length
            for link in self._links:
                link.values.array = np.zeros(length, self.dtype)

    def _follows(self, source: Who, target: Who) -> bool:
        return True

    def _outgoing(self, link: Link) -> Array:
        if not self._length:
            raise ValueError(f"{self._title} has no length yet. Insert values before sending.")
        return link.values.array

    def _misfit(self, link: Link, values: Array) -> None:
        self._fix_length(values.size, f"was sent, by {link.peer},")
