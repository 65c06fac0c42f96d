"""A worker's side of a batch; `executive.batches` explains them."""

from __future__ import annotations

import threading
from array import array
from time import time

from diel_ipy.engine.batch_trace import BatchTrace
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive import batches
from diel_ipy.executive import messages as m
from diel_ipy.serialise import Packed
from diel_ipy.workflow.plan import Plan


class Batch:
    def __init__(self, uplink: Uplink, trace: BatchTrace) -> None:
        self._uplink, self._trace, self._lock = uplink, trace, threading.RLock()
        self._order: m.Launch | None = None
        self._began = 0.0
        self._times = array("d")
        self._results: list[Packed] = []

    def begin(self, order: m.Launch) -> None:
        if order.ahead:
            self._began, self._times, self._results = time(), array("d"), []
            self._order, self._uplink.prelude = order, self._end

    def go_on(self, plan: Plan, finished: m.Finished) -> m.Launch | None:
        """Keep the report of a launch and return the next; or return None, for it to be sent."""
        with self._lock:
            order, now = self._order, time()
            # A result with buffers beside it is no copy, and the next launch could change them.
            if order is None or not finished.silent or len(finished.result or ()) != 1:
                return None
            assert finished.result is not None
            if len(self._results) == order.ahead or now > self._began + batches.SECONDS:
                return None
            self._times.extend((*finished.stamps, now))
            self._results.append(finished.result)
            key = batches.after(plan, finished.key, 1)
            self._trace.note(key)
            return m.Launch(key, *order[1:])

    def end_if_late(self) -> bool:
        """A chore of the side thread's, in case the present launch is not brief."""
        if self._order and time() > self._began + batches.SECONDS:
            self._end()
        return False

    def _end(self) -> None:
        with self._lock:  # which other threads' messages wait for
            order, self._order = self._order, None
            if order:
                self._uplink.send(m.Batched(order.key, self._times, self._results))
                self._uplink.prelude = None
