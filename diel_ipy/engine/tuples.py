"""`diel.tuples`: the run's tuple space, as a rank uses it."""

from __future__ import annotations

from time import monotonic
from typing import Any

from diel_ipy.engine.seat import Seat
from diel_ipy.executive import matching
from diel_ipy.executive.facts import Need, Pattern, Wait
from diel_ipy.executive.messages import Fetch, Put, Reply, Withdraw

Fields = tuple[Any, ...]


class Tuples:
    """Each field of a pattern is a value (matches an equal one), a type, or `...` (anything)."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat

    def put(self, *fields: Any) -> None:
        """Add a tuple. It is in the space, for every rank to see, when this returns."""
        seat = self._seat
        seat.ledger.check()
        seat.uplink.send(Put(seat.key.run, *matching.stored_tuple(fields, seat.serialiser)), True)

    def take(self, *pattern: Any, timeout: float | None = None) -> Fields:
        """Remove and return the oldest tuple that matches, waiting for one if need be."""
        return self._fetch("take", pattern, timeout)[0]

    def read(self, *pattern: Any, timeout: float | None = None) -> Fields:
        """Like `take`, but leave the tuple in the space."""
        return self._fetch("read", pattern, timeout)[0]

    def take_all(self, *pattern: Any) -> list[Fields]:
        """Remove and return all the tuples that match now, oldest first."""
        return self._fetch("take_all", pattern, None)

    def read_all(self, *pattern: Any) -> list[Fields]:
        """Like `take_all`, but leave the tuples in the space."""
        return self._fetch("read_all", pattern, None)

    def _fetch(self, call: str, fields: Fields, timeout: float | None) -> list[Fields]:
        seat, uplink, pattern = self._seat, self._seat.uplink, matching.pattern(fields)
        ticket, every = uplink.new_ticket(), call.endswith("all")
        seat.ledger.check()
        uplink.send(Fetch(seat.key.run, ticket, *pattern, call.startswith("take"), every))
        reply = uplink.prompt_reply(ticket) or self._await(call, pattern, ticket, timeout)
        if not reply.found and not every:
            raise TimeoutError(f"no tuple matched {pattern} within {timeout} s")
        return list(map(seat.serialiser.unpack, reply.found))

    def _await(self, call: str, pattern: Pattern, ticket: int, timeout: float | None) -> Reply:
        seat, uplink = self._seat, self._seat.uplink
        deadline = None if timeout is None else monotonic() + timeout

        def answered() -> Reply | None:
            nonlocal deadline
            reply = uplink.reply(ticket)
            if reply is None and deadline is not None and monotonic() > deadline:
                deadline = None  # the executive decides whether a tuple came first
                uplink.send(Withdraw(seat.key.run, ticket))
            return reply

        def describe() -> Wait:
            need = Need("reply", number=ticket)
            return Wait(f"{call}{pattern}", (need,), certain=timeout is None)

        reply = seat.ledger.until(answered, describe)
        assert reply is not None
        return reply
