"""A rank's links over one boundary: opening their channels, and receiving on several at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Need, Wait
from diel_ipy.executive.messages import Fetch, Put
from diel_ipy.transport.channel import Arrival, Channel, DirectChannel
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import GLANCES, HEAVY
from diel_ipy.transport.wire import Parcel
from diel_ipy.workflow import Who
from diel_ipy.workflow.plan import Route


class MailChannel:
    """To and from a module that never holds workers when this one does: by way of the executive."""

    def __init__(self, seat: Seat, boundary: str, peer: Who) -> None:
        self._seat, self.peer = seat, str(peer)
        own = str(Who(seat.module, seat.rank))
        self._out = (boundary, seat.key.member, own, self.peer)
        self._in = (boundary, seat.key.member, self.peer, own)
        self._heard = seat.ledger.heard.setdefault((peer.module, peer.rank or 0), [0, 0])
        self._tickets: dict[Arrival, int] = {}

    def send(self, values: Any, sync: bool = False) -> None:
        seat = self._seat
        seat.uplink.send(Put(seat.key.run, self._out, (), seat.serialiser.pack(values), mail=True))

    def wait_delivered(self, parcel: Parcel, call: str) -> None:
        raise AssertionError("a mail channel returns no parcel")

    def expect(self, into: Any) -> Arrival:
        arrival, uplink = Arrival(self, into), self._seat.uplink
        ticket = self._tickets[arrival] = uplink.new_ticket()
        uplink.send(Fetch(self._seat.key.run, ticket, ("=",) * 4, self._in, True, False, mail=True))
        return arrival

    def arrived(self, arrival: Arrival) -> bool:
        if arrival.data is None and (reply := self._seat.uplink.reply(self._tickets[arrival])):
            del self._tickets[arrival]
            arrival.data = self._seat.serialiser.unpack(reply.found[0])
            self._heard[0] += 1
            self._heard[1] += arrival.data.nbytes
        return arrival.data is not None

    def need(self, arrival: Arrival) -> Need | None:
        return Need("reply", number=self._tickets[arrival], call="mail")


class RecordedChannel:
    """Logs each send before it leaves, so that no failure can lose one that was received."""

    def __init__(self, channel: Channel, log: Callable[[Any], None]) -> None:
        self._channel, self._log, self.peer = channel, log, channel.peer

    def send(self, values: Any, sync: bool = False) -> Parcel | None:
        self._log(values)
        return self._channel.send(values, sync)

    def wait_delivered(self, parcel: Parcel, call: str) -> None:
        self._channel.wait_delivered(parcel, call)

    def expect(self, into: Any) -> Arrival:
        return self._channel.expect(into)

    def arrived(self, arrival: Arrival) -> bool:
        return self._channel.arrived(arrival)

    def need(self, arrival: Arrival) -> Need | None:
        return self._channel.need(arrival)


def open_channel(
    seat: Seat, boundary: str, route: Route, peer: Who, reverse: bool = False
) -> Channel:
    channel = _plain_channel(seat, boundary, route, peer, reverse)
    return recorded(seat, boundary, channel, peer, down=reverse)


def recorded(seat: Seat, boundary: str, channel: Channel, peer: Who, **link: Any) -> Channel:
    """Return `channel`, with its sends logged if the boundary is recorded."""
    if not seat.plan.boundaries[boundary].declared.record:
        return channel
    if (log := seat.send_log) is None:
        from diel_ipy.records.hdf5.send_log import SendLog

        me = Who(seat.module, seat.rank)
        log = seat.send_log = SendLog(seat.options, seat.plan, seat.key, me)
        seat.closers.append(lambda failed: log.close())
    return RecordedChannel(channel, partial(log.append, log.link(boundary, peer, **link)))


def _plain_channel(seat: Seat, boundary: str, route: Route, peer: Who, reverse: bool) -> Channel:
    if not route.direct:
        return MailChannel(seat, boundary, peer)
    assert seat.wire is not None and peer.rank is not None
    out, back = (seat.wire.first_tag + n for n in (route.channel_out, route.channel_in))
    tags, where = (back, out) if reverse else (out, back), (peer.module, peer.rank)
    return DirectChannel(
        seat.ledger, seat.wire, lambda: seat.bindings[route.group], where, tags, route.concurrent
    )


class Receipt:
    """Messages that a rank expects. `test` or `wait` puts them in place, once all have come."""

    def __init__(
        self, ledger: Ledger, call: str, arrivals: Sequence[Arrival], place: Callable[[], None]
    ) -> None:
        self._ledger, self._call, self._place = ledger, call, place
        self._missing = list(arrivals)
        self._placed = False

    def test(self) -> bool:
        """Return whether the values have arrived and are in the boundary."""
        self._ledger.check()
        if (self.poll() or self.poll()) and not self._placed:
            self._placed = True
            self._place()
        return self._placed

    def wait(self) -> None:
        if not self.poll():
            first = self._missing[0].into
            self._ledger.until(self.poll, self._describe, first is None or first.nbytes >= HEAVY)
        if not self._placed:
            self._placed = True
            self._place()

    def poll(self) -> bool:
        missing = self._missing
        for arrival in missing[:]:
            if arrival.channel.arrived(arrival):
                missing.remove(arrival)
        if not missing:
            self._ledger.unposted.pop(self, None)
        return not missing

    def posted(self) -> None:
        return None

    def abandon(self) -> bool:
        self._ledger.unposted.pop(self, None)
        return True

    def _describe(self) -> Wait:
        needs = [arrival.channel.need(arrival) for arrival in self._missing]
        peers = ", ".join(dict.fromkeys(arrival.channel.peer for arrival in self._missing))
        wanted = tuple(need for need in needs if need)
        return Wait(f"{self._call} from {peers}", wanted, every=True, certain=bool(wanted))


def await_arrivals(ledger: Ledger, call: str, arrivals: Sequence[Arrival]) -> None:
    """Most come within a few polls, which cost less than a `Receipt`."""
    for arrival in arrivals:
        arrived = arrival.channel.arrived
        for _ in GLANCES:
            if arrived(arrival):
                break
        else:
            return Receipt(ledger, call, arrivals, lambda: None).wait()
    return None
