"""Turning users' tuples and patterns into the plain keys that the tuple server compares."""

from __future__ import annotations

import collections.abc
import hashlib
import numbers
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from diel_ipy.executive.facts import Opaque, Pattern, StoredTuple
from diel_ipy.serialise import Serialiser

_PLAIN = frozenset({type(None), bool, int, float, complex})
_LONG = 4096
"""A longer string, or tuple, is compared by its digest, so that it is not stored twice."""
_ABSTRACT = [
    *(numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral),
    *(getattr(collections.abc, name) for name in ("Sequence", "Mapping", "Set", "Iterable")),
    *(getattr(collections.abc, name) for name in ("Sized", "Hashable", "Callable", "Collection")),
    *(getattr(collections.abc, f"Mutable{name}") for name in ("Sequence", "Mapping", "Set")),
]
_PYTHON_KINDS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def stored_tuple(
    fields: tuple[Any, ...], serialiser: Serialiser, copy: bool = False
) -> StoredTuple:
    if not fields:
        raise TypeError("a tuple needs at least one field")
    keys = tuple([field if type(field) in _PLAIN else _field_key(field) for field in fields])
    types = tuple([_type_names(type(field)) for field in fields])
    return StoredTuple(keys, types, serialiser.pack(fields, copy=copy))


def pattern(fields: tuple[Any, ...]) -> Pattern:
    if not fields:
        raise TypeError("a pattern needs at least one field")
    shape, values = [], []
    for field in fields:
        if field is ... or isinstance(field, type):
            shape.append("" if field is ... else f" {_name(field)} ")
        else:
            shape.append("=")
            values.append(_key(field))
    return Pattern(tuple(shape), tuple(values))


def _key(value: Any) -> Any:
    """Return the plain value that equals `value`."""
    if type(value) in _PLAIN or (type(value) is str and len(value) <= _LONG):
        return value
    if isinstance(value, str | bytes):
        if len(value) <= _LONG:
            return str.__str__(value) if isinstance(value, str) else bytes(value)
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        return Opaque(f"{value[:20]!r}...", hashlib.sha256(data).digest())
    if isinstance(value, tuple):
        return tuple([_key(item) for item in value])
    if kind := _python_kind(type(value)):
        return kind(value)
    if type(value).__module__ in ("fractions", "decimal"):
        return value
    if value is ... or isinstance(value, type):
        raise TypeError("a pattern cannot hold a type or ... inside a tuple, only as a whole field")
    raise TypeError(
        f"a pattern cannot hold a {type(value).__name__}. Each field is None, a number, a string,"
        " bytes, a tuple of those, a type, or ... for anything."
    )


def _field_key(value: Any) -> Any:
    if type(value) is str and len(value) <= _LONG:
        return value
    if isinstance(value, str | bytes | tuple | numbers.Number) or _python_kind(type(value)):
        try:
            return _key(value)
        except TypeError:
            pass
    shape = getattr(value, "shape", None)
    return Opaque(f"<{type(value).__name__}{f' {shape}' if isinstance(shape, tuple) else ''}>")


def _python_kind(kind: Any) -> Any:
    """Return the Python type of number that `kind` counts as, or None."""
    numpy = sys.modules.get("numpy")
    if numpy and issubclass(kind, numpy.generic):
        return _PYTHON_KINDS.get(numpy.dtype(kind).kind)
    return next((base for base in (bool, int, float, complex) if issubclass(kind, base)), None)


def _name(kind: type) -> str:
    return (
        kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    )


def _find_type_names(kind: Any) -> str:
    kinds = [*kind.__mro__, *(_python_kind(kind) or object).__mro__]
    kinds += [abstract for abstract in _ABSTRACT if issubclass(kind, abstract)]
    return f" {' '.join(dict.fromkeys(map(_name, kinds)))} "


_type_names: Callable[[Any], str] = lru_cache(maxsize=256)(_find_type_names)
