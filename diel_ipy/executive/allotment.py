"""The resource manager's choice: how many of a site's workers each elastic ring should have.

Waiting groups come first, and take from the rings that lose least. Idle workers go where they add
most speed-up, if the move pays. A ring gives workers to another only for a clear gain.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.executive.scheduler import Demand
from diel_ipy.executive.speedups import Model
from diel_ipy.workflow.elasticity import SHAPES, Elasticity

WORTHWHILE = 1.03
"""A ring grows only to be at least this much faster."""
CLEAR_GAIN = 1.2
"""Workers are taken from a ring, with no group waiting, only for this much more in all."""
DISLIKED = 0.85
"""What a size that is not of the preferred kind counts for."""
HORIZON = 60.0
"""Seconds that a loop with no stated end is taken to go on for."""
_CHOICES = 64


class Claim(NamedTuple):
    """One elastic ring, as it stands."""

    elasticity: Elasticity
    model: Model
    size: int
    floor: int
    """The workers that its member holds in any case."""
    ceiling: int
    """The most that the hosts' memory, and its limit of ranks on each, would let it have."""
    pinned: int | None = None
    """A size that the user has asked for."""
    calm: bool = False
    """Whether it has moved too lately to move again, unless it must."""
    remaining: float | None = None
    """The seconds that its loop will yet take at this size."""
    cost: float = 0.0
    """The seconds that a resize takes."""
    reserve: int = 0
    """The idle workers that its `ceiling` leaves for groups that it may wait for."""

    def held(self, size: int) -> int:
        return max(size, self.floor)

    def worth(self, size: int) -> float:
        prefer = self.elasticity.prefer
        return self.model.speedup(size) * (1 if not prefer or SHAPES[prefer](size) else DISLIKED)

    def saving(self, size: int) -> float:
        ratio = self.model.speedup(self.size) / self.model.speedup(size)
        return (HORIZON if self.remaining is None else self.remaining) * (1 - ratio)

    def choices(self, low: int, high: int) -> list[int]:
        sizes = list(filter(self.elasticity.allows, range(low, high + 1)))
        stride = len(sizes) // _CHOICES + 1
        return sizes[::-stride][::-1]


class Verdict(NamedTuple):
    claim: Claim
    size: int
    reason: str
    free: int

    @property
    def numbers(self) -> dict[str, float]:
        claim, speedup = self.claim, self.claim.model.speedup
        return {
            "size": claim.size,
            "new_size": self.size,
            "free": self.free,
            "speedup": speedup(claim.size),
            "new_speedup": speedup(self.size),
            "saving": claim.saving(self.size),
            "cost": claim.cost,
        }

    def text(self, first: bool = False) -> str:
        """The `first` size is chosen before the ring starts."""
        (name, speedup), before = self.claim.model, self.claim.size
        if self.size == before:
            return f"it stays at {counted(before, 'rank')}, as {self.reason}"
        ranks = counted(self.size, "rank")
        move = f"it starts on {ranks}, not {before}" if first else f"from {before} to {ranks}"
        return (
            f"{move}, as {self.reason}; by {name},"
            f" the speed-up goes from {speedup(before):.2f} to {speedup(self.size):.2f}"
        )


def allot(claims: Sequence[Claim], free: int, demand: Demand | None) -> list[Verdict]:
    """Return a size for each claim. Those that grow may need what the others give up."""
    sizes, reasons = [claim.size for claim in claims], [""] * len(claims)
    spare = free
    for n, claim in enumerate(claims):
        if claim.pinned is not None:
            sizes[n], reasons[n] = claim.pinned, "it was asked for"
        elif not claim.elasticity.allows(claim.size):
            smaller = claim.choices(1, claim.size)[-1:] or [claim.elasticity.smallest]
            sizes[n], reasons[n] = smaller[0], "its constraints have changed"
        spare -= claim.held(sizes[n]) - claim.held(claim.size)
    loose = [n for n in range(len(claims)) if not reasons[n]]
    if spare < 0 or demand:
        least, total = (demand.least, demand.total) if demand and spare >= 0 else (0, 0)
        why = f"{demand.who} waits for workers" if demand and least else "another must grow"
        given = _shrunk(claims, sizes, loose, total - spare)
        if spare + sum(claims[n].held(sizes[n]) - claims[n].held(given[n]) for n in loose) >= least:
            reasons = [why if a != b else r for a, b, r in zip(sizes, given, reasons, strict=True)]
            sizes = given
    else:
        _share_idle(claims, sizes, reasons, [n for n in loose if not claims[n].calm], spare)
    return [Verdict(*each, free) for each in zip(claims, sizes, reasons, strict=True)]


