"""A layout applied to a shape and a number of ranks: who owns what."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from diel_ipy.errors import counted
from diel_ipy.layouts.blocks import share
from diel_ipy.layouts.indices import Array, Box, Index, box_of, compact, listed
from diel_ipy.layouts.notation import Axis, Layout

Shape = tuple[int, ...]
Owner = Callable[[Shape, int, int], Any]
"""A user's layout: from the shape, the number of ranks and a rank, to that rank's indices."""


class Distribution:
    name: str
    family: str
    shape: Shape
    size: int
    digest = ""
    """Tells apart distributions that their name, shape and size do not describe."""

    def box(self, rank: int) -> Box:
        """Return the global indices of what `rank` owns, in the order in which it stores them."""
        raise NotImplementedError

    @property
    def fault(self) -> str:
        """How it fails to give each element to exactly one rank, or ""."""
        return ""


class Regular(Distribution):
    """A built-in layout, on a grid of ranks."""

    def __init__(self, layout: Layout, shape: Shape, size: int) -> None:
        if len(layout.axes) > len(shape):
            raise ValueError(f"layout {str(layout)!r} has more axes than the shape {shape}")
        self.layout, self.shape, self.size = layout, shape, size
        self.name, self.family = str(layout), layout.family
        left_out = len(shape) - len(layout.axes)
        self.axes = layout.axes + (Axis("*"),) * left_out
        self.grid = layout.grid(size) + (1,) * left_out
        self._blocks = [
            _weighted(n, axis.weights) for axis, n in zip(self.axes, shape, strict=True)
        ]

    def place(self, rank: int) -> tuple[int, ...]:
        """Return where `rank` is in the grid."""
        return tuple(rank // math.prod(self.grid[n + 1 :]) % m for n, m in enumerate(self.grid))

    def box(self, rank: int) -> Box:
        if rank >= math.prod(self.grid):
            return (range(0), *map(range, self.shape[1:]))
        return tuple(self.along(axis, at) for axis, at in enumerate(self.place(rank)))

    def along(self, number: int, at: int) -> Index:
        """Return the indices on one axis of the ranks that are `at` a place along it."""
        axis, length, ranks = self.axes[number], self.shape[number], self.grid[number]
        if axis.weights:
            return self._blocks[number][at]
        if axis.kind != "cyclic" or ranks == 1:
            return share(length, ranks, at)
        if axis.run == 1:
            return range(at, length, ranks)
        if axis.run * (at + ranks) >= length:
            return range(length)[at * axis.run : (at + 1) * axis.run]
        starts = np.arange(at * axis.run, length, axis.run * ranks)
        indices = (starts[:, None] + np.arange(axis.run)).ravel()
        return compact(indices[: np.searchsorted(indices, length)])

    def rebalanced(self, seconds: Sequence[float]) -> Layout:
        """Return the weighted layout under which ranks that took `seconds` would take as long."""
        times, axes = np.reshape(seconds, self.grid), list(self.layout.axes)
        for number, axis in enumerate(axes):
            if axis.kind in ("block", "weighted"):
                slabs = np.moveaxis(times, number, 0).reshape(self.grid[number], -1).mean(axis=1)
                counts = np.array([len(self.along(number, at)) for at in range(len(slabs))])
                known = (counts > 0) & (slabs > 0)
                speeds = np.ones(len(slabs))
                if known.any():  # a rank that had no work is taken to be of average speed
                    speeds[known] = counts[known] / slabs[known]
                    speeds[~known] = speeds[known].mean()
                weights = tuple(float(f"{speed:.4g}") for speed in speeds / speeds.mean())
                axes[number] = Axis("weighted", weights=weights)
        return self.layout._replace(axes=tuple(axes))


class Tabled(Distribution):
    """A user's layout. It holds every rank's indices and none of the user's code, so can travel."""

    def __init__(self, name: str, owner: Owner, shape: Shape, size: int) -> None:
        self.name = self.family = name
        self.shape, self.size = shape, size
        self._boxes: list[Box] = []
        summary = hashlib.blake2b(digest_size=12)
        for rank in range(size):
            given = owner(shape, size, rank)
            try:
                self._boxes.append(box_of(range(0) if given is None else given, shape))
            except ValueError as error:
                raise ValueError(f"layout {name!r} is wrong for rank {rank}: {error}") from None
            for index in self._boxes[-1]:
                summary.update(f"{len(index)};".encode())
                summary.update(repr(index).encode() if isinstance(index, range) else index.data)
        self.digest = summary.hexdigest()

    def box(self, rank: int) -> Box:
        return self._boxes[rank]

    @cached_property
    def fault(self) -> str:
        boxes = {rank: box for rank, box in enumerate(self._boxes) if all(map(len, box))}
        for rank, box in boxes.items():
            for axis, index in enumerate(box):
                values, counts = np.unique(
                    () if isinstance(index, range) else index, return_counts=True
                )
                if (counts > 1).any():
                    return f"repeats index {values[counts > 1][0]} of axis {axis} on rank {rank}"
        # Indices that the same ranks hold behave alike, so one of each kind is enough to count.
        kinds = [
            _kinds(length, [box[axis] for box in boxes.values()])
            for axis, length in enumerate(self.shape)
        ]
        owners = np.zeros([kind.max(initial=-1) + 1 for kind in kinds], np.int32)
        for box in boxes.values():
            held = [np.unique(kind[listed(i)]) for kind, i in zip(kinds, box, strict=True)]
            owners[np.ix_(*held)] += 1
        if not len(wrong := np.argwhere(owners != 1)):
            return ""
        element = tuple(int(np.argmax(k == at)) for k, at in zip(kinds, wrong[0], strict=True))
        ranks = [r for r, box in boxes.items() if all(map(lambda i, at: at in i, box, element))]
        where = f"element {list(element)} of shape {self.shape} on {counted(self.size, 'rank')}"
        return f"repeats {where}: ranks {ranks} all own it" if ranks else f"misses {where}"


def _kinds(length: int, indices: Sequence[Index]) -> Array:
    """Number the places of an axis, alike where they are in the same ones of `indices`."""
    kinds = np.zeros(length, np.int64)
    for index in indices:
        held = listed(index)
        kinds[held] = kinds.max() + 1 + np.unique(kinds[held], return_inverse=True)[1]
    return np.unique(kinds, return_inverse=True)[1]


def _weighted(length: int, weights: Sequence[float]) -> list[range]:
    """Round each share down, and give what is left to the largest remainders."""
    total = sum(map(Fraction, weights))
    exact = [length * Fraction(weight) / total for weight in weights]
    counts = [math.floor(part) for part in exact]
    neediest = sorted(range(len(exact)), key=lambda rank: counts[rank] - exact[rank])
    for rank in neediest[: length - sum(counts)]:
        counts[rank] += 1
    return [range(*ends) for ends in pairwise([0, *accumulate(counts)])]
