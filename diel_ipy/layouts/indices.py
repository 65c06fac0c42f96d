"""Indices along one axis: a range wherever one will do, and else an array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Index = range | Array
"""A range here always rises."""
Box = tuple[Index, ...]
"""The elements at every combination of these indices, which are one `Index` for each axis."""


def listed(index: Index) -> Array:
    return np.arange(index.start, index.stop, index.step) if isinstance(index, range) else index


def as_slice(index: range) -> slice:
    return slice(index.start, index.stop, index.step) if index else slice(0, 0)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def compact(array: Array) -> Index:
    """Return `array` as a range if it is one."""
    if len(array) < 2:
        return range(int(array[0]), int(array[0]) + 1) if len(array) else range(0)
    step = int(array[1] - array[0])
    spans_it = step > 0 and array[-1] - array[0] == step * (len(array) - 1)
    if spans_it and (np.diff(array) == step).all():
        return range(int(array[0]), int(array[-1]) + 1, step)
    return array


def picked(index: Index, positions: Index) -> Index:
    """Return the entries of `index` at `positions`."""
    if isinstance(positions, range):
        return index[as_slice(positions)]
    return index.start + index.step * positions if isinstance(index, range) else index[positions]


def same(a: Index, b: Index) -> bool:
    if isinstance(a, range) and isinstance(b, range):
        return a == b
    return np.array_equal(listed(a), listed(b))


def box_of(given: Any, shape: tuple[int, ...]) -> Box:
    """Check a user's indices into an array of `shape`. Axes that are left out are whole."""
    if isinstance(given, list) and given and not np.isscalar(given[0]):
        given = tuple(given)
    axes = given if isinstance(given, tuple) else (given,)
    if len(axes) > len(shape):
        raise ValueError(f"indices for {len(axes)} axes do not fit the shape {shape}")
    axes += (slice(None),) * (len(shape) - len(axes))
    return tuple(_index_of(axis, length) for axis, length in zip(axes, shape, strict=True))


def _index_of(given: Any, length: int) -> Index:
    if isinstance(given, slice):
        given = range(length)[given]
    if isinstance(given, range) and given.step > 0:
        if not given or (given[0] >= 0 and given[-1] < length):
            return given or range(0)
        raise ValueError(f"{given} lies outside an axis of length {length}")
    array = np.asarray(given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"an axis takes a slice, a range or a list of integers, not {given!r:.60}")
    if (outside := array[(array < 0) | (array >= length)]).size:
        raise ValueError(f"index {outside[0]} lies outside an axis of length {length}")
    return compact(array.astype(np.int64))


def common(a: Index, b: Index) -> tuple[Index, Index]:
    """Return where in `a`, and where in `b`, their common indices are, lowest index first."""
    if isinstance(a, range):
        if isinstance(b, range):
            shared = _both(a, b)
            return _within(a, shared), _within(b, shared)
        return common(b, a)[::-1]
    if isinstance(b, range):
        in_a = np.flatnonzero((a >= b.start) & (a < b.stop))
        if b.step > 1:
            in_a = in_a[(a[in_a] - b.start) % b.step == 0]
        in_a = in_a[np.argsort(a[in_a], kind="stable")]
        in_b = (a[in_a] - b.start) // b.step
    else:
        _, in_a, in_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    return compact(in_a), compact(in_b)


def _both(a: range, b: range) -> range:
    divisor = math.gcd(a.step, b.step)
    if (b.start - a.start) % divisor:
        return range(0)
    modulus, step = b.step // divisor, math.lcm(a.step, b.step)
    # By the Chinese remainder theorem, this is on both progressions.
    on_both = a.start + a.step * (
        (b.start - a.start) // divisor * pow(a.step // divisor, -1, modulus)
    )
    low = max(a.start, b.start)
    return range(low + (on_both - low) % step, min(a.stop, b.stop), step)


def _within(whole: range, part: range) -> range:
    if not part:
        return range(0)
    return range(whole.index(part[0]), whole.index(part[-1]) + 1, part.step // whole.step)
