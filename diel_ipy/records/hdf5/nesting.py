"""Cutting a value down to a tree of bounded depth, which is all that columns can hold."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from diel_ipy.records.hdf5.pickled import pickled
from diel_ipy.serialise import Serialiser

DEPTH = 60
_NESTING = frozenset({dict, list, tuple, set, frozenset, np.ndarray})


class _Cycle(Exception):
    """Its argument is the id of the container that was found within itself."""


def as_tree(value: Any, serialiser: Serialiser) -> Any:
    """Return `value`, with each part that contains itself, or lies too deep, pickled."""
    return _cut(value, serialiser, set()) if type(value) in _NESTING else value


def object_array(items: list[Any], shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _cut(value: Any, serialiser: Serialiser, above: set[int]) -> Any:
    kind = type(value)
    if kind not in _NESTING or (kind is np.ndarray and value.dtype.kind != "O"):
        return value
    items = [*value, *value.values()] if kind is dict else value
    items = value.ravel().tolist() if kind is np.ndarray else items
    if _NESTING.isdisjoint(map(type, items)):
        return value
    if id(value) in above:
        raise _Cycle(id(value))
    if len(above) >= DEPTH:
        return pickled(value, serialiser)
    above.add(id(value))
    try:
        cut = [_cut(item, serialiser, above) for item in items]
    except _Cycle as cycle:
        if cycle.args[0] != id(value):
            raise
        return pickled(value, serialiser)
    finally:
        above.remove(id(value))
    if all(map(operator.is_, cut, items)):
        return value
    if kind is dict:
        return dict(zip(cut[: len(value)], cut[len(value) :], strict=True))
    return object_array(cut, value.shape) if kind is np.ndarray else kind(cut)
