"""Distribution help: what two ranks share. Users may add layouts, and faster help for a pair."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diel_ipy.layouts.distribution import Distribution, Owner, Regular, Shape, Tabled
from diel_ipy.layouts.indices import Array, Box, box_of, common, picked, same, shape_of
from diel_ipy.layouts.notation import parse


class Part(NamedTuple):
    """What one rank owns: a `range` or an array of global indices for each axis."""

    rank: int
    indices: Box


class Relation(NamedTuple):
    """The elements at `take` in the source's `local` go to those at `put` in the target's.

    Each has a slice, a range or an array of positions for each axis.
    """

    take: Any
    put: Any


class Assembly(NamedTuple):
    """`pack(local, message)` fills a message, and `unpack(message, local)` empties it.

    The message has the array's axes, and along each the shared indices in rising order. So either
    function may be left out, and works with the built-in one on the other side.
    """

    pack: Callable[[Array, Array], object] | None = None
    unpack: Callable[[Array, Array], object] | None = None


Help = Callable[[Part, Part, Any], Relation | Assembly | None]
"""Takes the source, the target and a hint. None leaves the pair to the built-in help."""


class Registry:
    """The layouts and help functions that one rank has registered."""

    def __init__(self) -> None:
        self._owners: dict[str, Owner] = {}
        self._helps: dict[tuple[str, str], Help] = {}

    def add_layout(self, name: str, owner: Owner) -> None:
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a layout's name is one word, such as 'snake', not {name!r}")
        if _is_built_in(name):
            raise ValueError(f"{name!r} is a built-in layout. Choose another name.")
        self._owners[name] = owner

    def add_help(self, source: str, target: str, function: Help) -> None:
        # The source of a transfer may have a layout that only its own module has registered.
        foreign = _text(source).isidentifier() and not _is_built_in(source)
        self._helps[source if foreign else self._family(source), self._family(target)] = function

    def help_for(self, source: Distribution, target: Distribution) -> Help | None:
        return self._helps.get((source.family, target.family))

    def distribute(
        self, layout: str, shape: Shape, size: int, elastic: bool = False
    ) -> Distribution:
        """An `elastic` module's weights and grids give way to its size."""
        if _text(layout) in self._owners:
            return Tabled(layout, self._owners[layout], shape, size)
        parsed = parse(layout, self._owners)
        return Regular(parsed.fitted(size) if elastic else parsed, shape, size)

    def _family(self, layout: str) -> str:
        if _text(layout) in self._owners:
            return layout
        return parse(layout, self._owners, bare=True).family


def _is_built_in(layout: str) -> bool:
    try:
        parse(layout, bare=True)
    except ValueError:
        return False
    return True


def _text(layout: Any) -> str:
    if not isinstance(layout, str):
        raise TypeError(
            f"a layout is text, such as 'block,*', or a dl.Weighted, not {layout!r:.60}"
        )
    return layout


def check_hint(hint: Any) -> None:
    if isinstance(hint, tuple):
        for item in hint:
            check_hint(item)
    elif hint is not None and type(hint) not in (bool, int, float, str, bytes):
        raise TypeError(f"a hint is a number, a string or a tuple of those, not {hint!r:.60}")


def relate(source: Box, target: Box) -> Relation | None:
    """The built-in help. Return None if the boxes share nothing."""
    pairs = []
    for ours, theirs in zip(source, target, strict=True):
        pairs.append(common(ours, theirs))
        if not len(pairs[-1][0]):
            return None
    return Relation(*zip(*pairs, strict=True))


def consult(
    function: Help, source: Part, target: Part, hint: Any
) -> tuple[Relation | None, Assembly | None]:
    """Ask a user's help function about two parts, and check what it says."""
    answer: Any = function(source, target, hint)
    if answer is None or isinstance(answer, Assembly):
        return relate(source.indices, target.indices), answer
    blame = f"the help function is wrong from rank {source.rank} to rank {target.rank}"
    if not isinstance(answer, Relation):
        raise TypeError(f"{blame}: it gave {answer!r:.60}, not a dl.Relation, dl.Assembly or None")
    try:
        take = box_of(answer.take, shape_of(source.indices))
        put = box_of(answer.put, shape_of(target.indices))
    except ValueError as error:
        raise ValueError(f"{blame}: {error}") from None
    if not all(map(len, take)) and not all(map(len, put)):
        return None, None
    for axis, (taken, placed) in enumerate(zip(take, put, strict=True)):
        if not same(picked(source.indices[axis], taken), picked(target.indices[axis], placed)):
            raise ValueError(f"{blame}: take and put are different elements, on axis {axis}")
        if not isinstance(taken, range) and len(np.unique(taken)) < len(taken):
            raise ValueError(f"{blame}: it repeats an element, on axis {axis}")
    return Relation(take, put), None
