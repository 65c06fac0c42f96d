"""A rank's side of a resize; `executive.resizing` has the other.

Between a check that says yes and the commit, old and new ranks share a further communicator, over
which the data moves. The commit replaces the ring's own, and frees both.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from mpi4py import MPI

from diel_ipy.engine.forming import book_of, communicator_of, meet
from diel_ipy.engine.seat import Seat
from diel_ipy.executive.facts import Binding, Change, Progress, Wait
from diel_ipy.executive.meetings import COMMITTING, JOINING
from diel_ipy.executive.messages import Adaptable, Postponed
from diel_ipy.transport.barred import Bar
from diel_ipy.transport.communicator import Intracomm
from diel_ipy.transport.handles import point_at

_TOO_EARLY = (
    "this rank has just joined a running module (diel.is_dynamic), and cannot communicate before"
    " it has reached the loop over diel.steps(), or called diel.commit().\nPut the set-up that"
    " communicates under `if not diel.is_dynamic:`, and carry what it makes."
)
_BETWEEN_LOOPS = (
    " If it is between two loops, put both inside one loop over diel.steps(), so that resizes"
    " happen there."
)
_TOO_LATE = "this rank has retired at a resize, so it cannot communicate any more. Let it return."


class Retired(BaseException):
    """Takes a rank that is no longer needed out of the user's code."""


class ResizeHints(NamedTuple):
    action: str
    """"expand" or "reduce"."""
    state: str
    """This rank's: "staying", "new" or "retiring"."""
    states: tuple[str, ...]
    comm: Intracomm
    """The old and the new ranks together. Each has its own number in it."""
    old_size: int
    new_size: int


