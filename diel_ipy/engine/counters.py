"""A rank's side of agreeing on a coming step; `executive.agreements` has the other.

The main thread counts, and looks up only when a count is `due`. The side thread promises and notes
decisions, holding `lock`.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from diel_ipy.executive.agreements import STEPS
from diel_ipy.executive.facts import Activity, Dials, Progress, Wait
from diel_ipy.executive.frames import Shot
from diel_ipy.executive.messages import Decide, Holding, Launch, Message, Propose
from diel_ipy.executive.steering import LIMIT, PAUSE
from diel_ipy.transport.ledger import Ledger

NEVER = sys.maxsize
_LEAD = 0.004
"""Seconds ahead that a promise aims, so that the decision is usually back in time."""
_PATIENCE = 0.02
_UNTOUCHED = Dials()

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
    """`me` is the rank's module and number, and `send` reaches the executive."""

    def __init__(
        self,
        ledger: Ledger,
        lock: threading.Lock,
        order: Launch,
        me: tuple[str, int],
        send: Callable[[Message], None],
    ) -> None:
        self._ledger, self._lock, self._send = ledger, lock, send
        self._key, self._me = order.key, me
        self.paused, self.dials = order.paused, order.dials or _UNTOUCHED
        self.loops = 0
        """How many loops over `diel.steps()` the rank is in."""
        self.to_adapt = False
        """Whether the ranks have agreed to check for a resize, and have not yet."""
        self.progress: Callable[[], Progress] | None = None
        self._permits = self._releases = 0
        self._announced = -1
        self._holding = False
        self._held = (0.0, 0.0)
        """The seconds for which the rank was held, and since when it is held now."""
        self._stepped_at = 0.0
        self.steps = Counter(self._steer)
        self.by_name = {STEPS: self.steps}
        if self.paused or order.dials:
            self._reschedule(self.steps)

    @property
    def begun(self) -> int:
        """How many steps have begun. One before which the rank is held is counted, but has not."""
        return self.steps.count - bool(self._held[1])

    @property
    def held(self) -> float:
        return self._held[0]

    def handover(self, releases: int) -> tuple[Any, ...]:
        """Return what a rank that joins must know, once all of the executive's words are in."""

        def state() -> tuple[Any, ...]:
            with self._lock:
                if self.steps.promises or self._releases < releases:
                    return ()
                steps = self.steps.count, list(self.steps.decisions)
                return (*steps, self.paused, self.dials, self._permits, self._releases)

        return self._ledger.until(state, lambda: Wait("the other ranks' word", certain=False))

    def take_over(self, state: tuple[Any, ...]) -> None:
        with self._lock:
            self.steps.count, self.steps.decisions, self.paused, self.dials = state[:4]
            self._permits, self._releases = state[4:]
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
        if counter is self.steps:
            if self.paused:
                self._hold(self._may_step, PAUSE)
            elif (turn := self._stepped_at + self.dials.pace) > monotonic():
                self._hold(lambda: monotonic() >= turn, LIMIT)
            self._stepped_at = monotonic()
            self._dawdle()

    def activity(self) -> Activity:
        """Sum up the launch so far, less the time that the user held it. Any thread may ask."""
        (held, since), whole = self._held, self._ledger.activity()
        if self.progress:
            whole = whole._replace(progress=self.progress())
        if not (held := held + (monotonic() - since if since else 0.0)):
            return whole
        spans = tuple(span for span in whole.spans if span[2] not in (PAUSE, LIMIT))
        waited = max(whole.waited - held, 0.0)
        return whole._replace(seconds=whole.seconds - held, waited=waited, spans=spans)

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
        # The step before which a rank holds has not begun, so it can still be changed.
        limit = count if counter is self.steps and self._holding else count + 1 + lead
        counter.promises[proposal.ticket] = (limit, proposal.exact)
        return limit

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
        self._releases += 1
        self._holding = False
        if not one_step:
            self.paused = False
            self.steps.decisions = [d for d in self.steps.decisions if d.action != ("pause",)]

    def _steer(self, decision: Decide, missed: bool) -> None:
        """`_take` has done it, under the lock, so that a resume cannot come in between."""

    def _hold(self, over: Callable[[], bool], why: str) -> None:
        self._held = held, start = self._held[0], monotonic()
        try:
            self._ledger.until(over, lambda: Wait(why, certain=False))
        finally:
            self._held = held + monotonic() - start, 0.0

    def _dawdle(self) -> None:
        """A slowed rank seems to compute, so that the others are seen to wait for it."""
        if (slowed := self.dials.slowed) and slowed[:2] == self._me:
            end = monotonic() + slowed[2]
            while (left := end - monotonic()) > 0:
                self._ledger.check()
                sleep(min(left, 0.02))

    def _take(self, counter: Counter, up_to: int) -> list[Decide]:
        with self._lock:
            due = [d for d in counter.decisions if d.at is not None and d.at <= up_to]
            counter.decisions = [d for d in counter.decisions if d not in due]
            counter.decisions += filter(None, map(_next_frame, due))
            for decision in due:
                self.paused |= decision.action == ("pause",)
                self.to_adapt |= decision.action == ("adapt",)
                if decision.action[0] == "adjust":
                    self.dials = decision.action[1]
            for ticket, (limit, exact) in counter.promises.items():
                if limit <= counter.count and not exact:
                    counter.promises[ticket] = (NEVER, exact)
            self._reschedule(counter)
        return due

    def _reschedule(self, counter: Counter) -> None:
        counts = [limit for limit, _ in counter.promises.values()]
        counts += [decision.at for decision in counter.decisions if decision.at is not None]
        always = counter is self.steps and (self.paused or self.dials.pace or self.dials.slowed)
        counter.due = 0 if always else min(counts, default=NEVER)

    def _may_step(self) -> bool:
        for counter in list(self.by_name.values()):
            if counter is not self.steps and counter.decisions:
                for decision in self._take(counter, NEVER):  # no later count is coming
                    counter.act(decision, False)
        with self._lock:
            permitted = self._permits > 0
            self._permits -= permitted
            go = permitted or not self.paused
            self._holding, releases = not go, self._releases
        if go:
            self._take(self.steps, self.steps.count)
        elif releases != self._announced:
            self._announced = releases
            self._send(Holding(self._key, releases))
        return go


def _next_frame(decision: Decide) -> Decide | None:
    """Return the next frame of a series."""
    shot = decision.action
    if not isinstance(shot, Shot) or shot.frames == 1 or decision.at is None:
        return None
    return decision._replace(
        at=decision.at + shot.every, action=shot._replace(frames=shot.frames - 1)
    )
