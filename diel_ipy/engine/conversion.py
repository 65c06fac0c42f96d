"""Changing the dtype of a boundary's values, without changing the values."""

from __future__ import annotations

from typing import Any

import numpy as np


def converted(values: Any, dtype: np.dtype[Any], holder: str) -> np.ndarray[Any, Any]:
    """Return `values` as `dtype`. Floats may lose digits, and nothing else may change."""
    array = np.asarray(values)
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{holder} holds {dtype} numbers, and cannot take {array.dtype} values")
    real = array.real if dtype.kind != "c" else array
    with np.errstate(all="ignore"):
        result = real.astype(dtype)
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            kept = (np.isfinite(result) == np.isfinite(array)) & ((real == array) | np.isnan(real))
        else:
            kept = (result == array) & (result.real.astype(array.dtype) == array)
    if not kept.all():
        raise ValueError(
            f"{holder} holds {dtype}, which would change the value {array[~kept].flat[0]}."
            " Declare the boundary with a dtype that fits, or round the values first."
        )
    return result


def copy_into(out: Any, values: np.ndarray[Any, Any], holder: str) -> Any:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not a {type(out).__name__}")
    if out.size != values.size:
        raise ValueError(f"{holder} has {values.size} values here, but out has {out.size}")
    out[...] = converted(values, out.dtype, "the array given as out").reshape(out.shape)
    return out
