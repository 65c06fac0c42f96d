"""A channel: arrays, in order, between this rank and one other, over one boundary."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol

from mpi4py.MPI import BYTE, Status

from diel_ipy.executive.facts import WIRE, Binding, Need, Wait
from diel_ipy.transport.buffers import size_of
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.native import NativeRequest
from diel_ipy.transport.polling import GLANCES, SPIN, wait_for
from diel_ipy.transport.post import empty_buffer
from diel_ipy.transport.wire import Parcel, Wire

MAX_BACKLOG = 2**30
"""Past this many bytes that its peers have yet to receive, a rank's `send` waits."""
_RECEIPT_EVERY = 16 * 2**20
"""MPI buffers small messages without limit, so a send is made synchronous this often."""
_ENVELOPE = 256
_SWAPPING = Wait("a swap", certain=False)
_all_done = NativeRequest.Testall


class Arrival:
    """The next message on a channel. It goes `into` an array, if it has that array's size."""

    __slots__ = ("channel", "data", "into", "parcel")

    def __init__(self, channel: Channel, into: Any) -> None:
        self.channel, self.into = channel, into
        self.data: Any = None
        self.parcel: Parcel | None = None


class Channel(Protocol):
    peer: str

    def send(self, values: Any, sync: bool = False) -> Parcel | None:
        """Start sending. If a parcel is returned, `values` must stay until it is delivered."""

    def wait_delivered(self, parcel: Parcel, call: str) -> None: ...
    def expect(self, into: Any) -> Arrival: ...
    def arrived(self, arrival: Arrival) -> bool: ...
    def need(self, arrival: Arrival) -> Need | None:
        """Return what a rank that waits for `arrival` needs; None if it is on its way."""


class DirectChannel:
    """Straight from worker to worker. `binding` says where the peer's module is now."""

    def __init__(
        self,
        ledger: Ledger,
        wire: Wire,
        binding: Callable[[], Binding],
        peer: tuple[str, int],
        tags: tuple[int, int],
        concurrent: bool,
    ) -> None:
        self._ledger, self._wire, self._binding = ledger, wire, binding
        self._rank, self._tags, self._concurrent = peer[1], tags, concurrent
        self.peer = f"{peer[0]}[{peer[1]}]"
        self._heard = ledger.heard.setdefault(peer, [0, 0])
        self._expected: deque[Arrival] = deque()
        self._status = Status()
        self._unconfirmed = 0
        self._epoch: int | None = None
        self._look_up()

    def _look_up(self) -> None:
        if (binding := self._binding()).epoch != self._epoch:
            self._epoch, self._address = binding.epoch, binding.workers[self._rank]
            self._out, self._in = (self._wire.line(self._address, tag) for tag in self._tags)
            self._far = type(self._out[0]) is not int

    def send(self, values: Any, sync: bool = False) -> Parcel | None:
        if self._binding().epoch != self._epoch:
            self._look_up()
        wire, line = self._wire, self._out
        queue = wire.outgoing[line]
        while queue and wire.delivered(queue[0]):
            queue.popleft()
        while queue and wire.backlog > MAX_BACKLOG and self._concurrent:
            self.wait_delivered(queue.popleft(), "send, with too much sent ahead,")
        self._unconfirmed += values.nbytes + _ENVELOPE
        weight = 0
        if self._unconfirmed >= _RECEIPT_EVERY:
            weight, self._unconfirmed, sync = self._unconfirmed, 0, True
        request: Any
        if self._far:
            request = wire.ferry.send(line, values.view("u1").data, wire.sent[line] + 1, sync)
        else:
            request = (wire.comm.Issend if sync else wire.comm.Isend)((values, BYTE), *line)
        wire.sent[line] += 1
        if request.Test():
            return None
        queue.append(wire.carry(Parcel(request, weight, self._concurrent)))
        return queue[-1]

    def swap(self, values: Any, into: Any) -> tuple[bool, Parcel | None] | None:
        """Send, and receive if the peer is prompt, by the shortest path. Its message must fit.

        Return whether it came, and what `send` would; or None, having done nothing.
        """
        wire, size = self._wire, values.nbytes
        unconfirmed = self._unconfirmed + size + _ENVELOPE
        unusual = self._far or self._expected or self._ledger.cancelled or wire.backlog
        if unusual or unconfirmed >= _RECEIPT_EVERY or self._binding().epoch != self._epoch:
            return None
        comm, out, back = wire.comm, self._out, self._in
        sending = comm.Isend((values, BYTE), out[0], out[1])
        both = [comm.Irecv((into, BYTE), back[0], back[1]), sending]
        self._unconfirmed = unconfirmed
        wire.sent[out] += 1
        came, parcel = True, None
        for _ in GLANCES:
            if _all_done(both):
                break
        else:
            came, parcel = self._settle_swap(both)
        if came:
            wire.received[back] += 1
            heard = self._heard
            heard[0] += 1
            heard[1] += size
        return came, parcel

    def _settle_swap(self, both: list[Any]) -> tuple[bool, Parcel | None]:
        """A posted receive is in no count, so it is taken back before any wait that is reported."""
        end, status = perf_counter() + SPIN / 2, self._status
        self._ledger.until(
            lambda: _all_done(both) or perf_counter() > end, lambda: _SWAPPING, cancellable=False
        )
        receiving, sending = both
        if not (came := receiving.Test()):
            receiving.Cancel()
            wait_for(lambda: receiving.Test(status))
            came = not status.Is_cancelled()
        if sending.Test():
            return came, None
        self._wire.outgoing[self._out].append(parcel := self._wire.carry(Parcel(sending)))
        return came, parcel

    def wait_delivered(self, parcel: Parcel, call: str) -> None:
        for _ in GLANCES:
            if self._wire.delivered(parcel):
                return

        def describe() -> Wait:
            need = Need("send", WIRE, (self._address,), self._out[1])
            return Wait(f"{call} to {self.peer}", (need,))

        self._ledger.until(lambda: self._wire.delivered(parcel), describe, heavy=True)

    def expect(self, into: Any) -> Arrival:
        if self._binding().epoch != self._epoch:
            self._look_up()
        arrival = Arrival(self, into)
        self._expected.append(arrival)
        return arrival

    def arrived(self, arrival: Arrival) -> bool:
        if self._far:
            return self._landed(arrival)
        wire, status = self._wire, self._status
        while arrival.data is None:
            probe, (source, tag) = wire.comm.Improbe, self._in
            if not (found := probe(source, tag, status) or probe(source, tag, status)):
                return False
            first, size = self._expected.popleft(), size_of(status)
            wire.received[self._in] += 1
            self._heard[0] += 1
            self._heard[1] += size
            fits = first.into is not None and first.into.nbytes == size
            first.data = first.into if fits else empty_buffer(size)
            request = found.Irecv((first.data, BYTE))
            if not (request.Test() or request.Test()):
                first.parcel = wire.carry(Parcel(request))
        return arrival.parcel is None or wire.delivered(arrival.parcel)

    def _landed(self, arrival: Arrival) -> bool:
        wire, line = self._wire, self._in
        while arrival.data is None:
            if (values := wire.ferry.take(line, wire.received[line] + 1)) is None:
                return False
            wire.received[line] += 1
            self._heard[0] += 1
            self._heard[1] += values.nbytes
            self._expected.popleft().data = values
        return True

    def need(self, arrival: Arrival) -> Need | None:
        if arrival.data is not None:
            return None
        return Need("receive", WIRE, (self._address,), self._in[1])
