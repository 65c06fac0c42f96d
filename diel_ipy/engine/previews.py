"""Short texts of the data in a call to MPI. Making one never raises, and changes nothing."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from diel_ipy.executive.messages import RECORDED_RANKS

_LETTERS, _VALUES = 48, 6
_UNKNOWN = ("?",)


def of_object(value: Any, pieces: int = 0) -> tuple[str, ...]:
    """With `pieces`, `value` has an item for each rank. An iterator's are not looked at."""
    try:
        if pieces and isinstance(value, list | tuple | range | np.ndarray):
            return tuple(map(_text, value[:RECORDED_RANKS]))
        return (_text(value),)
    except Exception:
        return _UNKNOWN


def of_buffer(given: Any, pieces: int = 0) -> tuple[str, ...]:
    """`given` is as mpi4py takes it. With `pieces`, it is cut into one for each rank."""
    if given is None:
        return ()
    try:
        data, *rest = given if isinstance(given, list | tuple) else [given]
        values = np.asarray(memoryview(data)).ravel("K")
        pieces = pieces or 1
        counts = [item for item in rest if isinstance(item, int)]
        each = counts[0] if counts else len(values) // pieces
        starts = (piece * each for piece in range(min(pieces, RECORDED_RANKS)))
        return tuple(_text(values[start : start + each]) for start in starts)
    except Exception:
        return _UNKNOWN


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        more = f" … {value.size:,} in all" if value.size > _VALUES else ""
        text = f"[{' '.join(map(_text, value.flat[: 3 if more else _VALUES]))}{more}]"
    elif isinstance(value, float | np.floating):
        text = f"{value:.4g}"
    else:
        text = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= _LETTERS else text[: _LETTERS - 1] + "…"
