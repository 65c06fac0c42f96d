"""The requests that our own calls return: sends, receives and persistent ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from diel_ipy.executive import facts
from diel_ipy.executive.facts import Need
from diel_ipy.transport.book import Book
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import HEAVY
from diel_ipy.transport.requests import Request


class Sent(Request):
    """A send that was complete as soon as it began."""

    raw, status, active, complete, heavy = None, MPI.Status(), True, True, False

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger


class Transfer(Request):
    """A send or a receive that MPI has begun. `kind` is "send" or "receive"."""

    _cancelling = False

    def __init__(
        self,
        raw: Any,
        buf: Any,
        ledger: Ledger,
        book: Book,
        kind: str,
        call: str,
        peer: int,
        tag: int,
    ) -> None:
        self.raw, self.status, self.ledger = raw, MPI.Status(), ledger
        self.active, self.complete = True, False
        self.book, self.kind, self.call, self.peer, self.tag = book, kind, call, peer, tag
        data = buf[0] if isinstance(buf, (list, tuple)) else buf
        size = len(data) if type(data) in (bytes, bytearray) else getattr(data, "nbytes", HEAVY)
        self.heavy = size >= HEAVY
        ledger.track(self)

    def completed(self) -> None:
        if self.kind == "receive" and not self.status.Is_cancelled():
            self.book.count_received(self.status)

    def posted(self) -> Need | None:
        return self.describe().needs[0] if self.kind == "receive" else None

    def describe(self) -> facts.Wait:
        text = self.book.describe(self.call, self.kind, self.peer, self.tag)
        return facts.Wait(text, (self.book.need(self.kind, self.peer, self.tag),))

    def Cancel(self) -> None:
        if self.kind == "receive" and not self.complete and not self._cancelling:
            self._cancelling = True
            self.raw.Cancel()

    def abandon(self) -> bool:
        self.Cancel()
        return self.kind == "send" or self.poll()


class Prequest(Request):
    """A persistent request: each `Start` makes the ordinary request that `begin` returns."""

    def __init__(self, begin: Callable[[], Request], ledger: Ledger) -> None:
        super().__init__(None, ledger)
        self._begin = begin
        self._inner = Request(None, ledger)

    def Start(self) -> None:
        self._inner = self._begin()
        self.heavy, self.active, self.complete = self._inner.heavy, True, False

    @staticmethod
    def Startall(requests: Sequence[Any]) -> None:
        for request in requests:
            request.Start()

    def poll(self) -> bool:
        inner = self._inner
        self.complete, self.error, self.status = inner.poll(), inner.error, inner.status
        return self.complete

    def describe(self) -> facts.Wait:
        return self._inner.describe()

    def Cancel(self) -> None:
        self._inner.Cancel()
