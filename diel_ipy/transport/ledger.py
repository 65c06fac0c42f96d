"""One launch's account of its communication on one rank, and the one way that it waits."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol, TypeVar

from mpi4py import MPI

from diel_ipy.executive.facts import Activity, Counts, Need, Tally, Wait
from diel_ipy.serialise import Serialiser
from diel_ipy.transport.book import Book
from diel_ipy.transport.cancelled import Cancelled
from diel_ipy.transport.polling import BURST, SPIN, nap, spin

T = TypeVar("T")

_PUBLISH_AFTER, _PUBLISH_EVERY = 0.02, 0.1


class Operation(Protocol):
    """Something that has been started and may not be complete."""

    def poll(self) -> bool: ...
    def posted(self) -> Need | None: ...
    def abandon(self) -> bool:
        """Give it up, as the launch is over. Return whether that settles it."""


class Lines(Protocol):
    """What the ledger needs of the boundaries' own count."""

    def counts(self) -> tuple[Counts, Counts]: ...


class Blocked(NamedTuple):
    """A long wait, as the main thread last described it for the side thread to report."""

    serial: int
    wait: Wait
    tally: Tally
    posted: tuple[Need, ...]
    remarks: tuple[str, ...]


class Ledger:
    def __init__(
        self, serialiser: Serialiser, sleep: Callable[[float], object], strict: bool
    ) -> None:
        self.serialiser, self._sleep, self.strict = serialiser, sleep, strict
        self.books: dict[str, Book] = {}
        self.wire: Lines | None = None
        self.pending: dict[Operation, None] = {}
        self.unposted: dict[Operation, None] = {}
        """Receives that MPI does not know of yet, which every wait must therefore advance."""
        self.at_exit: dict[Callable[[], None], None] = {}
        """To call once, when the rank is stopped or has finished."""
        self.at_close: dict[Callable[[], None], None] = {}
        """To call, last first, when all ranks have finished and drained."""
        self.heard: dict[tuple[str, int], list[int]] = {}
        self.cancelled = False
        self.uncounted = ""
        """Why there may be traffic that the books miss. That matters only if the launch fails."""
        self.unsafe = ""
        self.blocked: Blocked | None = None
        self.stopped_in: Wait | None = None
        self.waits = self.polls = 0
        self._began, self._waited = perf_counter(), 0.0
        self._waiting_since: float | None = None
        self._spans: deque[tuple[float, float, str]] = deque(maxlen=200)
        self._prune_at = 64

    def until(
        self,
        ready: Callable[[], T],
        describe: Callable[[], Wait],
        heavy: bool = False,
        cancellable: bool = True,
    ) -> T:
        """Wait until `ready` returns something true, and return that, or raise `Cancelled`.

        `describe` says what is waited for, and `heavy` whether a large message may be moving.
        """
        if self.cancelled and cancellable:
            raise Cancelled
        if result := ready():
            return result
        self.waits += 1
        start = perf_counter()
        try:
            if not self.unposted and (result := spin(ready, SPIN)):
                return result
            return self._sleep_until(ready, describe, heavy, cancellable, start)
        finally:
            self._waited += perf_counter() - start

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def is_alone(self) -> bool:
        return all([len(book.ranks) == 1 for book in self.books.values()])  # noqa: C419

    def track(self, operation: Operation) -> None:
        """Keep `operation`, and so its buffer, until it is complete, even if the user drops it."""
        self.pending[operation] = None
        if len(self.pending) > self._prune_at:
            self.settle()
            self._prune_at = 64 + 2 * len(self.pending)

    def keep(self, memory: object) -> None:
        """Keep what MPI may still use until the launch closes; if that is unsafe, for good."""
        self.at_close[[memory].clear] = None

    def settle(self) -> None:
        for operation in [*self.unposted, *self.pending]:
            operation.poll()

    def leave(self) -> None:
        """Let go of those who wait for this rank's word."""
        while self.at_exit:
            self.at_exit.popitem()[0]()

    def finish(self) -> None:
        """End the rank's part, so that its tally is final."""
        self.leave()
        for operation in [*self.unposted, *self.pending]:
            self.until(operation.abandon, lambda: Wait("a receive", certain=False), True, False)

    def tally(self) -> Tally:
        sent, received = self.wire.counts() if self.wire else ({}, {})
        started, order = {}, {}
        for book in list(self.books.values()):
            for counts, total in ((book.sent, sent), (book.received, received)):
                for (rank, tag), count in list(counts.items()) if counts else ():
                    total[book.name, book.workers[rank], tag] = count
            if not book.internal:
                started[book.name], order[book.name] = book.started, book.order
        return Tally(sent, received, started, order)

    def retire(self, book: Book) -> None:
        """Drop the book of a communicator that has been freed, and keep its traffic."""
        if self.books.pop(book.name).received:
            self._add_traffic(book, self.heard)

    def activity(self) -> Activity:
        """Sum up the launch so far. The side thread may call this too."""
        heard = {who: list(totals) for who, totals in list(self.heard.items())}
        for book in list(self.books.values()):
            if book.received:
                self._add_traffic(book, heard)
        now, since = perf_counter(), self._waiting_since
        spans = tuple([self._spans.popleft() for _ in range(len(self._spans))])
        totals = {who: (messages, size) for who, (messages, size) in heard.items() if messages}
        return Activity(now - self._began, self._waited + now - (since or now), totals, spans)

    @staticmethod
    def _add_traffic(book: Book, heard: dict[tuple[str, int], list[int]]) -> None:
        for (rank, _), count in list(book.received.items()):
            heard.setdefault((book.module, book.ranks[rank]), [0, 0])[0] += count
        for rank, size in list(book.bytes_from.items()):
            heard.setdefault((book.module, book.ranks[rank]), [0, 0])[1] += size

    def _sleep_until(
        self,
        ready: Callable[[], T],
        describe: Callable[[], Wait],
        heavy: bool,
        cancellable: bool,
        start: float,
    ) -> T:
        def advance() -> T:
            for operation in list(self.unposted):
                operation.poll()
            return ready()

        main = threading.current_thread() is threading.main_thread()
        serial, publish_at, burst = self.waits, start + _PUBLISH_AFTER, SPIN * bool(self.unposted)
        call = describe().text
        self._waiting_since = start
        try:
            while not (result := spin(advance, burst)):
                if self.cancelled:
                    self.leave()
                    self.stopped_in = self.stopped_in or describe()
                    if cancellable:
                        raise Cancelled
                now = perf_counter()
                self.polls += 1
                if main and now >= publish_at:
                    publish_at = now + _PUBLISH_EVERY
                    self._publish(serial, describe)
                moving = heavy or any(getattr(op, "heavy", False) for op in list(self.pending)[:8])
                rang = (self._sleep if main else time.sleep)(nap(now - start, moving))
                burst = BURST if moving or rang else 0.0
            return result
        finally:
            self.blocked = self._waiting_since = None
            end = time.time()
            self._spans.append((end - (perf_counter() - start), end, call))

    def _publish(self, serial: int, describe: Callable[[], Wait]) -> None:
        self.settle()
        needs = (operation.posted() for operation in list(self.pending))
        posted = tuple(need for need in needs if need)
        self.blocked = Blocked(serial, describe(), self.tally(), posted, self._arrivals())

    def _arrivals(self) -> tuple[str, ...]:
        """Describe the first message that has arrived, and is not wanted, on each communicator."""
        found: list[str] = []
        status: Any = MPI.Status()
        for book in list(self.books.values())[:32]:
            if not book.internal and book.raw.Iprobe(MPI.ANY_SOURCE, MPI.ANY_TAG, status):
                found.append(
                    f"a message from {book.label(status.source)} with tag {status.tag}"
                    f" ({status.Get_elements(MPI.BYTE):,} bytes) has arrived, and is waiting"
                )
        return tuple(found)
