"""What a worker keeps of the arrays that it has sent, until their receivers have pulled it.

It outlives the launch that sent it, and the side thread serves it, whatever the worker does next.
"""

from __future__ import annotations

import pickle
import threading
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from diel_ipy.executive.messages import ArrayPull, Reply
from diel_ipy.layouts.distribution import Distribution
from diel_ipy.layouts.indices import Array
from diel_ipy.layouts.selection import Selection
from diel_ipy.serialise.packed import LARGE, Blob, Packed

if TYPE_CHECKING:
    from diel_ipy.engine.worker_loop import WorkerLoop

_ENVELOPE = 16 * 2**10
"""What each item counts for beyond its bytes, so that small ones are bounded too."""


@dataclass(slots=True)
class _Item:
    run: int
    values: Array
    left: int


class Depot:
    def __init__(self, worker: WorkerLoop) -> None:
        self._uplink, self._lock, self._numbers = worker.uplink, threading.Lock(), count()
        self._items: dict[int, _Item] = {}
        self._tables: dict[tuple[int, str], Distribution] = {}
        self.held: Counter[int] = Counter()
        """The bytes of each run."""
        worker.services[ArrayPull] = self._serve
        worker.forgetters.append(self._forget)

    def __contains__(self, item: int) -> bool:
        return item in self._items

    def add(self, run: int, values: Array, table: Distribution | None = None) -> int:
        """Keep `values`, which nothing may change. A custom layout's `table` stays for the run."""
        with self._lock:
            self._items[number := next(self._numbers)] = _Item(run, values, values.size)
            self.held[run] += values.nbytes + _ENVELOPE
            if table:
                self._tables[run, table.digest] = table
        return number

    def _serve(self, pull: ArrayPull) -> None:
        """A pull that outlasts its run gets no answer, as nobody waits for one."""
        if isinstance(pull.item, str):
            if table := self._tables.get((pull.run, pull.item)):
                self._answer(pull, (Blob(pickle.dumps(table)),))
        elif item := self._items.get(pull.item):
            selection: Selection | None = pickle.loads(pull.selection) if pull.selection else None
            item.left -= selection.size if selection else 0
            if item.left <= 0:  # before the answer, on which the sender is told to look again
                self._drop(pull.item)
            if selection:
                self._uplink.outbox.advance()  # to let go of the pieces that have arrived
                self._answer(pull, _packed(selection, item.values))

    def _answer(self, pull: ArrayPull, packed: Packed) -> None:
        self._uplink.send_to(pull.asker, Reply(pull.ticket, [packed]))

    def _drop(self, number: int) -> None:
        with self._lock:
            if item := self._items.pop(number, None):
                self.held[item.run] -= item.values.nbytes + _ENVELOPE

    def _forget(self, run: int) -> None:
        with self._lock:
            self._items = {n: item for n, item in self._items.items() if item.run != run}
            self._tables = {key: table for key, table in self._tables.items() if key[0] != run}
            del self.held[run]


def _packed(selection: Selection, values: Array) -> Packed:
    if selection.slices:
        message = np.ascontiguousarray(values[selection.slices])
    else:
        selection.pack(values, message := np.empty(selection.shape, values.dtype))
    data = message.reshape(-1).view(np.uint8)
    return (Blob(data) if data.nbytes >= LARGE else data.tobytes(),)


@cache
def depot_of(worker: WorkerLoop) -> Depot:
    return Depot(worker)
