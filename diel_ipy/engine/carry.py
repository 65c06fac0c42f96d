"""What a loop of steps carries, as it stands at a resize or a checkpoint.

A rank that joins, or a run that resumes, finds its arrays under the names that they had at the top
of the module. So what the call of `steps` names by a variable follows that variable, as through
`a, b = b, a`.
"""

from __future__ import annotations

import dis
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any


class Carry:
    """`caller` is the frame that is calling `steps`."""

    def __init__(self, given: Any, caller: FrameType) -> None:
        self._given = given if isinstance(given, list) else carried(given)
        self._first = carried(self._given)
        self._names: dict[int, str] = {}
        for name in _arguments(caller.f_code, caller.f_lasti) if self._first else ():
            value = _value(caller, name)
            if value is given or any(value is item for item in self._first):
                self._names[id(value)] = name
        self._whole = self._names.get(id(given))
        """The variable that holds all of it, as in `carry=fields`."""
        self._caller = caller if self._names else None

    def __bool__(self) -> bool:
        return bool(self._first)

    def now(self) -> list[Any]:
        items = self._given
        if (caller := self._caller) and self._whole:
            items = _value(caller, self._whole)
        elif caller:
            names = [self._names.get(id(item)) for item in items]
            items = [_value(caller, n) if n else item for n, item in zip(names, items, strict=True)]
        items = carried(items)
        if len(items) != len(self._first):
            raise ValueError(
                f"this loop began with {len(self._first)} things to carry, and now has"
                f" {len(items)}. Keep them apart, and as many: copy values with a.local = b.local."
            )
        return items


def carried(given: Any) -> list[Any]:
    """Return each thing in `given` once, or raise if one cannot be carried."""
    alone = isinstance(given, dict) or hasattr(given, "dtype") or not isinstance(given, Iterable)
    items = [given] if alone else list(given)
    for item in items:
        if isinstance(item, dict):
            for key in (key for key, value in item.items() if _is_array(value)):
                raise TypeError(
                    f"a carried dict is copied from rank 0, so it cannot hold the distributed array"
                    f" {key!r}. Name the array itself in carry."
                )
        elif not _is_array(item):
            raise TypeError(
                f"carry takes distributed arrays and dicts, not a {type(item).__name__}."
                " Make it with diel.array, or put it in a dict if it is the same on all ranks."
            )
    return list({id(item): item for item in items}.values())


def _is_array(item: Any) -> bool:
    return hasattr(type(item), "_resize")


def _value(frame: FrameType, name: str) -> Any:
    return frame.f_locals.get(name, frame.f_globals.get(name))


@lru_cache(maxsize=16)
def _arguments(code: CodeType, offset: int) -> tuple[str, ...]:
    """Return the variables that are read within the text of the call at `offset`."""
    placed = [(one, _span(one.positions)) for one in dis.get_instructions(code)]
    start, end = next(span for one, span in reversed(placed) if one.offset <= offset)
    names: list[str] = []
    for one, (first, last) in placed:
        reads = one.opname.startswith(("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"))
        if reads and one.offset < offset and start <= first and last <= end:
            names += one.argval if isinstance(one.argval, tuple) else [one.argval]
    return tuple(names)


def _span(at: dis.Positions | None) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (n or 0 for n in at or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)
