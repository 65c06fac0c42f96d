"""Reading back the values that `columns.py` wrote."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from diel_ipy.records.hdf5.arrays import Array, read_array
from diel_ipy.records.hdf5.columns import BINARIES, COLLECTIONS, NUMBERS
from diel_ipy.records.hdf5.nesting import object_array
from diel_ipy.records.hdf5.pickled import Pickled
from diel_ipy.records.launches import MISSING
from diel_ipy.serialise import Serialiser

_TEXTS = {"raw-str": str, "numpy-str": np.str_}


def read_column(node: Any, trusted: Serialiser | None) -> list[Any]:
    """Return a stored list of values. Nothing is unpickled, unless by a `trusted` serialiser."""
    return _Reader(trusted).column(node)


def read_value(node: Any, trusted: Serialiser | None, strict: bool = False) -> Any:
    """With `strict`, what cannot be unpickled is an error, and not a placeholder."""
    (value,) = _Reader(trusted, single=True, strict=strict).column(node)
    return value


class _Reader:
    def __init__(
        self, trusted: Serialiser | None, single: bool = False, strict: bool = False
    ) -> None:
        self._trusted, self._single, self._strict = trusted, single, strict
        self._many: _Reader = _Reader(trusted, strict=strict) if single else self

    def column(self, node: Any) -> list[Any]:
        kind = node.attrs["type"]
        if kind in NUMBERS:
            return list(self._as_column(node[...]).astype(NUMBERS[kind], copy=False).tolist())
        if kind in COLLECTIONS:
            return list(map(COLLECTIONS[kind], self._split(node, self._many.column(node["items"]))))
        if kind in BINARIES or kind in _TEXTS:
            pieces = self._split(node, read_array(node["values"]).data)
            if kind in _TEXTS:
                return [_TEXTS[kind](str(piece, "utf-8", "surrogatepass")) for piece in pieces]
            return [BINARIES[kind](bytes(piece)) for piece in pieces]
        match kind:
            case "none" | "missing":
                return [None if kind == "none" else MISSING] * int(node.attrs["count"])
            case "str" | "big-int":
                texts = [text.decode() for text in self._as_column(node[...])]
                return texts if kind == "str" else [int(text, 16) for text in texts]
            case "scalar":
                return list(self._as_column(read_array(node)))
            case "array":
                array = read_array(node)
                return [array] if self._single else [array[n, ...] for n in range(len(array))]
            case "ragged":
                shapes = node["shapes"][...].tolist()
                flats = _cut(read_array(node["values"]).reshape(-1), list(map(math.prod, shapes)))
                return [flat.reshape(shape) for flat, shape in zip(flats, shapes, strict=True)]
            case "object-array" | "string-array":
                arrays = [object_array(row["items"], row["shape"]) for row in self._rows(node)]
                return arrays if kind == "object-array" else [a.astype("T") for a in arrays]
            case "range":
                return [range(row["start"], row["stop"], row["step"]) for row in self._rows(node)]
            case "record":
                return self._rows(node)
            case "dict":
                keys, values = self._many.column(node["keys"]), self._many.column(node["values"])
                return list(map(dict, self._split(node, list(zip(keys, values, strict=True)))))
            case "mixed":
                parts = [iter(self.column(node[name])) for name in node if name != "which"]
                return [next(parts[place]) for place in node["which"][...].tolist()]
            case "pickle":
                found = [Pickled(r["class"], r["preview"], r["parts"]) for r in self._rows(node)]
                if self._trusted and self._strict:
                    return [self._trusted.unpack(one.parts, copy=True) for one in found]
                return [one.unpickled(self._trusted) for one in found] if self._trusted else found
        raise ValueError(f"{node.name} has the unknown type {kind!r}")

    def _rows(self, group: Any) -> list[dict[str, Any]]:
        keys = list(group)
        columns = [self.column(group[key]) for key in keys]
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]

    def _split(self, group: Any, items: Any) -> Iterator[Any]:
        return _cut(items, self._as_column(group["lengths"][...]).tolist())

    def _as_column(self, array: Array) -> Array:
        return array[None] if self._single else array


def _cut(items: Any, lengths: Sequence[int]) -> Iterator[Any]:
    if sum(lengths) != len(items):
        raise ValueError(f"{len(items)} values are stored where {sum(lengths)} belong")
    return (items[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0)))
