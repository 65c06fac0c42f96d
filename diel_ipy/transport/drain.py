"""Receiving what nobody received, so that it cannot reach a later run."""

from __future__ import annotations

from collections import Counter
from time import monotonic
from typing import Any

from mpi4py import MPI

from diel_ipy.executive.facts import Counts, Unreceived
from diel_ipy.transport.book import Book
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.point_to_point import Message
from diel_ipy.transport.polling import wait_for

_PATIENCE = 1.0
"""Seconds to wait for a counted message. Longer, and it went to a call that is not counted."""


def drain(ledger: Ledger, expected: Counts) -> tuple[Unreceived, ...]:
    """Receive the messages still due to a finished rank, and complete its requests.

    If that cannot be done, `ledger.unsafe` says so.
    """
    if not (expected or ledger.pending or ledger.uncounted) and ledger.is_alone():
        return ()
    due: Counter[str] = Counter()
    for (name, _, _), count in expected.items():
        due[name] += count
    found: Counter[tuple[str, str, str]] = Counter()
    deadline = monotonic() + _PATIENCE

    def sweep(book: Book) -> bool:
        nonlocal deadline
        status: Any = MPI.Status()
        while raw := book.raw.Improbe(MPI.ANY_SOURCE, MPI.ANY_TAG, status):
            book.count_received(status)
            Message(raw, status, ledger).abandon()
            deadline = monotonic() + _PATIENCE
            if not book.internal:
                found[
                    book.label(status.source), book.label(book.raw.rank), f"with tag {status.tag}"
                ] += 1
        return sum(book.received.values()) >= due[book.name]

    def drained() -> bool:
        arrived = all([sweep(book) for book in ledger.books.values()])  # noqa: C419
        ledger.settle()
        if monotonic() > deadline + (30 if arrived else 0):
            ledger.unsafe = "some messages could not be accounted for"
        return bool(ledger.unsafe) or (arrived and not ledger.pending)

    drained()  # a first probe may miss what has arrived
    wait_for(drained, heavy=lambda: ledger.pending)
    return tuple(Unreceived(*what, count) for what, count in found.items())


def close(ledger: Ledger) -> None:
    """Free what a drained launch made. All its ranks must call this together."""
    try:
        while ledger.at_close and not ledger.unsafe:
            ledger.at_close.popitem()[0]()
    except MPI.Exception as error:
        ledger.unsafe = f"MPI could not free what the module had made ({error})"
