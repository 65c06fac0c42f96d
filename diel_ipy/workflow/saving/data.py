"""Telling the values that can be written as text from those that need a file of their own."""

from __future__ import annotations

import hashlib
import io
import math
import re
import sys
from collections.abc import Callable
from functools import reduce
from types import CodeType
from typing import Any

import cloudpickle

from diel_ipy.errors import WorkflowError
from diel_ipy.serialise.special_cases import reduce_special

Files = dict[str, bytes]
"""The contents of a folder, by relative path."""

DATA = "data"
SMALL = 200
"""The most items that a value written as text may have."""


def is_literal(value: Any) -> bool:
    """Whether `value` is small, and `ast.literal_eval` would bring it back from its `repr`."""
    todo = [value]
    for count, item in enumerate(todo):
        kind = type(item)
        if count > SMALL:
            return False
        if kind in (tuple, list, dict) and len(item) <= SMALL:
            todo += [*item, *item.values()] if kind is dict else item
        elif not (
            item is None
            or kind is bool
            or (kind is int and item.bit_length() < 1000)
            or (kind is float and math.isfinite(item))
            or (kind is complex and math.isfinite(abs(item)) and item.real and item.imag)
            or (kind in (str, bytes) and len(item) <= 10 * SMALL)
        ):
            return False
    return True


def is_array(value: Any) -> bool:
    """Whether `value` is a plain NumPy array that a `.npy` file holds without a pickle."""
    numpy = sys.modules.get("numpy")
    return bool(numpy) and type(value) is sys.modules["numpy"].ndarray and not value.dtype.hasobject


def as_numbers(value: Any) -> tuple[Any, str] | None:
    """Return a NumPy scalar or small array as Python's numbers and a dtype, if that is exact."""
    numpy = sys.modules.get("numpy")
    if numpy and (
        isinstance(value, numpy.generic)
        or (is_array(value) and value.ndim and value.flags.c_contiguous)
    ):
        dtype = value.dtype
        if 0 < value.size <= 20 and dtype.kind in "bif" and dtype.isnative and dtype.itemsize <= 8:
            return (value.tolist(), dtype.name) if numpy.isfinite(value).all() else None
    return None


def is_importable(value: Any) -> bool:
    """Whether another process finds a function or class under its own name."""
    home, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(home, str) and isinstance(name, str)) or home == "__main__":
        return False
    found = reduce(lambda at, part: getattr(at, part, None), name.split("."), sys.modules.get(home))
    return found is value and home not in cloudpickle.list_registry_pickle_by_value()


def dumped(
    value: Any, label: str, module: str, name_of: Callable[[Any], str | None]
) -> tuple[bytes, str]:
    """Return the contents and suffix of a file. What `name_of` names is left out of a pickle."""
    file = io.BytesIO()
    if is_array(value):
        sys.modules["numpy"].save(file, value)
        return file.getvalue(), ".npy"

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> str | None:
            return name_of(part)

        def reducer_override(self, part: Any) -> Any:
            special = type(part) is not CodeType and reduce_special(part)  # no paths in the file
            return special or super().reducer_override(part)

    try:
        Pickler(file, 5).dump(value)
    except WorkflowError:
        raise
    except Exception as error:
        raise WorkflowError(
            f"module {module!r} uses {label!r}, a {type(value).__name__}, which cannot be saved"
            f" ({error}).\nMake it inside the module instead."
        ) from None
    return file.getvalue(), ".pickle"


def add_file(files: Files, label: str, data: bytes, suffix: str) -> str:
    """Its name holds a hash, so texts that name the same file mean the same value."""
    name = f"{DATA}/{identifier(label):.60}-{hashlib.sha256(data).hexdigest()[:12]}{suffix}"
    files[name] = data
    return name


def identifier(label: str) -> str:
    return re.sub(r"\W+", "_", label).strip("_") or "value"
