"""Telling apart the classes that one cell defines under one name, on different ranks or members."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from diel_ipy.serialise.cells import nested, variables_of


def likeness(cls: type) -> str:
    """Return a digest of a class's code, its plain attributes, and the globals that it reads."""
    digest = hashlib.blake2b(digest_size=12)
    for part in _parts(cls, set()):
        try:
            digest.update(pickle.dumps(part, 5))
        except Exception:  # it is left out, like `diel` or a communicator
            continue
    return digest.hexdigest()


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    value = getattr(value, "fget" if isinstance(value, property) else "__func__", value)
    if id(value) in seen or isinstance(value, ModuleType):
        return
    own = getattr(value, "__module__", None) == "__main__"
    if isinstance(value, type) and own:
        seen.add(id(value))
        yield value.__qualname__, tuple(vars(value).get("__annotations__", ()))
        members = [item for name, item in vars(value).items() if not name.startswith("__")]
        members += [item for item in vars(value).values() if isinstance(item, FunctionType)]
        for member in (*value.__bases__, *members):
            yield from _parts(member, seen)
    elif isinstance(value, FunctionType) and own:
        seen.add(id(value))
        for block in nested(value.__code__):
            yield block.co_code, repr([c for c in block.co_consts if not hasattr(c, "co_code")])
        for used in (value.__defaults__, *variables_of(value).values()):
            yield from _parts(used, seen)
    elif not callable(value):
        yield value
