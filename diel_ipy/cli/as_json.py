"""A run as strict JSON, in ASCII."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from os import PathLike
from typing import Any

from diel_ipy.records import MISSING


def as_json(state: str, results: Mapping[str, list[Any]], error: str | None) -> str:
    extra = {"error": error} if error else {}
    return json.dumps({"state": state, "results": _plain(results, ()), **extra}, allow_nan=False)


def _plain(value: Any, within: tuple[int, ...]) -> Any:
    """`within` has the ids of the containers around `value`, which may hold itself."""
    if value is None or value is MISSING:
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, str | int):
        return value
    if id(value) in within or len(within) > 100:
        return "..."
    within += (id(value),)
    if isinstance(value, Mapping):
        pairs = [[_key(key), _plain(item, within)] for key, item in value.items()]
        return keyed if len(keyed := dict(pairs)) == len(pairs) else pairs  # as for 1 and "1"
    if isinstance(value, list | tuple | range):
        return [_plain(item, within) for item in value]
    simpler = _simpler(value)
    return repr(value) if type(simpler) is type(value) else _plain(simpler, within)


def _simpler(value: Any) -> Any:
    if isinstance(value, type):
        return value
    if (code := getattr(getattr(value, "dtype", None), "char", None)) in ("M", "g"):
        return value.astype(str if code == "M" else float).tolist()  # dates, and long doubles
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: item if isinstance(item, int | float) else math.inf)
    if isinstance(value, PathLike):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("tolist", "to_dict", "isoformat"):  # NumPy, pandas, dates
        if callable(convert := getattr(value, method, None)):
            return convert()
    return value


def _key(key: Any) -> str:
    plain = _plain(key, ())
    return plain if isinstance(plain, str) else json.dumps(plain)
