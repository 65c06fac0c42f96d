"""Halos, as boxes of global indices. Those of the outer edge are below 0, or past the end."""

from __future__ import annotations

import numbers
from typing import Any

from diel_ipy.layouts.distribution import Distribution, Regular
from diel_ipy.layouts.indices import Box

Depths = tuple[int, ...]

_IN_BLOCKS = ("block", "weighted")


def depths_of(halo: Any, distribution: Distribution) -> Depths:
    """Return the depth on each axis, from one for all distributed axes or one for each axis."""
    axes, kinds = len(distribution.shape), _kinds(distribution)
    depths: Any = halo
    if isinstance(halo, numbers.Integral):
        depths = [halo if kind != "*" or int(halo) < 0 else 0 for kind in kinds]
    if not (
        isinstance(depths, tuple | list)
        and len(depths) == axes
        and all(isinstance(depth, numbers.Integral) and int(depth) >= 0 for depth in depths)
    ):
        raise ValueError(f"halo is a depth of 0 or more, or one for each axis, not {halo!r}")
    for axis, (kind, depth) in enumerate(zip(kinds, depths, strict=True)):
        if depth and kind not in _IN_BLOCKS:
            raise ValueError(
                f"a halo lies on block and weighted axes, and axis {axis} of layout"
                f" {distribution.name!r} is neither. Give a depth for each axis, 0 for that one."
            )
    return tuple(map(int, depths))


def kept(halo: int | Depths, distribution: Distribution) -> int | Depths:
    """Return as much of another array's `halo` as `distribution` can have."""
    kinds = _kinds(distribution)
    if not isinstance(halo, tuple):
        if {"*", *_IN_BLOCKS}.issuperset(kinds):
            return halo
        halo = (halo,) * len(kinds)
    return tuple(depth * (kind in _IN_BLOCKS) for depth, kind in zip(halo, kinds, strict=True))


def _kinds(distribution: Distribution) -> list[str]:
    if isinstance(distribution, Regular):
        return [axis.kind for axis in distribution.axes]
    return ["custom"] * len(distribution.shape)


def padded(box: Box, depths: Depths) -> Box:
    """Return `box` with its halo."""
    return tuple(
        range(index.start - depth, index.stop + depth)
        if isinstance(index, range) and depth
        else index
        for index, depth in zip(box, depths, strict=True)
    )


def rimmed(box: Box, depths: Depths, shape: tuple[int, ...]) -> Box:
    """Return `box` with the outer edge beside it. Each element of that is beside just one box."""
    return tuple(
        range(index.start or -depth, index.stop + depth * (index.stop == length))
        if isinstance(index, range) and depth and index
        else index
        for index, depth, length in zip(box, depths, shape, strict=True)
    )
