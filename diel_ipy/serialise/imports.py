"""What a packed value will need where it is unpacked."""

from __future__ import annotations

import contextlib
import sys
from types import FunctionType, ModuleType
from typing import Any

from diel_ipy.serialise.origins import is_findable, is_installed
from diel_ipy.serialise.values import Pickler, Serialiser


def imports_of(value: Any) -> tuple[list[str], list[FunctionType]]:
    """Return the modules that unpacking `value` imports, and the user's functions in it."""
    pickler = _Noting(_Nowhere(), 5, lambda buffer: False)
    pickler.serialiser, pickler.for_ring, pickler.as_module = Serialiser(), False, True
    pickler.modules, pickler.functions = set(), []
    with contextlib.suppress(Exception):  # packing it says what is wrong, and better
        pickler.dump(value)
    return sorted(pickler.modules), pickler.functions


class _Nowhere:
    def write(self, data: Any) -> None:
        pass


class _Noting(Pickler):
    modules: set[str]
    functions: list[FunctionType]

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename):
            self.functions.append(value)
        if isinstance(value, ModuleType):
            name = value.__name__
        elif reduced is NotImplemented and callable(value):  # it goes by its name
            name = getattr(value, "__module__", None) or ""
        else:
            return reduced
        if name in sys.modules and is_findable(name):
            self.modules.add(name)
        return reduced
