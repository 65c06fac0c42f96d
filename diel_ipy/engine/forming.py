"""Making a ring's communicator, once all its workers have met at the executive."""

from __future__ import annotations

import time
from typing import Any

from mpi4py import MPI

from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Address, LaunchKey, Wait
from diel_ipy.executive.meetings import AGAIN, FORMING, GO, STOPPED, WITHDRAWN
from diel_ipy.executive.messages import Attend
from diel_ipy.transport.book import Book
from diel_ipy.transport.cancelled import Cancelled


class Base:
    """The communicator of a ring's gate. Once drained, it can serve the same workers again."""

    def __init__(self, seat: Seat) -> None:
        self.ring, self.made_for = seat.ring, seat.key
        self.raw = MPI.COMM_SELF.Dup() if seat.size == 1 else communicator_of(seat, seat.ring)


def base_for(seat: Seat, stamps: list[float]) -> Base | None:
    """Meet the ring's other workers, and return its base; or None if the ring is withdrawn."""
    last = seat.worker.base
    fits = last if last and last.ring == seat.ring else None
    if seat.size == 1:
        word = AGAIN if fits else GO
    else:
        kept = fits.made_for if fits else None
        word = meet(seat, FORMING, "the other workers of its ring", kept)
    stamps.append(time.time())
    seat.worker.base = None
    if word == AGAIN:
        return last
    if last:
        last.raw.Free()
    return None if word == WITHDRAWN else Base(seat)


def meet(seat: Seat, purpose: str, waiting_for: str, base: LaunchKey | None = None) -> str:
    """Return the executive's word, which is sure to come, or raise `Cancelled`."""
    uplink, ticket = seat.uplink, seat.uplink.new_ticket()
    uplink.send(Attend(seat.key, ticket, purpose, base))
    give_way_if_crowded(seat)
    wait = Wait(waiting_for, certain=False)
    reply = seat.ledger.until(lambda: uplink.reply(ticket), lambda: wait, cancellable=False)
    assert reply is not None
    if reply.found == [STOPPED]:
        raise Cancelled
    return str(reply.found[0])


def give_way_if_crowded(seat: Seat) -> None:
    """Ranks that poll for the executive's word would keep it, or each other, from a core."""
    site = seat.worker.site
    if seat.size > site.pilots[site.rank].cores and not seat.ledger.pending:
        seat.uplink.give_way()


def communicator_of(seat: Seat, ring: tuple[Address, ...]) -> Any:
    """Return mpi4py's own. The call would burn a core until the last rank came, so meet first."""
    site = seat.worker.site
    whole = site.wire.Get_group()  # MPICH 4.3 crashes on the group of another communicator
    group = whole.Incl([site.rank_of(worker) for worker in ring])
    raw = site.wire.Create_group(group)
    group.Free()
    whole.Free()
    return raw


def book_of(seat: Seat, name: str, raw: Any, ring: tuple[Address, ...]) -> Book:
    return Book(name, raw, seat.module, list(range(len(ring))), list(ring))
