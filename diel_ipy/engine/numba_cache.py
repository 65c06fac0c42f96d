"""Compiling a user's numba function once for all ranks and runs of a cluster.

numba's own cache goes by the source file, and so serves old code when a global, which numba treats
as a constant, has changed. This one goes by the code and by the values that it reaches.
"""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from diel_ipy.serialise.cells import nested, variables_of
from diel_ipy.serialise.origins import is_installed


def _essence(value: Any, words: frozenset[str], seen: set[int]) -> Iterator[Any]:
    """Yield all that the compiled code can depend on. `words` are the attributes it may use."""
    if hasattr(value, "py_func") and hasattr(value, "targetoptions"):
        yield repr(sorted(value.targetoptions.items())), repr(value.locals)
        yield [] if value._can_compile else repr(value.signatures)
        value = value.py_func
    if isinstance(value, FunctionType | ModuleType):
        if id(value) in seen:
            yield value.__name__
            return
        seen = seen | {id(value)}
    if isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename):
        blocks = list(nested(value.__code__))
        for block in blocks:
            constants = [c for c in block.co_consts if not hasattr(c, "co_code")]
            yield (
                block.co_code,
                repr(constants),
                block.co_names,
                block.co_varnames,
                block.co_argcount,
            )
        yield value.__qualname__, value.__defaults__
        words = frozenset(word for block in blocks for word in block.co_names)
        for used in variables_of(value).values():
            yield from _essence(used, words, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not is_installed(getattr(value, "__file__", None) or "<frozen "):
            for word in sorted(words & vars(value).keys()):
                yield from _essence(getattr(value, word), words, seen)
    elif isinstance(value, type) and not value.__module__.startswith(("builtins", "num")):
        raise pickle.PicklingError("a class of the user's may change under the same name")
    else:
        yield value


class _Cache:
    """Has the methods that a numba dispatcher calls on its cache."""

    def __init__(self, dispatcher: Any, folder: Path) -> None:
        self._dispatcher, self.cache_path = dispatcher, folder

    def _path(self, signature: Any) -> Path | None:
        try:
            parts = _essence(self._dispatcher, frozenset(), set())
            data = b"".join(pickle.dumps(part) for part in (repr(signature), *parts))
        except Exception:  # what cannot be compared is compiled each time
            return None
        return self.cache_path / f"numba-{hashlib.sha256(data).hexdigest()}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        if (path := self._path(signature)) is None or not path.exists():
            return None
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))

    def save_overload(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if result.lifted or result.objectmode or result.library.has_dynamic_globals:
            return
        if (path := self._path(signature)) is not None:
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(dumps(result._reduce()))
            partial.replace(path)

    def flush(self) -> None:
        """Nothing is ever stale."""


def install(folder: Path, module: ModuleType) -> None:
    """Give each of the user's dispatchers this cache. `module` is `numba.core.dispatcher`."""
    kind = module.Dispatcher
    initialise, enable_own, rebuild = kind.__init__, kind.enable_caching, kind._rebuild.__func__

    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialise(self, *arguments, **keywords)
        if not is_installed(self.py_func.__code__.co_filename):
            self._cache = _Cache(self, folder)

    def enable_caching(self: Any) -> None:
        if not isinstance(self._cache, _Cache):
            enable_own(self)

    def _rebuild(cls: Any, /, **state: Any) -> Any:
        # By its id, numba would hand back an earlier run's dispatcher, with that run's globals.
        return rebuild(cls, **{**state, "uuid": os.urandom(16).hex()})

    kind.__init__, kind.enable_caching, kind._rebuild = (
        __init__,
        enable_caching,
        classmethod(_rebuild),
    )
