"""Nonblocking collectives. They cannot wait at the gate, so their claims are compared meanwhile.

MPICH stays within its buffers, so it begins at once, and only the end of the request waits for the
comparison. Any other MPI begins after it.
"""

from __future__ import annotations

import pickle
import threading
from array import array
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from mpi4py import MPI

from diel_ipy.executive import facts
from diel_ipy.executive.facts import Need
from diel_ipy.transport.book import Book
from diel_ipy.transport.buffers import TRUNCATES, Snapshot
from diel_ipy.transport.claims import MODULUS, Claim, mark_of, misfit
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.requests import Request


class Collective(Request):
    """The `book.started`-th nonblocking collective on its communicator."""

    def __init__(self, raw: Any, ledger: Ledger, book: Book, call: str) -> None:
        super().__init__(raw, ledger)
        book.count_started(call)
        self._need = Need("collective", book.name, tuple(book.workers), book.started, call)
        ledger.track(self)

    def posted(self) -> Need:
        return self._need

    def describe(self) -> facts.Wait:
        return facts.Wait(self._need.call, (self._need,), collective=True)


class Compared(Collective):
    """One that has buffers. `line` compares its claim."""

    buffers: Any = None
    """mpi4py's own request of a reduction does not keep them alive."""

    def __init__(self, raw: Any, ledger: Ledger, book: Book, call: str, line: Line) -> None:
        self._line, self.compared = line, False
        super().__init__(raw, ledger, book, call)
        self.active, self.complete = True, False

    def poll(self) -> bool:
        if not self.compared:
            self._line.poll()
        return self.compared and super().poll()

    def completed(self) -> None:
        self.buffers = None

    def refuse(self, error: Exception, begun: bool) -> None:
        """End with `error`. If any rank has `begun` it, MPI may never be done with it."""
        if begun:
            self.ledger.unsafe = f"{self._need.call} failed part of the way"
            self.ledger.keep((self.raw, self.buffers))
        self.error, self.complete = error, True
        self.ledger.pending.pop(self, None)


class _Later:
    """A call of MPI's own that waits for the comparison."""

    def __init__(self, native: Any, arguments: Any, keywords: dict[str, Any]) -> None:
        self.snapshot = snapshot = Snapshot()
        keywords = {word: snapshot.of(value) for word, value in keywords.items()}
        self.begin = partial(native, *map(snapshot.of, arguments), **keywords)


class Line:
    """A communicator's comparisons, which every wait advances.

    They are collectives themselves, on `raw`, the gate's communicator. So they go one by one, in
    the same order on all ranks.
    """

    def __init__(self, ledger: Ledger, book: Book, raw: Any) -> None:
        self._ledger, self._book, self._raw = ledger, book, raw
        self._waiting: deque[Iterator[Any]] = deque()
        self._step: Any = None
        self._lock = threading.Lock()

    def begin(
        self, name: str, call: str, claim: Claim, arguments: Any, keywords: dict[str, Any]
    ) -> Request:
        raw = later = None
        if TRUNCATES:
            raw = getattr(self._book.raw, name)(*arguments, **keywords)
        else:
            later = _Later(getattr(self._raw, name), arguments, keywords)
        request = Compared(raw, self._ledger, self._book, call, self)
        request.buffers = later or (arguments, keywords)
        with self._lock:
            self._waiting.append(self._steps(request, call, claim, later))
            self._ledger.unposted[self] = None
        self.poll()
        return request

    def poll(self) -> bool:
        waiting = self._waiting
        with self._lock:
            while waiting:
                if self._step is not None and not self._step.Test():
                    return False
                self._step = next(waiting[0], None)
                if self._step is None:
                    waiting.popleft()
            self._ledger.unposted.pop(self, None)
        return True

    def posted(self) -> None:
        return None

    def abandon(self) -> bool:
        return True  # the drain completes it

    def _steps(
        self, request: Compared, call: str, claim: Claim, later: _Later | None
    ) -> Iterator[Any]:
        """Yield each request of MPI's that must be complete before the next step."""
        ranks, named, complaint = len(self._book.ranks), mark_of(call), ""
        total = array("Q", [(claim.mark + named) % MODULUS])
        yield self._raw.Iallreduce(MPI.IN_PLACE, total)
        if not claim.adds_up(total[0] - named * ranks, ranks):
            calls, claims = zip(*(yield from self._of_all((call, claim))), strict=True)
            complaint = _different(calls) or misfit(call, claims)
        if complaint:
            request.refuse(ValueError(complaint), begun=not later)
        elif later:
            try:
                request.raw = later.begin()
            except Exception as error:  # for its own wait, not for whichever wait found it
                self._book.started -= 1  # so that those who have begun it are seen to wait in vain
                request.refuse(error, begun=True)
        if later:
            later.snapshot.free()
        request.compared = True

    def _of_all(self, value: Any) -> Generator[Any, None, list[Any]]:
        data, sizes = pickle.dumps(value), array("q", [0] * len(self._book.ranks))
        sizes[self._raw.rank] = len(data)
        yield self._raw.Iallgather(MPI.IN_PLACE, sizes)
        whole = bytearray(sum(sizes))
        yield self._raw.Iallgatherv(data, [whole, list(sizes)])
        return [pickle.loads(whole[a:b]) for a, b in pairwise(accumulate(sizes, initial=0))]


def _different(calls: tuple[str, ...]) -> str:
    for rank, call in enumerate(calls):
        if call != calls[0]:
            return f"rank 0 has begun {calls[0]}, but rank {rank} has begun {call} in its place"
    return ""
