"""Frames: the blocks that all ranks of a ring show at one count.

A live view has a standing order. Once the pace of a field is known, one agreement then serves a
series of frames, which the ranks send by themselves, every so many counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from diel_ipy.executive import messages as m
from diel_ipy.executive.agreements import Agreement, Agreements, field_counter
from diel_ipy.executive.facts import Block, LaunchKey
from diel_ipy.executive.ring import Ring

_STRAGGLERS = 0.5
"""Seconds that the other ranks get to show a field too, before frames are made without them."""
_SERIES = 0.5
"""Seconds that a series is meant to last. The next is paced anew."""


class Shot(NamedTuple):
    """The action of a frame's agreement: `frames` of them, `every` so many counts."""

    pixels: int | None
    extent: tuple[int, ...]
    every: int = 0
    frames: int = 1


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
class _Shooting:
    agreement: Agreement
    shot: Shot
    standing: bool
    still: bool
    """Whether the run was at rest when this was proposed."""
    left: int
    heard_at: float
    blocks: dict[int, list[Block | None]] = field(default_factory=lambda: defaultdict(list))


@dataclass
class _Field:
    wanted: m.WantFrame | None = None
    standing: m.WantFrame | None = None
    shooting: _Shooting | None = None
    extent: tuple[int, ...] = ()
    delivered: tuple[LaunchKey, int, int | None, bool] | None = None
    current: bool = False
    """Whether its last frame is the one at which the run rests."""
    mark: tuple[LaunchKey, int, float] | None = None
    """A count that it had, and when."""
    rate: float = 0.0
    """Its counts a second, if they are known."""


