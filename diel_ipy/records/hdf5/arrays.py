"""NumPy arrays in datasets, with the dtypes that HDF5 lacks in the nearest that it has."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

MAX_AXES = 31
"""HDF5 allows 32, and a column takes one."""
BATCH = 2**24
"""Small arrays are written together, about this many bytes at a time."""


@lru_cache(maxsize=1024)
def spelling(dtype: DType) -> str | None:
    """Return the text that stands for `dtype` in a file, or None if it cannot be stored."""
    try:
        described = _described(dtype)
    except TypeError:
        return None
    text = described if isinstance(described, str) else json.dumps(described)
    return text if _dtype_of(text) == dtype else None


def write_array(parent: Any, name: str, array: Array) -> Any:
    dataset = parent.create_dataset(name, data=_as(array, _stored(array.dtype)))
    dataset.attrs["dtype"] = spelling(array.dtype)
    return dataset


def write_blocks(
    parent: Any, name: str, shape: tuple[int, ...], dtype: DType, blocks: Iterable[Array]
) -> Any:
    """Write `blocks` one after another along axis 0, without ever holding a copy of them all."""
    stored, row = _stored(dtype), 0
    dataset = empty_dataset(parent, name, shape, dtype)
    for batch in _batches(blocks) if dataset.size else ():
        rows = batch[0] if len(batch) == 1 else np.concatenate(batch, dtype=dtype)
        dataset[row : row + len(rows)] = _as(rows, stored)
        row += len(rows)
    return dataset


def empty_dataset(parent: Any, name: str, shape: tuple[int, ...], dtype: DType) -> Any:
    dataset = parent.create_dataset(name, shape, _stored(dtype))
    dataset.attrs["dtype"] = spelling(dtype)
    return dataset


def write_part(dataset: Any, where: tuple[slice, ...], values: Array) -> None:
    dataset.write_direct(_as(values, _stored(values.dtype)), None, where)


def read_part(dataset: Any, where: tuple[slice, ...], dtype: DType) -> Array:
    values = np.empty([axis.stop - axis.start for axis in where], _stored(dtype))
    dataset.read_direct(values, where)
    return _as(values, dtype)


def read_array(dataset: Any) -> Array:
    dtype = _dtype_of(dataset.attrs["dtype"])
    if spelling(dtype) is None:
        raise ValueError(f"{dataset.name} has the dtype {dtype}")
    array = np.empty(dataset.shape, _stored(dtype))
    if array.size:
        dataset.read_direct(array)
    return _as(array, dtype)


def _batches(blocks: Iterable[Array]) -> Iterator[list[Array]]:
    batch: list[Array] = []
    size = 0
    for block in blocks:
        if batch and (size + block.nbytes > BATCH or len(batch) >= 2**16):
            yield batch
            batch, size = [], 0
        batch.append(block)
        size += block.nbytes
    if batch:
        yield batch


def _described(dtype: DType) -> Any:
    if dtype.kind not in "biufcmMSUV" or not dtype.itemsize:
        raise TypeError(dtype)
    if dtype.subdtype:
        return [_described(dtype.base), dtype.shape]
    if dtype.fields is None:
        return dtype.str
    names = dtype.names or ()
    if not names or not all(name and name.isprintable() for name in names):
        raise TypeError(dtype)
    return {
        "names": names,
        "formats": [_described(dtype[name]) for name in names],
        "offsets": [dtype.fields[name][1] for name in names],
        "itemsize": dtype.itemsize,
    }


def _dtype_of(text: str) -> DType:
    def build(described: Any) -> Any:
        if isinstance(described, list):
            return np.dtype((build(described[0]), tuple(described[1])))
        if isinstance(described, dict):
            described = {**described, "formats": list(map(build, described["formats"]))}
        return np.dtype(described)

    dtype: DType = build(json.loads(text) if text.startswith("{") else text)
    return dtype


def _stored(dtype: DType) -> DType:
    if dtype.subdtype:
        return np.dtype((_stored(dtype.base), dtype.shape))
    if dtype.names:
        return np.dtype([(name, _stored(dtype[name])) for name in dtype.names])
    if dtype.kind == "U":
        return np.dtype(f"S{dtype.itemsize}")  # no character takes more than 4 bytes in UTF-8
    return np.dtype(f"{dtype.str[0]}i8" if dtype.kind in "mM" else dtype.str)


def _as(array: Array, dtype: DType) -> Array:
    """Convert to the stored form of an array's dtype, or back from it."""
    if array.dtype == dtype:
        return array.view(dtype)
    if "U" not in (array.dtype.kind, dtype.kind) and not dtype.names:
        return array.view(dtype)
    converted = np.zeros(array.shape, dtype)
    if dtype.names:
        for name in dtype.names:
            converted[name] = _as(array[name], dtype[name].base)
    elif array.size:
        recode: Any = bytes.decode if dtype.kind == "U" else str.encode
        texts = [recode(text, "utf-8", "surrogatepass") for text in array.ravel().tolist()]
        converted.reshape(-1)[:] = texts
    return converted
