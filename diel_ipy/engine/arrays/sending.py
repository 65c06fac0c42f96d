"""The sender's side of a transfer: a copy into the depot, and word to the directory."""

from __future__ import annotations

from collections.abc import Callable

from diel_ipy.engine.arrays.depot import depot_of
from diel_ipy.engine.arrays.memory import Memory
from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Need, Wait
from diel_ipy.executive.messages import ArrayOffered, ArraysHeld, Portion, Stream
from diel_ipy.layouts.distribution import Distribution
from diel_ipy.layouts.indices import Array
from diel_ipy.records.wording import size_text

LIMIT = 2**30
"""A send waits while its worker holds this many bytes that the run has yet to receive."""


class Sent:
    """The request of a send. It is complete from the start, since the values have been copied."""

    def test(self) -> bool:
        return True

    def wait(self) -> None:
        return None


def offer(
    seat: Seat,
    memory: Memory,
    call: str,
    portion: Portion,
    values: Array,
    description: bytes = b"",
    table: Distribution | None = None,
    limit: int = LIMIT,
) -> int:
    """Send `values` as they are now, and return their item in the depot."""
    depot, run = depot_of(seat.worker), seat.key.run
    if (held := depot.held[run]) >= limit:
        text = f"{call}, with {size_text(held)} not yet received (the limit is {size_text(limit)})"
        kind = "boundary" if portion.stream.boundary else "depot"
        await_takers(seat, text, lambda: depot.held[run] < limit, kind)
    snapshot = memory.empty(values.shape, values.dtype)
    snapshot[...] = values
    item = depot.add(run, snapshot, table)
    seat.uplink.send(ArrayOffered(seat.key, portion, item, description))
    return item


def await_takers(
    seat: Seat, text: str, enough: Callable[[], bool], call: str, stream: Stream | None = None
) -> None:
    """Wait for receivers to pull `enough`. The directory knows whether they still can."""
    uplink, ticket = seat.uplink, None

    def ready() -> bool:
        nonlocal ticket
        if not (done := enough()) and (ticket is None or uplink.reply(ticket)):
            uplink.send(ArraysHeld(seat.key, ticket := uplink.new_ticket(), stream))
        return done

    def describe() -> Wait:
        assert ticket is not None
        return Wait(text, (Need("reply", number=ticket, call=call),))

    seat.ledger.until(ready, describe)