class Frames:
    """`rings` gives those that can be asked, and `is_still` whether the run is at rest."""

    def __init__(
        self,
        agreements: Agreements,
        rings: Callable[[], Iterable[Ring]],
        is_still: Callable[[], bool],
        out: list[m.Instruction],
    ) -> None:
        self._agreements, self._rings, self._is_still, self._out = agreements, rings, is_still, out
        self._fields: dict[str, _Field] = defaultdict(_Field)
        self._complete_at: dict[tuple[LaunchKey, str], float] = {}
        """For each field that only some ranks of a ring have shown, when to give up on the rest."""

    def want(self, order: m.WantFrame, now: float) -> None:
        shown = self._fields[order.field]
        if order.interval:
            shown.standing = order
        else:
            orders = [order, *filter(None, [shown.wanted])]
            shown.wanted = max(orders, key=lambda one: (one.pixels is None, one.pixels))
            had = shown.delivered[2] if shown.delivered else None
            shown.current &= order.pixels is not None and order.pixels <= (had or order.pixels)
            self._end_series(shown)
        self.ask(now)

    def stirred(self) -> None:
        """The run has been steered, so what was known of its frames and its pace is old."""
        for shown in self._fields.values():
            shown.current, shown.mark, shown.rate = False, None, 0.0
            self._end_series(shown)

    def ask(self, now: float) -> None:
        for name, shown in self._fields.items():
            shooting, standing = shown.shooting, shown.standing
            patience = 4 * standing.interval if standing else _SERIES
            if shooting and shooting.shot.every > 1 and now > shooting.heard_at + patience:
                shown.mark, shown.rate = None, 0.0  # it has slowed down
                self._end_series(shown)
            if (shown.wanted or standing) and not shown.shooting and not shown.current:
                rings = [r for r in self._rings() if name in r.fields and not r.finished]
                ring = min(rings, key=lambda ring: ring.key, default=None)
                if ring and now >= self._complete_at.get((ring.key, name), now):
                    self._propose(name, ring, now)

    def offered(self, ring: Ring, message: m.Offered, now: float) -> None:
        """The first offers need no agreement: together they are the first frame."""
        if message.field not in ring.fields:
            self._out.append((None, message._replace(block=None)))
            self._complete_at[ring.key, message.field] = now + _STRAGGLERS
        blocks = ring.fields.setdefault(message.field, [])
        blocks += [message.block] if message.block else []
        if len(blocks) == len(ring.workers):
            first = tuple(sorted(blocks, key=lambda block: block.rank))
            self._out.append((None, m.Frame(ring.key, message.field, first, final=False)))
            self._fields[message.field].extent = extent(first)
            self._complete_at.pop((ring.key, message.field), None)
            blocks.clear()
            self.ask(now)

    def decided(self, agreement: Agreement) -> None:
        for shown in self._fields.values():
            if shown.shooting and shown.shooting.agreement is agreement and not agreement.takers():
                shown.shooting = None

    def captured(self, message: m.Captured, now: float) -> None:
        shown = self._fields[message.field]
        if (shooting := shown.shooting) is None or shooting.agreement.ticket != message.ticket:
            return
        (blocks := shooting.blocks[message.frame]).append(message.block)
        if len(blocks) == shooting.agreement.takers():
            del shooting.blocks[message.frame]
            shooting.left, shooting.heard_at = shooting.left - 1, now
            shown.shooting = shooting if shooting.left else None
            self._deliver(message.field, shooting, blocks, now)
            if shooting.shot.every and not shooting.left:
                self.ask(now)

    def give_up(self, ring: Ring) -> None:
        """Drop the frames that are being made of `ring`, as it loses a rank or changes size."""
        for shown in self._fields.values():
            if shown.shooting and shown.shooting.agreement.ring is ring:
                self._agreements.revoke(shown.shooting.agreement)
                shown.shooting, shown.mark, shown.rate = None, None, 0.0

    def restart(self, ring: Ring) -> None:
        self.give_up(ring)
        for name, first_blocks in ring.fields.items():
            self._complete_at.pop((ring.key, name), None)
            first_blocks.clear()

    def ring_ended(self, ring: Ring) -> None:
        """Pass on the blocks last offered, unless a stop caught the ranks at different steps."""
        for name in ring.fields:
            self._complete_at.pop((ring.key, name), None)
            blocks = ring.last_blocks(name)
            if blocks and (not ring.failed or len({block.offer for block in blocks}) == 1):
                self._out.append((None, m.Frame(ring.key, name, blocks, final=True)))

    def _end_series(self, shown: _Field) -> None:
        if shown.shooting and shown.shooting.shot.every:
            self._agreements.revoke(shown.shooting.agreement)
            shown.shooting = None

    def _propose(self, name: str, ring: Ring, now: float) -> None:
        shown, order = self._fields[name], self._fields[name].wanted or self._fields[name].standing
        assert order is not None
        shot = Shot(order.pixels, shown.extent)
        if order.interval and shown.rate and not self._is_still():
            frames = min(order.frames, int(_SERIES / order.interval) + 1)
            shot = shot._replace(every=max(int(shown.rate * order.interval), 1), frames=frames)
        agreement = self._agreements.propose(ring, field_counter(name), shot)
        standing, still = bool(order.interval), self._is_still()
        shown.shooting = _Shooting(agreement, shot, standing, still, shot.frames, now)

    def _deliver(self, name: str, shooting: _Shooting, got: list[Block | None], now: float) -> None:
        """Pass on a frame if it is whole and new. If not, it is still wanted at the next tick."""
        shown, key, pixels = self._fields[name], shooting.agreement.ring.key, shooting.shot.pixels
        blocks = sorted(filter(None, got), key=lambda block: block.rank)
        if len(blocks) < len(got) or len({block.offer for block in blocks}) > 1:
            return
        offer, exact = blocks[0].offer, not any(block.limits for block in blocks)
        if not shooting.left:
            if (mark := shown.mark) and mark[0] == key and now > mark[2]:
                shown.rate = (offer - mark[1]) / (now - mark[2])
            shown.mark = key, offer, now
        meant = shown.wanted is None or shown.wanted.pixels == pixels
        shown.current |= shooting.still and self._is_still() and meant
        if pixels is None or (key, offer, pixels, exact) != shown.delivered:
            shown.delivered = key, offer, pixels, exact
            self._out.append((None, m.Frame(key, name, tuple(blocks), final=False)))
            shown.wanted = None if meant else shown.wanted
            if shooting.standing and (order := shown.standing):
                shown.standing = (
                    order._replace(frames=order.frames - 1) if order.frames > 1 else None
                )
