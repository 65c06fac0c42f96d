"""The calls that single ranks recorded, put together: a message, or one collective of all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from diel_ipy.executive.messages import Called


class Exchange(NamedTuple):
    """A collective's `parts` are in the order of the ranks; a message's send comes first."""

    parts: tuple[Called, ...]

    @property
    def collective(self) -> bool:
        return self.parts[0].role not in ("send", "receive")

    @property
    def time(self) -> float:
        """When the last rank came to it."""
        return max(part.start for part in self.parts)


def exchanges(calls: Iterable[Called]) -> list[Exchange]:
    """Each rank's `calls` are in its own order. A part whose partner is missing stands alone."""
    collectives: dict[Any, list[Called]] = defaultdict(list)
    sends: dict[Any, list[Called]] = defaultdict(list)
    receives, found = [], []
    for call in calls:
        if call.role == "send":
            sends[call.key, call.peer].append(call)
        elif call.role == "receive":
            receives.append(call)
        else:
            collectives[call.key, call.epoch, call.tag, call.role].append(call)
    # MPI gives a message to the earliest receive that fits it, and lets none overtake another.
    # Which sender a nonblocking receive from any source had is not known, so those come last.
    for receive in sorted(receives, key=lambda receive: receive.peer < 0):
        waiting = sends[receive.key, receive.rank]
        fitting = (
            send
            for send in waiting
            if (receive.peer < 0 or receive.peer == send.rank)
            and (receive.tag < 0 or receive.tag == send.tag)
        )
        if send := next(fitting, None):
            waiting.remove(send)
        found.append(Exchange((send, receive) if send else (receive,)))
    found += [Exchange((send,)) for waiting in sends.values() for send in waiting]
    found += [
        Exchange(tuple(sorted(parts, key=lambda part: part.rank))) for parts in collectives.values()
    ]
    return sorted(found, key=lambda exchange: (exchange.time, exchange.parts[0].start))
