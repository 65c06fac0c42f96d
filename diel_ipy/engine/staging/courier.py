"""A rank's questions to the kernel about files, and the waits for their answers."""

from __future__ import annotations

import fcntl
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from diel_ipy.engine.staging.paths import BATCH, PIECE
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Wait
from diel_ipy.serialise.packed import Blob
from diel_ipy.transport.cancelled import Cancelled

if TYPE_CHECKING:
    from diel_ipy.engine.seat import Seat

T = TypeVar("T")

_WINDOW = 3
"""Messages of pieces that may be under way at once."""


class Courier:
    def __init__(self, seat: Seat) -> None:
        self._ledger, self._uplink = seat.ledger, seat.uplink
        self._from = seat.key.run, seat.ring[seat.rank]
        self._deadline: float | None = None

    def allow(self, seconds: float) -> None:
        """From now on, go on though the launch has been stopped, but only for this long."""
        self._deadline = monotonic() + seconds

    def check(self) -> None:
        if self._ledger.cancelled if self._deadline is None else monotonic() > self._deadline:
            raise Cancelled

    def ask(self, kind: Callable[..., m.Message], *fields: Any, about: str) -> Any:
        return self._answer(self._post(kind, *fields), about)[0]

    def tell(self, changes: Iterable[m.FileChange], returns: Any = ()) -> None:
        """Send changes and wait for nothing. Any thread may."""
        self._uplink.send(m.ChangeFiles(*self._from, None, tuple(changes), returns))

    def fetch(self, files: Iterable[m.FileFacts]) -> Iterator[memoryview]:
        """Yield each piece of each file, in order. An empty file has one, which is empty."""
        pieces = (
            ((one.path, at, min(PIECE, one.size - at)), min(PIECE, one.size - at))
            for one in files
            for at in range(0, one.size or 1, PIECE)
        )
        for _, *blobs in self._stream(m.AskPieces, pieces, "input files from the caller"):
            yield from (blob.view for blob in blobs)

    def change(self, changes: Iterable[m.FileChange]) -> None:
        """Return when the kernel has made these changes, or raise its objection."""
        sized = ((one, len(one.data)) for one in changes)
        deque(self._stream(m.ChangeFiles, sized, "files on their way to the caller"), 0)

    @contextmanager
    def holding(self, lock: Path) -> Iterator[None]:
        """Keep the host's other ranks out. The system lets go for a rank that dies."""

        def taken() -> bool:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        with lock.open("a") as file:
            self._until(taken, "files that another rank is moving")
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked child may have the file open too

    def _stream(
        self, kind: Callable[..., m.Message], items: Iterable[tuple[Any, int]], about: str
    ) -> Iterator[tuple[Any, ...]]:
        tickets: deque[int] = deque()
        for batch in _batches(items):
            tickets.append(self._post(kind, batch))
            if len(tickets) == _WINDOW:
                yield self._answer(tickets.popleft(), about, heavy=True)
        while tickets:
            yield self._answer(tickets.popleft(), about, heavy=kind is m.AskPieces)

    def _post(self, kind: Callable[..., m.Message], *fields: Any) -> int:
        self.check()
        ticket = self._uplink.new_ticket()
        self._uplink.send(kind(*self._from, ticket, *fields))
        return ticket

    def _answer(self, ticket: int, about: str, heavy: bool = False) -> tuple[Any, ...]:
        reply = self._until(lambda: self._uplink.reply(ticket), about, heavy)
        assert reply is not None
        data, *blobs = reply.found[0]
        assert isinstance(data, Blob)
        if isinstance(value := pickle.loads(data.view), Exception):
            raise value
        return value, *blobs

    def _until(self, ready: Callable[[], T], about: str, heavy: bool = False) -> T:
        def ready_in_time() -> T:
            self.check()
            return ready()

        wait = Wait(about, certain=False)
        if self._deadline is None:
            return self._ledger.until(ready, lambda: wait, heavy)
        return self._ledger.until(ready_in_time, lambda: wait, heavy, cancellable=False)


def _batches(items: Iterable[tuple[T, int]]) -> Iterator[tuple[T, ...]]:
    batch: list[T] = []
    total = 0
    for item, size in items:
        if batch and (total + size > PIECE or len(batch) == BATCH):
            yield tuple(batch)
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield tuple(batch)
