"""Writing Python values as columns, so that alike values share their HDF5 objects.

A list of 100,000 dicts with the same keys becomes one dataset for each key. `values.py` reads what
this writes. The attribute `type` of each object says how.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import h5py
import numpy as np

from diel_ipy.records.hdf5.arrays import MAX_AXES, Array, spelling, write_array, write_blocks
from diel_ipy.records.hdf5.nesting import as_tree
from diel_ipy.records.hdf5.pickled import pickled
from diel_ipy.records.launches import MISSING
from diel_ipy.serialise import Serialiser

NUMBERS = {"bool": "?", "int": "<i8", "float": "<f8", "complex": "<c16"}
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
BINARIES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray, "numpy-bytes": np.bytes_}

_BY_TYPE = {
    bool: "bool",
    float: "float",
    complex: "complex",
    dict: "dict",
    type(None): "none",
    type(MISSING): "missing",
    np.str_: "numpy-str",
    range: "range",
    **{kind: name for name, kind in (COLLECTIONS | BINARIES).items()},
}
_SCALARS = frozenset(np.sctypeDict.values())
_FIELDS = 2048
"""About the most HDF5 objects that the keys of nested dicts may be spread over."""

Kind = tuple[Any, ...]
"""The name of a type, and whatever else the values of one column must agree in."""


def write_column(parent: Any, name: str, values: Sequence[Any], serialiser: Serialiser) -> None:
    """Store a list of values, one for each index of axis 0."""
    _Writer(serialiser).column(parent, name, [as_tree(v, serialiser) for v in values], _FIELDS)


def write_value(parent: Any, name: str, value: Any, serialiser: Serialiser) -> None:
    """Store one value: as a column of one, but without that axis."""
    _Writer(serialiser, single=True).column(parent, name, [as_tree(value, serialiser)], _FIELDS)


def _kind(value: Any) -> Kind:
    kind = type(value)
    if name := _BY_TYPE.get(kind):
        return (name,)
    if kind is int:
        return ("int" if -(2**63) <= value < 2**63 else "big-int",)
    if kind is str:
        return ("str" if _is_plain(value) else "raw-str",)
    if kind is np.ndarray and value.ndim <= MAX_AXES:
        if value.dtype.kind == "O":
            return ("object-array",)
        if value.dtype.kind == "T" and value.dtype == np.dtypes.StringDType():
            return ("string-array",)
        if dtype := spelling(value.dtype):
            return ("array", dtype, value.ndim)
    elif kind in _SCALARS and (dtype := spelling(value.dtype)):
        return ("scalar", dtype)
    return ("pickle",)


def _is_plain(text: str) -> bool:
    """Whether HDF5 can hold it as a string: it has no NUL, and no lone surrogate."""
    return "\0" not in text and (text.isascii() or text.encode(errors="ignore").decode() == text)


def _is_name(key: Any) -> bool:
    return type(key) is str and key.isprintable() and key not in ("", ".") and "/" not in key


class _Writer:
    def __init__(self, serialiser: Serialiser, single: bool = False) -> None:
        self._serialiser, self._single = serialiser, single
        self._many: _Writer = _Writer(serialiser) if single else self

    def column(self, parent: Any, name: str, values: Sequence[Any], room: int) -> None:
        places: dict[Kind, int] = {}
        which = [places.setdefault(_kind(value), len(places)) for value in values]
        if len(places) <= 1:
            self._alike(parent, name, next(iter(places), ("none",))[0], values, room)
            return
        parts: list[list[Any]] = [[] for _ in places]
        for place, value in zip(which, values, strict=True):
            parts[place].append(value)
        group = _group(parent, name, "mixed")
        group["which"] = np.array(which, np.min_scalar_type(len(places)))
        seen: Counter[str] = Counter()
        for (kind, *_), part in zip(places, parts, strict=True):
            seen[kind] += 1
            self._alike(
                group, kind if seen[kind] == 1 else f"{kind}-{seen[kind]}", kind, part, room
            )

    def _alike(self, parent: Any, name: str, kind: str, values: Sequence[Any], room: int) -> None:
        if kind in NUMBERS:
            self._dataset(parent, name, np.array(values, NUMBERS[kind])).attrs["type"] = kind
        elif kind in ("str", "big-int"):
            texts = np.array(values if kind == "str" else list(map(hex, values)), object)
            self._dataset(parent, name, texts, h5py.string_dtype()).attrs["type"] = kind
        elif kind == "scalar":
            numbers = np.array(values, values[0].dtype)
            write_array(parent, name, self._column_or_one(numbers)).attrs["type"] = kind
        elif kind == "array":
            self._arrays(parent, name, values)
        elif kind == "dict":
            self._dicts(parent, name, values, room)
        elif kind == "pickle":
            objects = [pickled(value, self._serialiser) for value in values]
            rows = [{"class": o.type, "preview": o.preview, "parts": o.parts} for o in objects]
            self._fields(_group(parent, name, kind), rows, room)
        elif kind in ("object-array", "string-array"):
            rows = [{"shape": a.shape, "items": a.ravel().tolist()} for a in values]
            self._fields(_group(parent, name, kind), rows, room)
        elif kind == "range":
            rows = [{"start": r.start, "stop": r.stop, "step": r.step} for r in values]
            self._fields(_group(parent, name, kind), rows, room)
        elif kind in ("none", "missing"):
            _group(parent, name, kind).attrs["count"] = len(values)
        elif kind in COLLECTIONS:
            self._flattened(self._with_lengths(parent, name, kind, values), "items", values, room)
        else:
            if kind not in BINARIES:
                values = [text.encode("utf-8", "surrogatepass") for text in values]
            group = self._with_lengths(parent, name, kind, values)
            blocks = (np.frombuffer(value, np.uint8) for value in values)
            write_blocks(group, "values", (sum(map(len, values)),), np.dtype(np.uint8), blocks)

    def _arrays(self, parent: Any, name: str, arrays: Sequence[Array]) -> None:
        first, shapes = arrays[0], [array.shape for array in arrays]
        if self._single:
            write_array(parent, name, first).attrs["type"] = "array"
        elif len(set(shapes)) == 1:
            shape, blocks = (len(arrays), *first.shape), (array[None] for array in arrays)
            write_blocks(parent, name, shape, first.dtype, blocks).attrs["type"] = "array"
        else:
            group = _group(parent, name, "ragged")
            group["shapes"] = np.array(shapes, np.int64)
            if len({shape[1:] for shape in shapes}) > 1:
                arrays = [array.ravel() for array in arrays]
            shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
            write_blocks(group, "values", shape, first.dtype, arrays)

    def _dicts(self, parent: Any, name: str, dicts: Sequence[dict[Any, Any]], room: int) -> None:
        keys = list(dicts[0])
        if 0 < len(keys) <= room and all(map(_is_name, keys)):
            strings = {str}.issuperset(map(type, chain.from_iterable(dicts)))
            if strings and all(list(other) == keys for other in dicts):
                self._fields(_group(parent, name, "record"), dicts, room // len(keys))
                return
        group = self._with_lengths(parent, name, "dict", dicts)
        self._flattened(group, "keys", dicts, room)
        self._flattened(group, "values", (one.values() for one in dicts), room)

    def _fields(self, group: Any, rows: Sequence[dict[str, Any]], room: int) -> None:
        for key in rows[0]:
            self.column(group, key, [row[key] for row in rows], room)

    def _flattened(self, group: Any, name: str, values: Iterable[Iterable[Any]], room: int) -> None:
        self._many.column(group, name, list(chain.from_iterable(values)), room)

    def _with_lengths(self, parent: Any, name: str, kind: str, values: Sequence[Any]) -> Any:
        group = _group(parent, name, kind)
        self._dataset(group, "lengths", np.array(list(map(len, values)), np.int64))
        return group

    def _dataset(self, parent: Any, name: str, column: Array, dtype: Any = None) -> Any:
        return parent.create_dataset(name, data=self._column_or_one(column), dtype=dtype)

    def _column_or_one(self, column: Array) -> Array:
        return column[0, ...] if self._single else column


def _group(parent: Any, name: str, kind: str) -> Any:
    group = parent.create_group(name, track_order=True)
    group.attrs["type"] = kind
    return group
