"""A rank's side of agreeing on a coming step; `executive.steering` has the other.

The main thread counts, and looks up only when a count is `due`. The side thread promises and notes
decisions, holding `lock`.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from time import monotonic

from diel_ipy.executive.facts import Wait
from diel_ipy.executive.messages import Decide, Propose
from diel_ipy.executive.steering import STEPS
from diel_ipy.transport.ledger import Ledger

NEVER = sys.maxsize
_LEAD = 0.004
"""Seconds ahead that a promise aims, so that the decision is usually back in time."""
_PATIENCE = 0.02

Act = Callable[[Decide, bool], None]
"""Takes a decided action. The flag says that the rank is already past the agreed count."""


class Counter:
    __slots__ = ("act", "count", "decisions", "due", "promises", "seen")

    def __init__(self, act: Act) -> None:
        self.act, self.count, self.due = act, 0, NEVER
        self.promises: dict[int, tuple[int, bool]] = {}
        self.decisions: list[Decide] = []
        self.seen = (0, monotonic())


class Counters:
    def __init__(self, ledger: Ledger, lock: threading.Lock, paused: bool) -> None:
        self._ledger, self._lock = ledger, lock
        self._paused, self._permits = paused, 0
        self.steps = Counter(self._pause)
        self.by_name = {STEPS: self.steps}
        self._reschedule(self.steps)

    def attend(self, counter: Counter) -> None:
        """Do what is due at this count. Call it when `counter.count >= counter.due`."""
        give_up = monotonic() + _PATIENCE

        def decided() -> bool:
            with self._lock:
                return not any(
                    limit <= counter.count and (exact or monotonic() < give_up)
                    for limit, exact in counter.promises.values()
                )

        self._ledger.until(decided, lambda: Wait("the other ranks' word", certain=False))
        for decision in self._take(counter, counter.count):
            counter.act(decision, decision.at != counter.count)
        if counter is self.steps and self._paused:
            self._ledger.until(self._may_step, lambda: Wait("a pause", certain=False))

    # The side thread calls the next four, with the lock held.

    def hurry(self) -> None:
        """Make the main thread wait at its next count, so that long C calls do not starve us."""
        for counter in list(self.by_name.values()):
            counter.due = 0

    def promise(self, proposal: Propose) -> int | None:
        if (counter := self.by_name.get(proposal.counter)) is None:
            return None
        counter.due = 0  # first, so that the main thread cannot slip past what is read next
        (before, then), counter.seen = counter.seen, (counter.count, monotonic())
        count, now = counter.seen
        lead = 0 if proposal.exact else int((count - before) * _LEAD / max(now - then, _LEAD))
        counter.promises[proposal.ticket] = (count + 1 + lead, proposal.exact)
        return count + 1 + lead

    def decide(self, decision: Decide) -> None:
        if (counter := self.by_name.get(decision.counter)) is None:
            return
        promised = counter.promises.pop(decision.ticket, None)
        counter.decisions = [d for d in counter.decisions if d.ticket != decision.ticket]
        if promised and decision.at is not None:
            counter.decisions.append(decision)
            counter.due = min(counter.due, decision.at)

    def release(self, one_step: bool) -> None:
        self._permits = self._permits + 1 if one_step else 0
        if not one_step:
            self._paused = False
            self.steps.decisions = [d for d in self.steps.decisions if d.action != ("pause",)]

    def _pause(self, decision: Decide, missed: bool) -> None:
        """`_take` has done it, under the lock, so that a resume cannot come in between."""

    def _take(self, counter: Counter, up_to: int) -> list[Decide]:
        with self._lock:
            due = [d for d in counter.decisions if d.at is not None and d.at <= up_to]
            counter.decisions = [d for d in counter.decisions if d not in due]
            self._paused |= any(decision.action == ("pause",) for decision in due)
            for ticket, (limit, exact) in counter.promises.items():
                if limit <= counter.count and not exact:
                    counter.promises[ticket] = (NEVER, exact)
            self._reschedule(counter)
        return due

    def _reschedule(self, counter: Counter) -> None:
        counts = [limit for limit, _ in counter.promises.values()]
        counts += [decision.at for decision in counter.decisions if decision.at is not None]
        counter.due = 0 if counter is self.steps and self._paused else min(counts, default=NEVER)

    def _may_step(self) -> bool:
        for counter in list(self.by_name.values()):
            if counter is not self.steps and counter.decisions:
                for decision in self._take(counter, NEVER):  # no later count is coming
                    counter.act(decision, False)
        with self._lock:
            permitted = self._permits > 0
            self._permits -= permitted
            return permitted or not self._paused
