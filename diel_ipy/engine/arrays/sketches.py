"""What the views are told of distributed arrays."""

from __future__ import annotations

import math
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from diel_ipy.engine.seat import Seat
from diel_ipy.executive.messages import ArrayMoved, Ownership
from diel_ipy.layouts.distribution import Distribution
from diel_ipy.layouts.help import relate
from diel_ipy.layouts.indices import Array, Box, Index, common, compact, listed, shape_of

_SAMPLES, _RUN = 96, 16
_MOST_RANKS = 32
_MOST_KINDS = 16
_INTERVAL = 0.5


class Dealt(NamedTuple):
    """Where the elements of a shown part lie, if they are not one block."""

    shape: tuple[int, ...]
    box: Box

    def thinned(self, local: Array, strides: list[int]) -> tuple[Array, tuple[Array, ...]]:
        """Return those on every `strides`-th index of the whole, and their places among those."""
        axes = zip(self.box, self.shape, strides, strict=True)
        pairs = [common(index, range(0, length, stride)) for index, length, stride in axes]
        ours, places = (tuple(map(listed, side)) for side in zip(*pairs, strict=True))
        return local[np.ix_(*ours)], places


class Sketcher:
    """Rank 0 of the side that receives describes each new plan, at a limited rate."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._last: dict[Any, float] = {}

    def offer(
        self, sender: str, source: Distribution, target: Distribution, dtype: np.dtype[Any]
    ) -> None:
        seat, key = self._seat, self._seat.key
        # Of many iterations, the 1st, 2nd, 3rd, 5th, 9th and so on.
        if seat.rank or key.member or key.iteration & (key.iteration - 1):
            return
        kind = (sender, source.family, target.family, source.shape, source.size, target.size)
        if kind not in self._last and len(self._last) >= _MOST_KINDS:
            kind = ()  # type: ignore[assignment]
        if monotonic() - self._last.get(kind, -math.inf) < _INTERVAL or not all(source.shape):
            return
        ours, theirs = (
            [d.box(r) for r in range(min(d.size, _MOST_RANKS))] for d in (source, target)
        )
        axes = _telling_axes(source.shape, ours + theirs)
        samples = [
            _samples(n, [box[a] for box in ours + theirs]) if a in axes else range(1)
            for a, n in enumerate(source.shape)
        ]
        relations = ((s, t, relate(a, b)) for s, a in enumerate(ours) for t, b in enumerate(theirs))
        moves = tuple(
            (s, t, math.prod(shape_of(found.take)) * dtype.itemsize)
            for s, t, found in relations
            if found
        )
        sides = (
            Ownership(module, side.name, side.size, _owners(side, samples))
            for module, side in ((sender, source), (seat.module, target))
        )
        sampled = tuple(tuple(map(int, samples[axis])) for axis in axes)
        seat.uplink.send(
            ArrayMoved(
                key, source.shape, str(dtype), axes, sampled, next(sides), next(sides), moves
            )
        )
        self._last[kind] = monotonic()


def _telling_axes(shape: tuple[int, ...], boxes: list[Box]) -> tuple[int, ...]:
    """Return two axes at most, and first those that some rank has only a part of."""
    held = [box for box in boxes if all(map(len, box))]
    whole = [all(len(box[axis]) == length for box in held) for axis, length in enumerate(shape)]
    return tuple(sorted(sorted(range(len(shape)), key=whole.__getitem__)[:2]))


def _samples(length: int, indices: list[Index]) -> Index:
    """Blocks are sampled evenly. Others by runs, or a cyclic layout could show a single rank."""
    if length <= _SAMPLES:
        return range(length)
    if all(isinstance(index, range) and index.step == 1 for index in indices):
        return compact(np.arange(_SAMPLES) * (length - 1) // (_SAMPLES - 1))
    starts = np.arange(_SAMPLES // _RUN) * (length - _RUN) // (_SAMPLES // _RUN - 1)
    return compact((starts[:, None] + np.arange(_RUN)).ravel())


def _owners(distribution: Distribution, samples: list[Index]) -> tuple[int, ...]:
    owners = np.full(shape_of(tuple(samples)), -1)
    for rank in range(distribution.size):
        if relation := relate(distribution.box(rank), tuple(samples)):
            owners[np.ix_(*map(listed, relation.put))] = rank
    return tuple(owners.ravel().tolist())
