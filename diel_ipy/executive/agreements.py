"""How a ring's ranks agree on a coming step, for frames, pausing, dials and resizing alike.

The executive proposes; each rank's side thread promises a count that the rank has not reached and
will not pass undecided; the executive decides on the greatest. No rank waits for another.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address
from diel_ipy.executive.ring import Ring

STEPS = "steps"


def field_counter(name: str) -> str:
    return f"show {name}"


@dataclass(eq=False)
class Agreement:
    ticket: int
    ring: Ring
    counter: str
    action: tuple[Any, ...]
    limits: dict[Address, int | None] = field(default_factory=dict)

    def takers(self) -> int:
        return sum(limit is not None for limit in self.limits.values())


class Agreements:
    """Those of one run that are not decided yet."""

    def __init__(self, out: list[m.Instruction]) -> None:
        self._out, self._tickets = out, count()
        self._open: dict[int, Agreement] = {}

    def __iter__(self) -> Iterator[Agreement]:
        return iter(list(self._open.values()))

    def propose(self, ring: Ring, counter: str, action: tuple[Any, ...]) -> Agreement:
        """Have all ranks of `ring` take `action` at the same count of `counter`."""
        agreement = Agreement(ticket := next(self._tickets), ring, counter, action)
        if running := ring.running():
            self._open[ticket] = agreement
            proposal = m.Propose(ring.key, counter, ticket, exact=counter == STEPS)
            self._out += [(worker, proposal) for worker in running]
        return agreement

    def promise(self, worker: Address, message: m.Promise) -> Agreement | None:
        """Return the agreement, if that has now been decided."""
        if (agreement := self._open.get(message.ticket)) is None:
            return None
        agreement.limits[worker] = message.limit
        return agreement if self.decide_if_complete(agreement) else None

    def decide_if_complete(self, agreement: Agreement) -> bool:
        if complete := all(worker in agreement.limits for worker in agreement.ring.running()):
            limits = [limit for limit in agreement.limits.values() if limit is not None]
            self._decide(agreement, max(limits, default=None))
        return complete

    def revoke(self, agreement: Agreement) -> None:
        self._decide(agreement, None)

    def forget(self, ring: Ring) -> None:
        self._open = {ticket: one for ticket, one in self._open.items() if one.ring is not ring}

    def _decide(self, agreement: Agreement, at: int | None) -> None:
        ring, ticket = agreement.ring, agreement.ticket
        self._open.pop(ticket, None)
        decision = m.Decide(ring.key, agreement.counter, ticket, at, agreement.action)
        self._out += [(worker, decision) for worker in ring.running()]