class Resizer:
    """`change` is given to a rank that joins a running ring."""

    def __init__(self, seat: Seat, comm: Intracomm, change: Change | None) -> None:
        self._seat, self._comm, self.change = seat, comm, change
        self._hints: ResizeHints | None = None
        self._bar = None
        if change:
            why = _TOO_EARLY + _BETWEEN_LOOPS * bool(change.loop)
            self._bar = Bar(comm, seat.ledger, seat.rank, seat.size, why)
        self.retired = False
        self.left: int | None = None
        """How many steps the loop has yet to begin, if that is known."""
        self.loops = 0
        """How many loops over `steps()` the module has finished."""
        self._postponed = ""
        self._first = self._last = (0, 0.0)
        self._in_chains = self._chain_balance()
        seat.counters.progress = self._progress
        self._bind()

    @property
    def joining(self) -> bool:
        return self.change is not None and self._seat.rank >= self.change.old_size

    def check(self) -> bool:
        """Between two steps, on all ranks: return whether the ring is now being resized."""
        counters = self._seat.counters
        if self.change or self.retired:
            if self.joining:
                return True
            raise RuntimeError(_TOO_LATE if self.retired else _uncommitted("checks again"))
        count = counters.steps.count
        self._last = count, perf_counter() - counters.held
        if not self._first[0]:
            self._first = self._last
        return counters.to_adapt and (count - 1) % self._steps_between() == 0 and self._ask()

    def hints(self) -> ResizeHints:
        if (change := self.change) is None:
            raise RuntimeError("no resize is under way. Call this after adapt_check() says True.")
        if self._hints is None:
            old, new = change.old_size, len(change.ring)
            states = ("staying",) * min(old, new) + ("new",) * (new - old)
            states += ("retiring",) * (old - new)
            action, state = "expand" if new > old else "reduce", states[self._seat.rank]
            self._hints = ResizeHints(action, state, states, self._open_union(change), old, new)
        return self._hints

    def commit(self, move: Callable[[ResizeHints], None]) -> None:
        """Finish the resize. `move` takes the module's data to the new ranks."""
        hints, seat, change = self.hints(), self._seat, self.change
        assert change is not None
        union = hints.comm
        if why := self._obstacle(union):
            raise RuntimeError(f"a resize cannot be committed while {why}.")
        counts = None if seat.rank else seat.counters.handover(change.releases)
        state = union.bcast((counts, seat.inherited, self.loops))
        if self.joining:
            seat.counters.take_over(state[0])
            seat.inherited.update(state[1])
            self.loops = state[2]
        move(hints)
        union._gate.through("commit", lambda: self._switch(union, change))
        self.change = self._hints = None
        if hints.state == "retiring":
            self.retired = True
            self._bar = Bar(self._comm, seat.ledger, seat.rank, seat.size, _TOO_LATE)
            return
        seat.epoch, seat.ring, seat.size = change.epoch, change.ring, len(change.ring)
        self._bind()
        self._first = self._last = (0, 0.0)
        self._in_chains = self._chain_balance()
        for follow in list(seat.on_resize):
            follow()
        meet(seat, COMMITTING, "the retiring ranks' return")

    def _bind(self) -> None:
        """Let the module's chains find its ranks where they are now."""
        if (group := self._seat.key.group) in self._seat.bindings:
            self._seat.bindings[group] = Binding(self._seat.epoch, self._seat.ring)

    def check_finished(self) -> None:
        if self.joining:
            raise RuntimeError(
                "this rank joined a running module, and returned without taking part in the resize."
                " It has to reach the loop over diel.steps(), or call diel.commit()."
            )
        if self.change:
            raise RuntimeError(_uncommitted("returns"))

    def lift_bar(self) -> None:
        if self._bar:
            self._bar.lift()
            self._bar = None

    def _steps_between(self) -> int:
        seat = self._seat
        return int(seat.inherited.get("advice", [seat.declared.elasticity])[0].check_every)

    def _progress(self) -> Progress:
        (first, began), (last, now) = self._first, self._last
        return Progress(self._seat.epoch, last - first + 1, now - began, self.left)

    def _ask(self) -> bool:
        seat = self._seat
        if why := self._obstacle(self._comm):
            if seat.rank == 0 and why != self._postponed:
                seat.uplink.send(Postponed(seat.key, why))
            self._postponed = why
            return False
        seat.counters.to_adapt, self._postponed, found = False, "", []
        if seat.rank == 0:
            ticket, wait = seat.uplink.new_ticket(), Wait("the resource manager", certain=False)
            seat.uplink.send(Adaptable(seat.key, ticket, self.loops, self._progress()))
            reply = seat.ledger.until(lambda: seat.uplink.reply(ticket), lambda: wait)
            found = reply.found if reply else []
        self.change = next(iter(self._comm.bcast(found)), None)
        return self.change is not None

    def _obstacle(self, comm: Intracomm) -> str:
        """Return, on all ranks of `comm`, what would be lost if the communicators were freed."""
        seat, ledger = self._seat, self._seat.ledger
        ledger.settle()
        books = [book for book in ledger.books.values() if not book.internal]
        levels = [] if self.joining else [level._book for level in self._comm._levels if level]
        reasons = [obstacle() for obstacle in seat.obstacles]
        reasons += ["a request is live"] * bool(ledger.pending or ledger.unposted)
        if any("/" in book.name and book not in levels for book in books):
            reasons.append("a derived communicator, window or file has not been freed")
        reasons += ["it has threads of its own"] * bool(seat.threads.at_work())
        in_comms = sum(sum(book.sent.values()) - sum(book.received.values()) for book in books)
        mine = next(filter(None, reasons), ""), in_comms, self._chain_balance() - self._in_chains

        def judge(all_: list[tuple[str, int, int]]) -> list[str]:
            found = [f"{why} on rank {rank}" for rank, (why, _, _) in enumerate(all_) if why]
            if sum(one[1] for one in all_) or sum(one[2] for one in all_):
                found.append("a message between its ranks has yet to be received")
            return [next(iter(found), "")] * len(all_)

        return str(comm._gate.meet("a resize", mine, judge))

    def _chain_balance(self) -> int:
        seat = self._seat
        if (wire := seat.wire) is None:
            return 0
        own = (seat.key.group, seat.module, seat.module)
        routes = [b.routes[own] for b in seat.plan.boundaries.values() if own in b.routes]
        tags = {wire.first_tag + n for r in routes for n in (r.channel_in, r.channel_out)}
        sent, received = (sum(n for k, n in c.items() if k[2] in tags) for c in wire.counts())
        return sent - received

    def _open_union(self, change: Change) -> Intracomm:
        seat, union = self._seat, Intracomm()
        if len(change.ring) > change.old_size:
            meet(seat, JOINING, "the ranks that join")
            ring, raw = change.ring, communicator_of(seat, change.ring)
            if self._bar:
                self._bar.lift_ledger()
        else:
            ring, raw = seat.ring, self._comm._gate.through("a resize", self._comm._book.raw.Dup)
        union.open(seat.ledger, book_of(seat, "resize", raw, ring))
        return union

    def _switch(self, union: Intracomm, change: Change) -> None:
        seat, comm = self._seat, self._comm
        stays = seat.rank < len(change.ring)
        raw = union._book.raw.Split(0 if stays else MPI.UNDEFINED, seat.rank)
        old = [] if self.joining else [*filter(None, comm._levels), comm]
        self.lift_bar()
        for freed in (*old, union):
            freed._release()
        if stays:
            comm.open(seat.ledger, book_of(seat, "ring", raw, change.ring))
        else:
            point_at(comm, MPI.COMM_NULL)


def _uncommitted(does: str) -> str:
    return f"adapt_check() said True, so every rank must call diel.commit() before it {does}."
