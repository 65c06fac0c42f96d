"""The one serialiser for settings, messages, tuples and results.

Plain pickle cannot carry a class that a cell defines. cloudpickle can, but it overwrites the
notebook's class when an instance comes back, and keeps class attributes from run to run. So a class
is known here by its origin and name, within one `Serialiser`, and built only if it is not known.
"""

from __future__ import annotations

import builtins
import io
import marshal
import pickle
import sys
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, lru_cache, reduce
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from diel_ipy.serialise.origins import is_findable
from diel_ipy.serialise.packed import LARGE, Blob, Packed

ClassKey = tuple[str, str, str]
"""Origin, qualified name, and a token for a class that its name does not lead to."""

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_CACHED: type[Any] = type(cache(abs))
"""What `functools.cache` makes. Pickle knows it only by name."""
_loading: ContextVar[Serialiser] = ContextVar("loading")


class Serialiser:
    """Packs and unpacks values for one run in the kernel, or for one launch on a worker.

    `namespace` holds the globals of the cell of module `origin`, whose classes are the same on
    each of its ranks.
    """

    def __init__(self, origin: str = "", namespace: dict[str, Any] | None = None) -> None:
        self._origin = origin
        self._namespace = {} if namespace is None else namespace
        self._classes: dict[ClassKey, type] = {}
        self._keys: dict[type, ClassKey] = {}
        self._unfilled: set[type] = set()
        self._on_every_rank: set[type] = set()

    def pack(self, value: Any, *, copy: bool = False) -> Packed:
        """Pack `value` for anyone. Large arrays are not copied unless `copy` is set."""
        blobs: list[Blob] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes >= LARGE:
                blobs.append(Blob(bytearray(view) if copy else view))
            return view.nbytes < LARGE

        data = self._dump(value, stays_inside, for_ring=False)
        return (data if len(data) < LARGE else Blob(data), *blobs)

    def unpack(self, packed: Packed, *, copy: bool = False) -> Any:
        """Unpack a value. Its arrays use the memory of `packed` unless `copy` is set."""
        data, *views = (part.view if isinstance(part, Blob) else part for part in packed)
        buffers = [bytearray(v) if copy or memoryview(v).readonly else v for v in views]
        return self.loads(data, buffers)

    def dumps(self, value: Any) -> bytes:
        """Pickle `value` for another rank of this launch, which has the same classes."""
        return self._dump(value, None, for_ring=True)

    def loads(self, data: Any, buffers: list[Any] | None = None) -> Any:
        token = _loading.set(self)
        try:
            return pickle.loads(data, buffers=buffers)
        finally:
            _loading.reset(token)

    def mark_known_to_ring(self) -> None:
        """Note that every rank of the launch has unpacked the classes seen so far."""
        self._on_every_rank = set(self._keys)

    def _dump(self, value: Any, callback: Callable[..., bool] | None, for_ring: bool) -> bytes:
        kind = type(value)
        if kind in _ATOMS or (kind is tuple and _ATOMS.issuperset(map(type, value))):
            return pickle.dumps(value, 5)
        file = io.BytesIO()
        pickler = _Pickler(file, 5, callback)
        pickler.serialiser, pickler.for_ring = self, for_ring
        pickler.dump(value)
        return file.getvalue()

    def _key(self, cls: type) -> ClassKey:
        if cls not in self._keys:
            named = self._named(cls.__qualname__) is cls
            self._remember((self._origin, cls.__qualname__, "" if named else uuid.uuid4().hex), cls)
        return self._keys[cls]

    def _remember(self, key: ClassKey, cls: type) -> None:
        self._classes[key], self._keys[cls] = cls, key

    def _named(self, qualname: str) -> Any:
        first, *rest = qualname.split(".")
        return reduce(lambda at, name: getattr(at, name, None), rest, self._namespace.get(first))

    def _find(self, key: ClassKey) -> type | None:
        origin, qualname, token = key
        if origin == self._origin and not token and isinstance(own := self._named(qualname), type):
            return own
        return self._classes.get(key)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    serialiser: Serialiser
    for_ring: bool

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop the file name, which errors need
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED and (value.__module__ == "__main__" or not _is_named(value)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray) and not value.flags.writeable:
            return value.copy().__reduce_ex__(5)  # or it would arrive read-only
        if type(value) is FunctionType and not is_findable(value.__module__):
            return self._dynamic_function_reduce(value)
        if isinstance(value, type) and not is_findable(value.__module__):
            reduced = cloudpickle.cloudpickle._dynamic_class_reduce(value)
        else:
            reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        origin, _, token = key = self.serialiser._key(value)
        own = origin == self.serialiser._origin and not token
        if self.for_ring and (own or value in self.serialiser._on_every_rank):
            return _known_class, (key,)
        make, (*arguments, _tracker, extra), state, _, _, fill = reduced
        return _find_or_make, (key, make, (*arguments, None, extra)), (fill, state), *_NO_ITEMS


def _is_named(function: Any) -> bool:
    return "<locals>" not in function.__qualname__ and is_findable(function.__module__)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _known_class(key: ClassKey) -> type:
    cls = _loading.get()._find(key)
    if cls is None:
        raise pickle.UnpicklingError(f"this rank has not defined the class {key[1]}")
    return cls


def _find_or_make(key: ClassKey, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    serialiser = _loading.get()
    cls = serialiser._find(key)
    if cls is None:
        cls = make(*arguments)
        serialiser._remember(key, cls)
        serialiser._unfilled.add(cls)
    return cls


def _fill_if_new(cls: type, filling: tuple[Callable[..., object], Any]) -> None:
    unfilled = _loading.get()._unfilled
    if cls in unfilled:
        unfilled.remove(cls)
        fill, state = filling
        fill(cls, state)


_NO_ITEMS = (None, None, _fill_if_new)


def of_this_launch(attribute: str | None = None) -> Any:
    """Stand in for `diel` or its communicator, which a pickled function may have as a global."""
    diel = getattr(builtins, "diel", None)
    return getattr(diel, attribute, None) if attribute else diel
