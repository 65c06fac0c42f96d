"""What a plain boundary and a chain share: values, links to peers, sending and receiving."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from diel_ipy.engine.links import Receipt
from diel_ipy.engine.seat import Seat
from diel_ipy.errors import nearest
from diel_ipy.layouts import overlap
from diel_ipy.transport.channel import Arrival, Channel
from diel_ipy.transport.wire import Parcel, Wire
from diel_ipy.workflow import Who, checks
from diel_ipy.workflow.plan import PlannedBoundary

Array = np.ndarray[Any, Any]


def lacking(hint: str) -> Any:
    """Stand for what only the other kind of boundary has."""

    def refuse(boundary: Linked) -> None:
        raise AttributeError(f"{boundary._title} {hint}")

    return property(refuse)


class Values:
    """A rank's copy of its points. A send borrows the memory; a write then takes new memory."""

    def __init__(self, wire: Wire, array: Array) -> None:
        self._wire, self.array = wire, array
        self.borrowers: list[Parcel] = []
        self._spare: tuple[Array, list[Parcel]] | None = None

    def lend(self, parcel: Parcel) -> None:
        if len(self.borrowers) % 64 == 63:
            self.borrowers = [p for p in self.borrowers if not self._wire.delivered(p)]
        self.borrowers.append(parcel)

    def writable(self, keep: bool) -> Array:
        """Return the array, free to change. Its contents are arbitrary unless `keep` is set."""
        if self.borrowers:
            lent, delivered = self.array, self._wire.delivered
            if not all(map(delivered, self.borrowers)):
                spare = self._spare
                reusable = spare and spare[0].shape == lent.shape and all(map(delivered, spare[1]))
                self.array = spare[0] if spare and reusable else np.empty_like(lent)
                self._spare = lent, self.borrowers
                if keep:
                    self.array[...] = lent
            self.borrowers = []
        return self.array


class Link(NamedTuple):
    """What this rank shares with one other: the `part` of its `values`."""

    peer: Who
    channel: Channel
    values: Values
    part: slice
    concurrent: bool


