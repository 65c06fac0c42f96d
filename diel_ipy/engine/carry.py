"""What a loop of steps carries, as it stands at a resize or a checkpoint.

A rank that joins, or a run that resumes, finds its arrays under the names that they had at the top
of the module. So what the call of `steps` names follows that name, as through `a, b = b, a` or
`self.u, self.v = self.v, self.u`. A swap that cannot be followed is an error.
"""

from __future__ import annotations

import dis
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any
from weakref import ref

from diel_ipy.engine import variables
from diel_ipy.engine.variables import Path


class Carry:
    """`caller` is the frame that is calling `steps`."""

    def __init__(self, given: Any, caller: FrameType) -> None:
        self._given = given if isinstance(given, list) else carried(given)
        self._first = carried(self._given)
        self._whole: Path | None = None
        """What holds all of it, as in `carry=fields`."""
        self._paths: dict[int, Path] = {}
        self._arrays: list[tuple[Path, ref[Any]]] = []
        """Each way to a distributed array, carried or not, and what it led to at first."""
        if not self._first:
            return
        names, words = _arguments(caller.f_code, caller.f_lasti)
        ways = defaultdict(list)
        for path, value in variables.named(caller, names):
            ways[id(value)].append(path)
        self._whole = _meant(ways[id(given)], words)
        self._paths = {id(i): way for i in self._first if (way := _meant(ways[id(i)], words))}
        self._arrays = [(path, ref(a)) for path, a in variables.in_use(caller) if _is_array(a)]

    def __bool__(self) -> bool:
        return bool(self._first)

    def now(self) -> list[Any]:
        if self._whole:
            items = carried(self._whole.value())
        else:
            paths = self._paths
            items = carried([paths[id(i)].value() if id(i) in paths else i for i in self._given])
        if len(items) != len(self._first):
            raise ValueError(
                f"this loop began with {len(self._first)} things to carry, and now has"
                f" {len(items)}. Keep them apart, and as many: copy values with a.local = b.local."
            )
        self._check_swaps(items)
        return items

    def _check_swaps(self, items: list[Any]) -> None:
        """A variable that merely names another array now, as that of an inner loop, is no swap."""
        ways = [(path, first(), path.value()) for path, first in self._arrays]
        moves = [(path, a, b) for path, a, b in ways if a is not b and a is not None]
        left, taken = {id(a) for _, a, _ in moves}, {id(b) for _, _, b in moves}
        was, now = ({id(item): n for n, item in enumerate(each)} for each in (self._first, items))
        swapped = [(path, id(a), id(b)) for path, a, b in moves if id(a) in taken and id(b) in left]
        if lost := [str(path) for path, a, b in swapped if was.get(a) != now.get(b)]:
            raise ValueError(
                f"{' and '.join(dict.fromkeys(lost))} have traded arrays since this loop began, and"
                " what it carries has not, so a rank that joins or a run that resumes would mix"
                " them up.\nName them in the call, as in diel.steps(carry=[a, b]), or trade their"
                " contents with a.swap(b)."
            )


def _meant(paths: list[Path], words: frozenset[Any]) -> Path | None:
    """Return the one that the call spells out; or the only one, as for `carry=model.fields()`."""
    spelt = [path for path in paths if words.issuperset(path.keys)]
    return spelt[0] if spelt else paths[0] if len(paths) == 1 else None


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


@lru_cache(maxsize=16)
def _arguments(code: CodeType, offset: int) -> tuple[tuple[str, ...], frozenset[Any]]:
    """Return the variables read in the text of the call at `offset`, and all its names and keys."""
    placed = [(one, _span(one.positions)) for one in dis.get_instructions(code)]
    start, end = next(span for one, span in reversed(placed) if one.offset <= offset)
    names: list[str] = []
    keys = []
    for one, (first, last) in placed:
        if one.offset < offset and start <= first and last <= end:
            if one.opname.startswith(("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")):
                names += one.argval if isinstance(one.argval, tuple) else [one.argval]
            elif one.opname in ("LOAD_ATTR", "LOAD_CONST", "LOAD_SMALL_INT"):
                keys.append(one.argval)
    return tuple(dict.fromkeys(names)), frozenset([*names, *filter(_is_key, keys)])


def _is_key(value: Any) -> bool:
    return isinstance(value, str | int)


def _span(at: dis.Positions | None) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (n or 0 for n in at or (0, 0, 0, 0))
    return (line, column), (end_line, end_column)
