"""Layouts as they are written: "block,*", "cyclic(4),block onto 2x3", `Weighted([3, 1, 2])`."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from diel_ipy.errors import counted, nearest

PROXY = "proxy"
_WORDS = ("block", "cyclic", "weighted", PROXY)
_AXIS = re.compile(r"(\*|block|cyclic|weighted)(?:\((.*)\))?")


class Axis(NamedTuple):
    kind: str
    """"*", "block", "cyclic" or "weighted"."""
    run: int = 1
    """How many neighbouring indices a cyclic axis deals at a time."""
    weights: tuple[float, ...] = ()

    def __str__(self) -> str:
        if self.weights:
            return f"weighted({','.join(repr(w).removesuffix('.0') for w in self.weights)})"
        return self.kind if self.run == 1 else f"cyclic({self.run})"


class Layout(NamedTuple):
    """A built-in layout. Its `axes` end with the last that is distributed, so a proxy has none."""

    axes: tuple[Axis, ...]
    onto: tuple[int, ...] = ()
    """The ranks along each distributed axis, if they were given. 0 is as many as it takes."""

    def __str__(self) -> str:
        grid = "x".join(str(ranks or "*") for ranks in self.onto)
        return (",".join(map(str, self.axes)) or PROXY) + (grid and f" onto {grid}")

    @property
    def family(self) -> str:
        """The layout without its weights and grid, which is how help functions are filed."""
        return ",".join(a.kind if a.weights else str(a) for a in self.axes) or PROXY

    def grid(self, size: int) -> tuple[int, ...]:
        """Return the number of ranks along each of `axes`. Ranks fill the grid row by row."""
        spread = [axis for axis in self.axes if axis.kind != "*"]
        onto = self.onto or (0,) * len(spread)
        fixed = [len(axis.weights) or ranks for axis, ranks in zip(spread, onto, strict=True)]
        taken = math.prod(filter(None, fixed))
        if spread and (size % taken if 0 in fixed else size != taken):
            wanted = f"a multiple of {taken} ranks" if 0 in fixed else counted(taken, "rank")
            raise ValueError(f"layout {str(self)!r} is for {wanted}, but the module has {size}")
        free = iter(_factors(size // taken, fixed.count(0)))
        filled = iter([ranks or next(free) for ranks in fixed])
        return tuple(1 if axis.kind == "*" else next(filled) for axis in self.axes)

    def fitted(self, size: int) -> Layout:
        """Return the nearest layout that suits `size` ranks, for a module that is resized."""
        try:
            self.grid(size)
        except ValueError:
            *others, last = self.axes
            if any(last.weights[:size]) and all(axis.kind == "*" for axis in others):
                mean = sum(last.weights) / len(last.weights)
                return Layout(
                    (*others, last._replace(weights=(*last.weights, *[mean] * size)[:size]))
                )
            return Layout(tuple(Axis("block") if axis.weights else axis for axis in self.axes))
        return self


class Weighted(str):
    """Blocks along `axis`, one for each rank, whose lengths are in proportion to `weights`."""

    weights: tuple[float, ...]
    axis: int

    def __new__(cls, weights: Iterable[float], axis: int = 0) -> Weighted:
        if not isinstance(axis, numbers.Integral) or axis < 0:
            raise ValueError(f"the axis of a weighted layout counts from 0, and cannot be {axis!r}")
        checked = _weights(weights)
        self = super().__new__(cls, "*," * axis + str(Axis("weighted", weights=checked)))
        self.weights, self.axis = checked, axis
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Weighted, (self.weights, self.axis)


def parse(text: str, registered: Iterable[str] = (), bare: bool = False) -> Layout:
    """Read a built-in layout. With `bare`, "weighted" needs no weights."""
    names, onto, grid = "".join(text.lower().split()).partition("onto")
    axes = []
    for word in re.split(r",(?![^(]*\))", names) if names != PROXY else ():
        if not (found := _AXIS.fullmatch(word)):
            raise ValueError(
                f"{text!r} is no layout. Give each axis as block, cyclic, cyclic(N),"
                " weighted(W,...) or *, or use 'proxy' or a name from diel.register_layout."
                f"{nearest(word, (*_WORDS, *registered))}"
            )
        axes.append(Axis(word) if bare and word == "weighted" else _axis(text, *found.groups()))
    while axes and axes[-1].kind == "*":
        axes.pop()
    spread = [axis for axis in axes if axis.kind != "*"]
    if not onto:
        return Layout(tuple(axes))
    counts = grid.split("x")
    if len(counts) != len(spread) or not all(re.fullmatch(r"\*|[1-9][0-9]*", c) for c in counts):
        raise ValueError(
            f"in layout {text!r}, 'onto' takes a number of ranks, or *, for each distributed axis,"
            " as in 'block,block onto 2x3'"
        )
    ranks = tuple(0 if count == "*" else int(count) for count in counts)
    if any(a.weights and n not in (0, len(a.weights)) for a, n in zip(spread, ranks, strict=True)):
        raise ValueError(f"in layout {text!r}, an axis needs one weight for each of its ranks")
    return Layout(tuple(axes), ranks)


def _axis(text: str, kind: str, argument: str | None) -> Axis:
    if kind == "weighted":
        try:
            weights = [float(word) for word in (argument or "").split(",")]
        except ValueError:
            raise ValueError(f"layout {text!r} needs numbers, as in 'weighted(3,1,2)'") from None
        return Axis(kind, weights=_weights(weights))
    if argument is None:
        return Axis(kind)
    if kind != "cyclic" or not re.fullmatch("[1-9][0-9]*", argument):
        raise ValueError(f"in layout {text!r}, only cyclic takes a length, which is 1 or more")
    return Axis(kind, int(argument))


def _weights(given: Any) -> tuple[float, ...]:
    items = list(given) if isinstance(given, Iterable) else []
    valid = all(isinstance(item, numbers.Real) and 0 <= float(item) < math.inf for item in items)
    if not valid or not any(items):
        raise ValueError(
            "weights are one finite number for each rank, none negative and not all 0,"
            f" such as [3, 1, 2], not {given!r:.80}"
        )
    return tuple(map(float, items))


def _factors(size: int, count: int) -> tuple[int, ...]:
    """Return `count` factors of `size`, largest first, with the largest as small as can be."""
    if count <= 1:
        return (size,) * count
    splits = ((n, *_factors(size // n, count - 1)) for n in range(1, size + 1) if not size % n)
    return next(split for split in splits if split[0] >= split[1])
