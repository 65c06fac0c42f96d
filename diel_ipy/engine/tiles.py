"""A distributed array to and from a dataset that only rank 0 has, a bounded tile at a time.

The dataset holds the whole array, with the outer edge of its halo around it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from diel_ipy.layouts.halos import Depths, padded
from diel_ipy.layouts.indices import Array, Box, common, shape_of
from diel_ipy.layouts.selection import Selection
from diel_ipy.records.hdf5.arrays import read_part, write_part

TILE = 2**24
"""Bytes. Rank 0 holds a few tiles at a time."""

Tile = tuple[range, ...]


def outer_shape(shape: tuple[int, ...], depths: Depths) -> tuple[int, ...]:
    return tuple(length + 2 * depth for length, depth in zip(shape, depths, strict=True))


def tiles(shape: tuple[int, ...], depths: Depths, itemsize: int) -> Iterator[Tile]:
    """Cover an array and its outer edge with boxes, each of which is one stretch of the file."""
    room, cuts = max(TILE // itemsize, 1), list[list[range]]()
    for length, depth in zip(shape[::-1], depths[::-1], strict=True):
        axis = range(-depth, length + depth)
        cuts.insert(0, [axis[at : at + room] for at in range(0, len(axis), room)])
        room = max(room // max(len(axis), 1), 1)
    return product(*cuts)


def store(comm: Any, array: Any, dataset: Any, flush: Callable[[], None]) -> None:
    """Collective. `dataset` and `flush` matter on rank 0 alone."""
    (memory, mine), depths, dtype = array._rimmed(), array.halo, array.dtype
    for number, tile in enumerate(tiles(array.shape, depths, dtype.itemsize), 1):
        ours, theirs = _overlap(mine, tile)
        part = theirs, _taken(memory, ours)
        if (parts := comm.gather(part if comm.rank else None)) is not None:
            parts[0] = part  # spared the trip through a pickle
            values = np.zeros(shape_of(tile), dtype)
            while parts:
                _put(values, *parts.pop())
            write_part(dataset, _in_file(tile, depths), values)
            if number % 4 == 0:
                flush()


def fetch(comm: Any, array: Any, dataset: Any, depths: Depths) -> None:
    """Collective. It fills the halo too, as far as the stored edge, of `depths`, reaches."""
    mine = padded(array._form.box, array.halo)
    for tile in tiles(array.shape, depths, array.dtype.itemsize):
        ours, theirs = _overlap(mine, tile)
        parts = comm.gather(theirs)
        if parts is not None:
            values = read_part(dataset, _in_file(tile, depths), array.dtype)
            parts = [_taken(values, wanted) for wanted in parts]
        _put(array.padded, ours, comm.scatter(parts))


def _overlap(box: Box, tile: Tile) -> tuple[Box, Box]:
    """Return where in each of the two their common elements are."""
    pairs = [common(index, span) for index, span in zip(box, tile, strict=True)]
    return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)


def _in_file(tile: Tile, depths: Depths) -> tuple[slice, ...]:
    return tuple(slice(span.start + d, span.stop + d) for span, d in zip(tile, depths, strict=True))


def _taken(source: Array, places: Box) -> Array:
    """As bytes, which travel the same whatever the dtype."""
    values = np.empty(shape_of(places), f"V{source.itemsize}")
    if values.size:
        Selection(places).pack(source.view(values.dtype), values)
    return values.reshape(-1).view(np.uint8)


def _put(target: Array, places: Box, data: Array) -> None:
    if math.prod(shape := shape_of(places)):
        raw = target.view(f"V{target.itemsize}")
        Selection(places).unpack(data.view(raw.dtype).reshape(shape), raw)
