"""Pausing, stepping and dials: each request reaches all ranks of a ring at the same step."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from diel_ipy.executive import messages as m
from diel_ipy.executive.agreements import STEPS, Agreements
from diel_ipy.executive.facts import Address, Dials
from diel_ipy.executive.frames import Frames
from diel_ipy.executive.holds import Holds
from diel_ipy.executive.ring import Ring

PAUSE, LIMIT = "a pause", "the speed limit"
"""The texts of the waits in which the user holds a rank."""


class Steering:
    """The agreements of one run. `rings` gives its live rings, and `out` takes instructions."""

    def __init__(self, rings: Callable[[], Iterable[Ring]], out: list[m.Instruction]) -> None:
        self._rings, self._out = rings, out
        self._agreements = Agreements(out)
        self._queued: list[m.Steer] = []
        self._unanswered: m.Steer | None = None
        self._controls: set[str] = set()
        self._resizing: set[Ring] = set()
        self._now = 0.0
        self.frames = Frames(self._agreements, self._settled_rings, self._is_still, out)
        self.holds = Holds()
        self.paused = False
        self.dials: Dials | None = None

    def tick(self, now: float) -> None:
        self._now = now
        self._steer_queued()
        self.frames.ask(now)

    def steer(self, request: m.Steer) -> None:
        """Each request waits its turn, until the step for the one before it has been decided."""
        if self._queued and self._queued[-1].action == request.action == "adjust":
            self._queued.pop()
        self._queued.append(request)
        self._unanswered = request
        self.frames.stirred()
        self._steer_queued()

    def holding(self, worker: Address, message: m.Holding) -> None:
        self.holds.holding(worker, message)
        self.frames.stirred()
        self._answer()

    def declared(self, message: m.Declared) -> None:
        if message.name not in self._controls:
            self._controls.add(message.name)
            self._out.append((None, message))

    def promise(self, worker: Address, message: m.Promise) -> None:
        if agreement := self._agreements.promise(worker, message):
            self.frames.decided(agreement)
            self._steer_queued()

    def ask_to_adapt(self, ring: Ring) -> None:
        self._agreements.propose(ring, STEPS, ("adapt",))

    def is_agreeing(self, ring: Ring) -> bool:
        return any(one.ring is ring and one.counter == STEPS for one in self._agreements)

    def begin_resize(self, ring: Ring) -> int:
        """Agree on nothing with `ring` until `end_resize`. Return how many releases it has had."""
        self._resizing.add(ring)
        self.frames.restart(ring)
        return self.holds.releases(ring)

    def end_resize(self, ring: Ring) -> None:
        self._resizing.remove(ring)
        self._steer_queued()

    def rank_finished(self, ring: Ring) -> None:
        self.frames.give_up(ring)
        for agreement in self._agreements:
            if agreement.ring is ring and self._agreements.decide_if_complete(agreement):
                self._steer_queued()

    def ring_ended(self, ring: Ring) -> None:
        self.holds.forget(ring)
        self._resizing.discard(ring)
        self.frames.ring_ended(ring)

    def forget(self, ring: Ring) -> None:
        """Drop a ring whose ranks will never answer."""
        self.frames.restart(ring)
        self._agreements.forget(ring)
        self._resizing.discard(ring)
        self.holds.forget(ring)

    def replace(self, old: Ring, new: Ring) -> None:
        """A batch has gone on to a `new` ring, which has not heard what was said to the `old`."""
        self.forget(old)
        if self.paused:
            self._agreements.propose(new, STEPS, ("pause",))
        if self.dials:
            self._agreements.propose(new, STEPS, ("adjust", self.dials))

    def _settled_rings(self) -> Iterable[Ring]:
        return (ring for ring in self._rings() if ring not in self._resizing)

    def _steer_queued(self) -> None:
        while self._queued and not self._is_busy():
            _, action, _, dials = self._queued.pop(0)
            self.holds.stirred()
            for ring in self._rings():
                if action == "adjust":
                    self._agreements.propose(ring, STEPS, ("adjust", dials))
                elif self.paused and action != "pause":
                    self.holds.released(ring)
                    release = m.Release(ring.key, one_step=action == "step")
                    self._out += [(worker, release) for worker in ring.running()]
                elif not self.paused and action != "resume":
                    self._agreements.propose(ring, STEPS, ("pause",))
            if action == "adjust":
                self.dials = dials
            else:
                self.paused = action != "resume"
        self._answer()

    def _answer(self) -> None:
        """Tell the kernel if all that it asked for has now been done."""
        if (request := self._unanswered) is None or self._queued or self._is_busy():
            return
        if not self.paused or self.holds.at_rest(self._rings()):
            self._unanswered = None
            self._out.append((None, m.Paused(request.run, self.paused, request.serial)))
            self.frames.ask(self._now)

    def _is_busy(self) -> bool:
        return bool(self._resizing) or any(one.counter == STEPS for one in self._agreements)

    def _is_still(self) -> bool:
        return self.paused and self._unanswered is None
