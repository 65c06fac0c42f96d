"""Finding the objects that several of a module's values share, which must stay one when saved."""

from __future__ import annotations

import contextlib
import enum
import io
import pickle
from collections import deque
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from diel_ipy.serialise.special_cases import is_own_generator
from diel_ipy.workflow.saving.data import is_array


def shared_among(values: Iterable[Any]) -> dict[int, Any]:
    """Return, by id, the outermost changeable objects that more than one of `values` reaches."""
    owners: dict[int, tuple[Any, int]] = {}
    shared: dict[int, Any] = {}

    class Walker(pickle.Pickler):
        owner = 0

        def persistent_id(self, part: Any) -> str | None:
            if isinstance(part, ModuleType) or (callable(part) and not is_changeable(part)):
                return "code"
            claim = (part, self.owner)  # holding it keeps its id from being used again
            if is_changeable(part) and owners.setdefault(id(part), claim)[1] != self.owner:
                shared[id(part)] = part
                return "shared"
            return None

    for number, value in enumerate(values):
        walker = Walker(io.BytesIO(), 5, buffer_callback=lambda _: None)
        walker.owner = number
        with contextlib.suppress(Exception):  # saving it will say what is wrong
            walker.dump(value)
    return shared


def repeats_a_part(value: Any, shared: dict[int, Any]) -> bool:
    """Whether spelling out nested containers would make two objects of one."""
    todo, seen = [value], set()
    for part in todo:
        if len(todo) > 10_000:
            return False  # too large to be spelled out anyway
        if is_changeable(part):
            if id(part) in seen:
                return True
            seen.add(id(part))
        if type(part) in (list, tuple, dict) and (part is value or id(part) not in shared):
            todo += part.values() if type(part) is dict else part
    return False


def holds_any(value: Any, shared: dict[int, Any]) -> bool:
    """Whether a literal has one of the `shared` objects inside it."""
    inside = (
        value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    )
    return any(id(part) in shared or holds_any(part, shared) for part in inside)


def is_changeable(value: Any) -> bool:
    if isinstance(value, list | dict | set | bytearray | deque) or is_array(value):
        return True
    own = type(value).__module__ in ("__main__", "types") or type(value).__name__ == "DataFrame"
    return (own and not isinstance(value, enum.Enum | tuple | type)) or (
        not callable(value) and is_own_generator(value)
    )
