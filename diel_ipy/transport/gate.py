"""The gate that makes collectives cancellable.

MPI cannot cancel a collective, and abandoning one corrupts later runs. So each rank first tells the
leader which call it has reached, and the leader alone answers. On "go" all enter MPI's own call,
which then cannot block. Objects and small reductions ride on these messages and need no such call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from diel_ipy.executive.facts import Wait
from diel_ipy.transport.book import Book
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.point_to_point import Message, PointToPoint
from diel_ipy.transport.requests import Request

T = TypeVar("T")
Combine = Callable[[list[Any]], Sequence[Any]]

_LEFT = b""
"""The leader's last word: it has finished or been stopped, and will open the gate no more."""


class Gate(PointToPoint):
    """A gate for `members`, which are ranks of a communicator that only gates use."""

    def __init__(self, ledger: Ledger, book: Book, members: Sequence[int], tag: int = 0) -> None:
        self._ledger, self._book, self._tag = ledger, book, tag
        self._leader, *self._followers = self.members = members
        self._leads = book.raw.rank == self._leader
        self._leader_left = False
        if self._leads and self._followers:
            ledger.at_exit[self._leave] = None

    def dissolve(self) -> None:
        self._ledger.at_exit.pop(self._leave, None)

    def meet(self, call: str, value: Any, combine: Combine) -> Any:
        """Return this rank's item of what `combine` makes, on the leader, of all ranks' values."""
        self._ledger.check()
        if not self._leads:
            return self._ask(call, value, cancellable=True)
        mine, *theirs = combine([value, *self._gather(call)])
        dumps, sends = self._ledger.serialiser.dumps, []
        data, last = b"", self
        for rank, answer in zip(self._followers, theirs, strict=True):
            if answer is not last:
                data, last = dumps(answer), answer
            sends += self._tell(call, data, rank)
        if sends:
            Request.waitall(sends)
        return mine

    def through(self, call: str, native: Callable[[], T], size: int | None = None) -> T:
        """Make a collective call of MPI's own on all ranks, or on none.

        `size` is the bytes of a buffer that must be equally large on all, where that is known.
        """
        self._ledger.check()
        if self._leads:
            if len(sizes := {size, *self._gather(call)} - {None}) > 1:
                listed = " and ".join(f"{one:,}" for one in sorted(filter(None, sizes)))
                raise ValueError(f"{call} needs equal buffers on all ranks, not of {listed} bytes")
            go = self._ledger.serialiser.dumps(None)
            for rank in self._followers:
                self._tell(call, go, rank)
        else:
            self._ask(call, size, cancellable=False)
        try:
            return native()
        except BaseException:
            if self._followers:
                self._ledger.unsafe = f"{call} failed part of the way"
            raise

    def shuffle(self, call: str, parts: Sequence[bytes]) -> list[Any]:
        """Send each member its part, and return the parts that they sent here."""
        self.meet(call, None, lambda values: values)
        tag = self._tag + 1
        pairs = zip(self.members, parts, strict=True)
        sends = [self._isend(call, part, rank, tag) for rank, part in pairs]
        received = [self._await(call, rank, tag).data() for rank in self.members]
        Request.waitall(sends)
        return received

    def _tell(self, call: str, data: bytes, rank: int) -> list[Request]:
        raw = self._start(self._book.raw.Isend, data, rank, self._tag)
        return [] if raw is None else [self._follow(raw, data, "send", call, rank, self._tag)]

    def _waiting(self, call: str, ranks: Sequence[int]) -> Wait:
        needs = tuple(self._book.need("receive", rank, self._tag) for rank in ranks)
        return Wait(call, needs, every=len(needs) > 1, collective=True)

    def _ask(self, call: str, value: Any, cancellable: bool) -> Any:
        describe = partial(self._waiting, call, [self._leader])
        if not self._leader_left:
            self._tell(call, self._ledger.serialiser.dumps((call, value)), self._leader)
            ready = partial(self._match, self._leader, self._tag)
            message = self._ledger.until(ready, describe, False, cancellable)
            assert message is not None
            if len(data := message.data()):
                return self._ledger.serialiser.loads(data)
            self._leader_left = True
        self._never(describe)

    def _gather(self, call: str) -> list[Any]:
        arrived: dict[int, Message] = {}
        absent = list(self._followers)

        def all_here() -> bool:
            for rank in absent[:]:
                if (message := self._match(rank, self._tag)) is not None:
                    absent.remove(rank)
                    arrived[rank] = message
            return not absent

        try:
            self._ledger.until(all_here, partial(self._waiting, call, absent))
            words = [arrived[rank].recv() for rank in self._followers]
        except BaseException:
            for message in arrived.values():
                message.abandon()
            raise
        if any(their_call != call for their_call, _ in words):
            self._never(partial(self._waiting, call, []))
        return [value for _, value in words]

    def _never(self, describe: Callable[[], Wait]) -> NoReturn:
        """Wait to be found deadlocked, which explains more than one rank alone could."""
        while True:
            self._ledger.until(lambda: False, describe)

    def _leave(self) -> None:
        for rank in self._followers:
            self._tell("the gate", _LEFT, rank)
