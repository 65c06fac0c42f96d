"""All that there is to know of a distributed array on one rank, but for its values."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any

import numpy as np

from diel_ipy.layouts import halos
from diel_ipy.layouts.distribution import Distribution, Regular, Shape
from diel_ipy.layouts.indices import Array, Box, listed, shape_of
from diel_ipy.layouts.plans import Side


class Form:
    """`asked` is the layout as it was given, which a resize fits to the new size afresh."""

    def __init__(
        self, asked: str, distribution: Distribution, dtype: np.dtype[Any], halo: Any, rank: int
    ) -> None:
        self.asked, self.distribution, self.dtype, self.halo = asked, distribution, dtype, halo
        self.shape, self.depths = distribution.shape, halos.depths_of(halo, distribution)
        self.box: Box = (range(0),) * len(self.shape)
        if rank < distribution.size:
            self.box = distribution.box(rank)
        self.room = shape_of(halos.padded(self.box, self.depths))
        self.inner: tuple[slice, ...] | None = None
        """Where the rank's own part lies within its halo, if it has one."""
        if any(self.depths):
            self.inner = tuple(slice(depth, -depth or None) for depth in self.depths)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        return f"{self.dtype} {self.shape} as {layout_text(self.distribution)}"

    @cached_property
    def indices(self) -> tuple[Array, ...]:
        arrays = tuple(listed(index).view() for index in self.box)
        for array in arrays:
            array.flags.writeable = False
        return arrays

    @property
    def in_blocks(self) -> bool:
        """Whether every rank's part is one unbroken block."""
        regular = self.distribution
        return isinstance(regular, Regular) and all(a.kind != "cyclic" for a in regular.axes)

    @property
    def in_rows(self) -> bool:
        """Whether the ranks' parts, stacked on axis 0, are the whole."""
        regular = self.distribution
        return self.in_blocks and isinstance(regular, Regular) and len(regular.layout.axes) <= 1

    def padded_side(self) -> Side:
        whole = self.distribution
        return Side(whole.size, lambda rank: halos.padded(whole.box(rank), self.depths))

    def rimmed_side(self) -> Side:
        whole = self.distribution
        return Side(whole.size, lambda rank: halos.rimmed(whole.box(rank), self.depths, self.shape))

    def rimmed(self) -> tuple[tuple[slice, ...], Box]:
        """Return where, in the padded part, its own elements and outer edge are; and which."""
        box = halos.rimmed(self.box, self.depths, self.shape)
        starts = [
            int(wide[0] - own[0]) + depth if len(own) else 0
            for wide, own, depth in zip(box, self.box, self.depths, strict=True)
        ]
        return tuple(slice(at, at + len(i)) for at, i in zip(starts, box, strict=True)), box


def layout_text(distribution: Distribution) -> str:
    return f"{distribution.name!r}{distribution.digest and f' (checksum {distribution.digest})'}"


def checked_shape(given: Any) -> Shape:
    try:
        shape = tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        raise TypeError(f"a shape is an integer, or one for each axis, not {given!r:.60}") from None
    if not shape or min(shape) < 0:
        raise ValueError(f"a distributed array needs an axis, and no negative length, not {shape}")
    return shape


def checked_dtype(given: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(given)
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(
            f"a distributed array needs a dtype of fixed size, such as 'f8' or 'U8', not {dtype}"
        )
    if dtype.subdtype:
        raise TypeError(f"dtype {dtype} has axes of its own. Put them in the array's shape.")
    return dtype