def _share_idle(
    claims: Sequence[Claim], sizes: list[int], reasons: list[str], loose: list[int], spare: int
) -> None:
    def total(chosen: list[int]) -> float:
        return sum(claims[n].worth(chosen[n]) for n in loose)

    hoped = _grown(claims, sizes, loose, spare, thrifty=False)
    best = _grown(claims, sizes, loose, spare, thrifty=True)
    bare = [claims[n].elasticity.smallest if n in loose else size for n, size in enumerate(sizes)]
    freed = sum(claims[n].held(sizes[n]) - claims[n].held(bare[n]) for n in loose)
    anew = _grown(claims, bare, loose, spare + freed, thrifty=True)
    pays = sum(claims[n].saving(anew[n]) - claims[n].cost for n in loose if anew[n] != sizes[n]) > 0
    if pays and total(anew) > CLEAR_GAIN * total(best):
        best = anew
    for n in loose:
        claim = claims[n]
        if best[n] > claim.size:
            reasons[n] = "the idle workers gain most here"
        elif best[n] < claim.size:
            slower = claim.worth(best[n]) > claim.worth(claim.size)
            reasons[n] = "it is faster on fewer" if slower else "its workers gain more elsewhere"
        elif hoped[n] > claim.size:
            reasons[n] = (
                f"growing to {hoped[n]} would save {claim.saving(hoped[n]):.2g} s"
                f" and cost {claim.cost:.2g} s"
            )
        elif spare and claim.size < claim.elasticity.largest and best == sizes:
            at_spot = claim.size >= (claim.elasticity.sweet_spot or math.inf)
            reasons[n] = "it is at its sweet spot" if at_spot else "no size within reach is faster"
            if claim.reserve and claim.size == claim.ceiling and not at_spot:
                reasons[n] = "it may wait for other modules, which may yet need the idle workers"
    sizes[:] = best


def _grown(
    claims: Sequence[Claim], sizes: list[int], loose: list[int], spare: int, thrifty: bool
) -> list[int]:
    """Hand out `spare` workers, the best gain for each first. If `thrifty`, only where it pays."""
    sizes = list(sizes)
    while True:
        moves = []
        for n in loose:
            claim, now = claims[n], sizes[n]
            most = min(claim.held(now) + spare, claim.ceiling, claim.elasticity.most)
            for size in claim.choices(now + 1, min(most, claim.elasticity.sweet_spot or most)):
                if claim.worth(size) < WORTHWHILE * claim.worth(now):
                    continue
                if not thrifty or size <= claim.size or claim.saving(size) > claim.cost:
                    workers = claim.held(size) - claim.held(now)
                    gain = (claim.worth(size) - claim.worth(now)) / (workers or 1e-9)
                    moves.append((round(gain, 9), -now, -n, size, workers))
        if not moves:
            return sizes
        _, _, minus_n, sizes[-minus_n], workers = max(moves)
        spare -= workers


def _shrunk(claims: Sequence[Claim], sizes: list[int], loose: list[int], lack: int) -> list[int]:
    """Free `lack` workers, or as many as can be, the least loss for each first."""
    sizes = list(sizes)
    while lack > 0:
        moves = []
        for n in loose:
            claim, now = claims[n], sizes[n]
            for size in claim.choices(1, now - 1):
                if workers := claim.held(now) - claim.held(size):
                    loss = (claim.worth(now) - claim.worth(size)) / min(workers, lack)
                    moves.append((round(loss, 9), workers, -now, n, size))
        if not moves:
            break
        _, workers, _, n, sizes[n] = min(moves)
        lack -= workers
    return sizes
