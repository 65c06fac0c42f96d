"""Copying some of a rank's elements to and from a message, by strides wherever they allow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from diel_ipy.layouts.indices import Array, Box, Index, as_slice, listed, shape_of

_LONGEST_PERIOD = 8
_MOST_COPIES = 128


class Comb(NamedTuple):
    """Along one axis: `teeth` runs of `length` places, whose starts are `pitch` apart."""

    start: int
    teeth: int
    pitch: int
    length: int


class Selection:
    """The elements at `positions` in a rank's part. As a message they have the shape `shape`."""

    def __init__(self, positions: Box) -> None:
        self.shape = shape_of(positions)
        self.size = math.prod(self.shape)
        self.slices: tuple[slice, ...] | None = None
        """Set if the elements are one view of the part."""
        self.lists: Any = None
        """Set if no few strided copies reach them."""
        self._combs: list[list[tuple[Comb, Comb]]] = []
        ranges = [index for index in positions if isinstance(index, range)]
        if len(ranges) == len(positions):
            self.slices = tuple(map(as_slice, ranges))
            return
        combs = [_combs(index) for index in positions]
        if 0 < math.prod(map(len, combs)) <= _MOST_COPIES:
            self._combs = combs
        elif len(ranges) == len(positions) - 1:
            self.lists = tuple(as_slice(i) if isinstance(i, range) else i.copy() for i in positions)
        else:
            self.lists = np.ix_(*(listed(index).copy() for index in positions))

    def pack(self, local: Array, message: Array) -> None:
        if where := self.slices or self.lists:
            message[...] = local[where]
            return
        for pairs in product(*self._combs):
            ours, theirs = zip(*pairs, strict=True)
            _view(message, theirs)[...] = _view(local, ours)

    def unpack(self, message: Array, local: Array) -> None:
        if where := self.slices or self.lists:
            local[where] = message
            return
        for pairs in product(*self._combs):
            ours, theirs = zip(*pairs, strict=True)
            _view(local, ours)[...] = _view(message, theirs)


def _view(array: Array, combs: Sequence[Comb]) -> Array:
    corner = array[tuple(slice(comb.start, None) for comb in combs)]
    shape = [n for comb in combs for n in (comb.teeth, comb.length)]
    strides = [n for c, s in zip(combs, array.strides, strict=True) for n in (c.pitch * s, s)]
    return as_strided(corner.view(f"V{array.itemsize}"), shape, strides)


def _combs(index: Index) -> list[tuple[Comb, Comb]]:
    """Return combs of the part and of the message that cover `index`, if a few can."""
    if isinstance(index, range):
        return [(Comb(index.start, len(index), index.step, 1), Comb(0, len(index), 1, 1))]
    offsets = np.flatnonzero(np.diff(index, prepend=index[0]) != 1)
    starts, lengths, runs = index[offsets], np.diff(offsets, append=len(index)), len(offsets)

    def pair(run: int, teeth: int = 1, period: int = 0) -> tuple[Comb, Comb]:
        ours, theirs = (
            Comb(int(at[run]), teeth, int(at[run + period] - at[run]), int(lengths[run]))
            for at in (starts, offsets)
        )
        return ours, theirs

    if runs <= 4:
        return [pair(run) for run in range(runs)]
    inner_starts, inner_lengths = starts[1:-1], lengths[1:-1]  # the end runs may be cut short
    for period in range(1, min(_LONGEST_PERIOD, (runs - 2) // 2) + 1):
        pitches = inner_starts[period:] - inner_starts[:-period]
        alike = (inner_lengths[period:] == inner_lengths[:-period]).all()
        if alike and (pitches == pitches[0]).all():
            firsts = range(1, period + 1)
            body = [pair(run, len(range(run, runs - 1, period)), period) for run in firsts]
            return [pair(0), *body, pair(runs - 1)]
    return []
