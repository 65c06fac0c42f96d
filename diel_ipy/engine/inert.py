"""Whether anything could happen when a launch's variables are dropped, such as a file's flush."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

_INERT = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice})
_FEW = 32


def are_inert(values: Iterable[Any], depth: int = 2) -> bool:
    """Say no to whatever a short look cannot vouch for."""
    return all(type(value) in _INERT or _is_inert(value, depth) for value in values)


def _is_inert(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind in (tuple, list, dict):
        items = (*value, *value.values()) if kind is dict and len(value) <= _FEW else value
        return depth > 0 and len(value) <= _FEW and are_inert(items, depth - 1)
    if kind is ModuleType:
        return sys.modules.get(value.__name__) is value
    if kind is FunctionType:
        parts = value.__defaults__, value.__kwdefaults__, vars(value)
        return value.__closure__ is None and are_inert(parts, depth)
    if (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray:
        return not value.dtype.hasobject and are_inert([value.base], depth)
    return kind.__module__.startswith("diel_ipy.") or bool(
        numpy and isinstance(value, numpy.number)
    )