class Linked:
    """Sending and receiving, for a plain boundary and a chain alike."""

    def __init__(self, seat: Seat, planned: PlannedBoundary) -> None:
        assert seat.wire is not None
        self._seat, self._wire, self._planned = seat, seat.wire, planned
        self.name, self.dtype = planned.declared.name, np.dtype(planned.declared.dtype)
        self._title = f"boundary {self.name!r}"
        self._me = Who(seat.module, seat.rank)
        self._elastic = {
            module
            for group in seat.plan.groups
            for module, elasticity in zip(group.modules, group.elastic, strict=False)
            if elasticity
        }
        self._links: list[Link] = []
        self._chosen: dict[tuple[str | None, bool], list[Link]] = {}

    def send(self, to: str | None = None) -> None:
        """Send the values as they are now, and return at once."""
        self._send(to, sync=False)
        self._wire.leave_to_side_thread()

    def ssend(self, to: str | None = None) -> None:
        """Send, and wait until each peer has begun to receive."""
        for link in self._select(to, sending=True):
            if not link.concurrent:
                raise ValueError(
                    f"ssend on {self._title} would wait for {link.peer}, which does not run at the"
                    " same time as this module. Use send, whose values are kept for it."
                )
        for link, parcel in self._send(to, sync=True):
            link.channel.wait_delivered(parcel, f"ssend on {self.name!r}")

    def recv(self, source: str | None = None) -> None:
        """Wait for each peer's next values, and fill the points shared with it."""
        self._expect(source, "recv", in_place=True).wait()
        self._wire.leave_to_side_thread()

    def irecv(self, source: str | None = None) -> Receipt:
        """Begin to receive. The values change when `wait()` returns, or `test()` is true."""
        return self.begin("irecv", source)

    def begin(self, call: str, source: str | None) -> Receipt:
        receipt = self._expect(source, call, in_place=False)
        self._seat.ledger.unposted[receipt] = None
        return receipt

    def move(self, peer: str | None = None) -> None:
        """Send, and then receive."""
        sent = self._send(peer, sync=False)
        self._expect(peer, "move", in_place=True).wait()
        self._wire.linger([parcel for _, parcel in sent])

    def reaches(self, peer: str) -> bool:
        who = self._who(peer)
        return any(who.covers(link.peer) for link in self._links)

    def _follows(self, source: Who, target: Who) -> bool:
        raise NotImplementedError

    def _outgoing(self, link: Link) -> Array:
        return link.values.array if link.part.start is None else link.values.array[link.part]

    def _misfit(self, link: Link, values: Array) -> None:
        """Deal with a message that does not have the size of the part that it is for."""
        raise NotImplementedError

    def _send(self, to: str | None, sync: bool) -> list[tuple[Link, Parcel]]:
        self._seat.ledger.check()
        under_way = []
        for link in self._select(to, sending=True):
            if parcel := link.channel.send(self._outgoing(link), sync):
                link.values.lend(parcel)
                under_way.append((link, parcel))
        return under_way

    def _expect(self, source: str | None, call: str, in_place: bool) -> Receipt:
        links = self._select(source, sending=False)
        arrivals: list[Arrival] = []
        for link in links:
            into = None
            if in_place:
                whole = link.part.start is None
                into = link.values.writable(keep=not whole)
                into = into if whole else into[link.part]
            arrivals.append(link.channel.expect(into))

        def place() -> None:
            for link, arrival in zip(links, arrivals, strict=True):
                if arrival.data is not arrival.into:
                    values = np.frombuffer(arrival.data, self.dtype)
                    if values.size != link.values.array[link.part].size:
                        self._misfit(link, values)
                    link.values.writable(keep=True)[link.part] = values

        return Receipt(self._seat.ledger, f"{call} on {self.name!r}", arrivals, place)

    def _select(self, peer: str | None, sending: bool) -> list[Link]:
        if (links := self._chosen.get((peer, sending))) is not None:
            return links
        if peer is None:
            ends = [(self._me, link.peer)[:: 1 if sending else -1] for link in self._links]
            links = [
                link for link, end in zip(self._links, ends, strict=True) if self._follows(*end)
            ]
        else:
            links = self._named(self._who(peer))
        if not sending:
            self._check_one_writer(links)
        self._chosen[peer, sending] = links
        return links

    def _who(self, peer: str) -> Who:
        who = checks.who(peer)
        if (
            who.rank is not None
            and who.module in self._elastic
            and not self._planned.declared.chain
        ):
            raise ValueError(
                f"{self._title} cannot reach {who} alone, since the ranks of {who.module!r} come"
                " and go as it resizes. Name the whole module."
            )
        return who

    def _named(self, who: Who) -> list[Link]:
        modules = self._planned.declared.modules
        if who.module not in modules:
            raise ValueError(
                f"{who.module!r} has no access to {self._title}.{nearest(who.module, modules)}"
            )
        if (self._seat.key.group, self._me.module, who.module) not in self._planned.routes:
            raise ValueError(f"{self._title} moves nothing between {self._me.module} and {who}")
        links = [link for link in self._links if who.covers(link.peer)]
        # Which ranks of a module that resizes share points with it is no business of its code.
        if who.rank is not None and not links and self._me.module not in self._elastic:
            raise ValueError(f"{self._me} shares no points of {self._title} with {who}")
        return links

    def _check_one_writer(self, links: Sequence[Link]) -> None:
        spans = [(range(len(link.values.array))[link.part], link) for link in links]
        spans.sort(key=lambda item: (id(item[1].values), item[0].start))
        for (first, a), (second, b) in zip(spans, spans[1:], strict=False):  # noqa: RUF007
            if a.values is b.values and overlap(first, second):
                raise ValueError(
                    f"{a.peer} and {b.peer} would both write the same points of {self._title}."
                    " Receive from each in turn, or declare its movement."
                )

    def _kept(self, side: str, length: int) -> Values:
        """Return this rank's values, which last through the iterations of its group."""
        key = (self.name, self._me, side)
        if key not in self._wire.kept:
            self._wire.kept[key] = Values(self._wire, np.zeros(length, self.dtype))
        values: Values = self._wire.kept[key]
        return values
