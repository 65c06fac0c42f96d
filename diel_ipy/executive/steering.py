"""Frames, pausing and dials, all built on one agreement about a coming step.

The executive proposes; each rank's side thread promises a count that the rank has not reached and
will not pass undecided; the executive decides on the greatest. No rank waits for another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, Block, Dials, LaunchKey
from diel_ipy.executive.holds import Holds
from diel_ipy.executive.ring import Ring

_STRAGGLERS = 10
"""Ticks that the other ranks get to show a field too, before frames are made without them."""
STEPS = "steps"
PAUSE, LIMIT = "a pause", "the speed limit"
"""The texts of the waits in which the user holds a rank."""


def field_counter(name: str) -> str:
    return f"show {name}"


def origins(blocks: Iterable[Block]) -> list[tuple[int, ...]]:
    """Return where each block begins: at its `at`, or else below the one before."""
    found, row = [], 0
    for block in blocks:
        found.append(block.at or (row, *[0] * (len(block.shape) - 1)))
        row = found[-1][0] + block.shape[0]
    return found


def extent(blocks: tuple[Block, ...]) -> tuple[int, ...]:
    """Return the shape of the field that `blocks` make up."""
    placed = zip(origins(blocks), blocks, strict=True)
    ends = ([a + n for a, n in zip(at, block.shape, strict=True)] for at, block in placed)
    return tuple(map(max, zip(*ends, strict=False)))


@dataclass
class _Agreement:
    ring: Ring
    counter: str
    action: tuple[Any, ...]
    still: bool
    """Whether the run was at rest when this was proposed."""
    limits: dict[Address, int | None] = field(default_factory=dict)
    decided: bool = False
    blocks: dict[Address, Block | None] = field(default_factory=dict)

    def takers(self) -> list[Address]:
        return [worker for worker, limit in self.limits.items() if limit is not None]


class Steering:
    """The agreements of one run. `rings` gives its live rings, and `out` takes instructions."""

    def __init__(self, rings: Callable[[], Iterable[Ring]], out: list[m.Instruction]) -> None:
        self._rings, self._out = rings, out
        self._agreements: dict[int, _Agreement] = {}
        self._tickets = count()
        self._ticks = 0
        self._complete_at: dict[tuple[LaunchKey, str], int] = {}
        """For each field that only some ranks of a ring have shown, the tick to give up at."""
        self._wanted: dict[str, int | None] = {}
        self._delivered: dict[str, tuple[LaunchKey, int, int | None, bool]] = {}
        self._current: set[str] = set()
        """The fields whose last frame is the one at which the run rests."""
        self._extents: dict[str, tuple[int, ...]] = {}
        self._queued: list[m.Steer] = []
        self._unanswered: m.Steer | None = None
        self._controls: set[str] = set()
        self._resizing: set[Ring] = set()
        self.holds = Holds()
        self.paused = False
        self.dials: Dials | None = None

    def agree(self, ring: Ring, counter: str, action: tuple[Any, ...], exact: bool = True) -> None:
        """Have all ranks of `ring` take `action` at the same count of `counter`."""
        if running := ring.running():
            ticket = next(self._tickets)
            self._agreements[ticket] = _Agreement(ring, counter, action, self._is_still())
            self._out += [(w, m.Propose(ring.key, counter, ticket, exact)) for w in running]

    def tick(self) -> None:
        self._ticks += 1
        self._steer_queued()
        self.ask_for_frames()

    def steer(self, request: m.Steer) -> None:
        """Each request waits its turn, until the step for the one before it has been decided."""
        if self._queued and self._queued[-1].action == request.action == "adjust":
            self._queued.pop()
        self._queued.append(request)
        self._unanswered = request
        self._current.clear()
        self._steer_queued()

    def holding(self, worker: Address, message: m.Holding) -> None:
        self.holds.holding(worker, message)
        self._current.clear()
        self.answer()

    def answer(self) -> None:
        """Tell the kernel if all that it asked for has now been done."""
        if (request := self._unanswered) is None or self._queued or self._is_agreeing():
            return
        if not self.paused or self.holds.at_rest(self._rings()):
            self._unanswered = None
            self._out.append((None, m.Paused(request.run, self.paused, request.serial)))
            self.ask_for_frames()

    def declared(self, message: m.Declared) -> None:
        if message.name not in self._controls:
            self._controls.add(message.name)
            self._out.append((None, message))

    def want(self, name: str, pixels: int | None) -> None:
        earlier = self._wanted.get(name, 0)
        self._wanted[name] = None if pixels is None or earlier is None else max(pixels, earlier)
        if pixels is None:
            self._current.discard(name)
        self.ask_for_frames()

    def ask_for_frames(self) -> None:
        busy = {agreement.counter for agreement in self._agreements.values()}
        for name, pixels in self._wanted.items():
            rings = [r for r in self._rings() if name in r.fields and not r.finished]
            rings = [ring for ring in rings if ring not in self._resizing]
            if rings and field_counter(name) not in busy and name not in self._current:
                ring = min(rings, key=lambda ring: ring.key)
                if self._ticks < self._complete_at.get((ring.key, name), 0):
                    continue
                action = ("frame", name, pixels, self._extents.get(name, ()))
                self.agree(ring, field_counter(name), action, exact=False)

    def offered(self, ring: Ring, message: m.Offered) -> None:
        """The first offers need no agreement: together they are the first frame."""
        if message.field not in ring.fields:
            self._out.append((None, message._replace(block=None)))
            self._complete_at[ring.key, message.field] = self._ticks + _STRAGGLERS
        blocks = ring.fields.setdefault(message.field, [])
        blocks += [message.block] if message.block else []
        if len(blocks) == len(ring.workers):
            first = tuple(sorted(blocks, key=lambda block: block.rank))
            self._out.append((None, m.Frame(ring.key, message.field, first, final=False)))
            self._extents[message.field] = extent(first)
            self._complete_at.pop((ring.key, message.field), None)
            blocks.clear()
            self.ask_for_frames()

    def promise(self, worker: Address, message: m.Promise) -> None:
        if agreement := self._agreements.get(message.ticket):
            agreement.limits[worker] = message.limit
            self._advance(message.ticket)

    def captured(self, worker: Address, message: m.Captured) -> None:
        if agreement := self._agreements.get(message.ticket):
            agreement.blocks[worker] = message.block
            self._advance(message.ticket)

    def is_agreeing(self, ring: Ring) -> bool:
        return any(one.ring is ring and one.counter == STEPS for one in self._agreements.values())

    def begin_resize(self, ring: Ring) -> int:
        """Agree on nothing with `ring` until `end_resize`. Return how many releases it has had."""
        self._resizing.add(ring)
        self.rank_finished(ring)
        for name, first_blocks in ring.fields.items():
            self._complete_at.pop((ring.key, name), None)
            first_blocks.clear()
        return self.holds.releases(ring)

    def end_resize(self, ring: Ring) -> None:
        self._resizing.remove(ring)
        self._steer_queued()

    def forget(self, ring: Ring) -> None:
        """Drop a ring whose ranks will never answer."""
        self._agreements = {t: one for t, one in self._agreements.items() if one.ring is not ring}
        self._resizing.discard(ring)
        self.holds.forget(ring)

    def rank_finished(self, ring: Ring) -> None:
        for ticket in [t for t, agreement in self._agreements.items() if agreement.ring is ring]:
            agreement = self._agreements[ticket]
            if agreement.action[0] == "frame":
                del self._agreements[ticket]
                self._decide(ticket, agreement, None)
            else:
                self._advance(ticket)

    def ring_ended(self, ring: Ring) -> None:
        """Pass on the blocks last offered, unless a stop caught the ranks at different steps."""
        self.holds.forget(ring)
        if ring in self._resizing:
            self.end_resize(ring)
        for name in ring.fields:
            self._complete_at.pop((ring.key, name), None)
            blocks = ring.last_blocks(name)
            if blocks and (not ring.failed or len({block.offer for block in blocks}) == 1):
                self._out.append((None, m.Frame(ring.key, name, blocks, final=True)))

    def _steer_queued(self) -> None:
        while self._queued and not self._is_agreeing():
            _, action, _, dials = self._queued.pop(0)
            self.holds.stirred()
            for ring in self._rings():
                if action == "adjust":
                    self.agree(ring, STEPS, ("adjust", dials))
                elif self.paused and action != "pause":
                    self.holds.released(ring)
                    release = m.Release(ring.key, one_step=action == "step")
                    self._out += [(worker, release) for worker in ring.running()]
                elif not self.paused and action != "resume":
                    self.agree(ring, STEPS, ("pause",))
            if action == "adjust":
                self.dials = dials
            else:
                self.paused = action != "resume"
        self.answer()

    def _is_agreeing(self) -> bool:
        return bool(self._resizing) or any(a.counter == STEPS for a in self._agreements.values())

    def _is_still(self) -> bool:
        return self.paused and self._unanswered is None

    def _advance(self, ticket: int) -> None:
        agreement = self._agreements[ticket]
        if not agreement.decided and all(w in agreement.limits for w in agreement.ring.running()):
            agreement.decided = True
            limits = [limit for limit in agreement.limits.values() if limit is not None]
            self._decide(ticket, agreement, max(limits, default=None))
        takers = agreement.takers() if agreement.action[0] == "frame" else []
        if agreement.decided and len(agreement.blocks) >= len(takers):
            del self._agreements[ticket]
            if takers:
                self._deliver(agreement)
            self._steer_queued()

    def _decide(self, ticket: int, agreement: _Agreement, at: int | None) -> None:
        decision = m.Decide(agreement.ring.key, agreement.counter, ticket, at, agreement.action)
        self._out += [(worker, decision) for worker in agreement.ring.running()]

    def _deliver(self, agreement: _Agreement) -> None:
        """Pass on a frame if it is whole and new. If not, it is still wanted at the next tick."""
        _, name, pixels, _ = agreement.action
        blocks = [block for block in agreement.blocks.values() if block]
        if len(blocks) < len(agreement.blocks) or len({block.offer for block in blocks}) > 1:
            return
        exact = not any(block.limits for block in blocks)
        identity = (agreement.ring.key, blocks[0].offer, pixels, exact)
        if agreement.still and self._is_still() and self._wanted.get(name) == pixels:
            self._current.add(name)
        if pixels is None or identity != self._delivered.get(name):
            self._delivered[name] = identity
            blocks.sort(key=lambda block: block.rank)
            self._out.append((None, m.Frame(agreement.ring.key, name, tuple(blocks), final=False)))
            if self._wanted.get(name) == pixels:
                del self._wanted[name]
