"""The receiver's side of a transfer: asking the directory, and pulling from the senders' depots."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from diel_ipy.engine.seat import Seat
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, Need, Wait
from diel_ipy.layouts.indices import Array
from diel_ipy.layouts.plans import Piece, Share
from diel_ipy.serialise.packed import Blob
from diel_ipy.transport.polling import spin

PIECE = 2**21
"""The bytes of one pull."""
_WINDOW = 4
"""How many pulls are under way at once."""
_TEST = 0.02
"""Seconds that `test` gives to values that have been sent, which move only while it is polled."""

Steps = Generator[None, None, Any]
"""It yields whenever it must wait."""


class Pull(NamedTuple):
    share: Share
    piece: Piece
    selection: bytes


class Pulls(NamedTuple):
    """A receiving rank's plan."""

    shares: list[Share]
    pulls: list[Pull]
    empty: list[int]
    """The senders that have nothing, and that this rank tells so."""

    @classmethod
    def of(cls, shares: list[Share], empty: Iterable[int] = ()) -> Pulls:
        each = ([Pull(s, piece, pickle.dumps(piece.take)) for piece in s.pieces] for s in shares)
        in_turn = [pull for pull in chain.from_iterable(zip_longest(*each)) if pull]
        return cls(shares, in_turn, list(empty))


class Reception:
    """A transfer into `target`. Every wait of the rank moves it along.

    `plan` makes the `Pulls` of what the directory grants. It starts once `after` is complete.
    """

    heavy = True

    def __init__(
        self,
        seat: Seat,
        call: str,
        portion: m.Portion,
        target: Array,
        plan: Callable[[Reception, m.ArrayGranted], Steps],
        after: Reception | None = None,
        finished: Callable[[Reception], None] = lambda reception: None,
    ) -> None:
        self._seat, self._uplink, self._ledger = seat, seat.uplink, seat.ledger
        self.call, self.stream, self._finished = call, portion.stream, finished
        self.error: Exception | None = None
        self.complete = self._granted = False
        self._ticket, self._after = seat.uplink.new_ticket(), after
        self._steps = self._receive(target, plan)
        seat.uplink.send(m.ArrayWanted(seat.key, portion, self._ticket))
        seat.ledger.unposted[self] = None

    def test(self) -> bool:
        """Return whether the array has been filled."""
        self._ledger.check()
        if not spin(self.poll, 0) and self._granted:
            spin(self.poll, _TEST)
        return self.complete and self._outcome()

    def wait(self) -> None:
        self._ledger.until(self.poll, self._describe, heavy=True)
        self._outcome()

    def poll(self) -> bool:
        if not self.complete and not self._steps.gi_running:  # type: ignore[attr-defined]
            try:
                next(self._steps)
            except Exception as error:
                self.error = None if isinstance(error, StopIteration) else error
                self.complete = True
                self._ledger.unposted.pop(self, None)
                self._uplink.send(m.ArrayTaken(self._seat.key, self._ticket))
                if not self.error:
                    self._finished(self)
        return self.complete

    def need(self) -> Need | None:
        return None if self._granted else Need("reply", number=self._ticket, call="array")

    def posted(self) -> None:
        return None

    def abandon(self) -> bool:
        self._ledger.unposted.pop(self, None)
        return True

    def fetch(self, worker: Address, item: int | str, selection: bytes = b"") -> int:
        """Ask a depot for something, and return the ticket for `answer`."""
        seat, ticket = self._seat, self._uplink.new_ticket()
        pull = m.ArrayPull(seat.key.run, seat.worker.site.address, ticket, item, selection)
        self._uplink.send_to(worker, pull)
        return ticket

    def answer(self, ticket: int) -> Steps:
        while (reply := self._uplink.reply(ticket)) is None:
            yield
        (data,) = reply.found[0]
        return data.view if isinstance(data, Blob) else data

    def _outcome(self) -> bool:
        if self.error:
            self._finished(self)
            raise self.error
        return True

    def _describe(self) -> Wait:
        need = self.need()
        return Wait(self.call, (need,) if need else (), certain=need is not None)

    def _receive(self, target: Array, plan: Callable[[Reception, m.ArrayGranted], Steps]) -> Steps:
        granted: m.ArrayGranted = pickle.loads((yield from self.answer(self._ticket)))
        self._granted = True
        while self._after and not self._after.complete:
            yield
        self._after = None
        if granted.complaint:
            raise ValueError(f"{self.call} in {self._seat.module!r}: {granted.complaint}")
        shares, pulls, empty = yield from plan(self, granted)
        for rank in empty:
            self.fetch(*granted.holders[rank][:2])
        assembled = [(s, s.assembly.unpack) for s in shares if s.assembly and s.assembly.unpack]
        messages = {share.peer: np.empty(share.shape, target.dtype) for share, _ in assembled}
        todo, under_way = deque(pulls), deque[tuple[int, Pull]]()
        while todo or under_way:
            while todo and len(under_way) < _WINDOW:
                pull = todo.popleft()
                worker, item, _ = granted.holders[pull.share.peer]
                under_way.append((self.fetch(worker, item, pull.selection), pull))
            ticket, (share, piece, _) = under_way.popleft()
            data = yield from self.answer(ticket)
            values = np.frombuffer(data, np.uint8).view(target.dtype).reshape(piece.put.shape)
            if share.peer in messages:
                messages[share.peer][piece.at] = values
            else:
                piece.put.unpack(values, target)
            self._count(share.peer, piece is share.pieces[0], values.nbytes)
        for share, unpack in assembled:
            unpack(messages.pop(share.peer), target)

    def _count(self, rank: int, messages: int, size: int) -> None:
        heard = self._ledger.heard.setdefault((self.stream.source, rank), [0, 0])
        heard[0] += messages
        heard[1] += size
