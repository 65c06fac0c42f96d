"""The one serialiser for settings, messages, tuples and results.

Plain pickle cannot carry a class that a cell defines. cloudpickle can, but it overwrites the
notebook's class when an instance comes back, and keeps class attributes from run to run. So a class
is known here by its origin and name, within one `Serialiser`, and built only if it is not known.
"""

from __future__ import annotations

import builtins
import io
import pickle
import sys
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from enum import Enum
from functools import reduce
from types import FunctionType
from typing import Any

import cloudpickle

from diel_ipy.serialise.likeness import likeness
from diel_ipy.serialise.origins import is_findable
from diel_ipy.serialise.packed import LARGE, Blob, Packed
from diel_ipy.serialise.special_cases import reduce_special

ClassKey = tuple[str, str, str, str]
"""Origin, qualified name, a token if that name does not lead to the class, and `likeness`."""

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_FEW = 16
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

    def pack(self, value: Any, *, copy: bool = False, as_module: bool = False) -> Packed:
        """Pack `value` for anyone. Large arrays are not copied unless `copy` is set.

        `as_module` is for what a module takes from the notebook: it joins the module's globals.
        """
        if _is_plain(value):
            data = pickle.dumps(value, 5)
            return (data if len(data) < LARGE else Blob(data),)
        blobs: list[Blob] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if view.nbytes >= LARGE:
                blobs.append(Blob(bytearray(view) if copy else view))
            return view.nbytes < LARGE

        data = self._dump(value, stays_inside, as_module=as_module)
        return (data if len(data) < LARGE else Blob(data), *blobs)

    def unpack(self, packed: Packed, *, copy: bool = False) -> Any:
        """Unpack a value. Its arrays use the memory of `packed` unless `copy` is set."""
        if len(packed) == 1 and type(packed[0]) is bytes:
            return self.loads(packed[0])
        data, *views = (part.view if isinstance(part, Blob) else part for part in packed)
        buffers = [bytearray(v) if copy or memoryview(v).readonly else v for v in views]
        return self.loads(data, buffers)

    def dumps(self, value: Any) -> bytes:
        """Pickle `value` for another rank of this launch, which has the same classes."""
        if type(value) in _ATOMS or _is_plain(value):
            return pickle.dumps(value, 5)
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
        for cls in self._keys:
            if cls.__module__ == "__main__":  # so that plain pickle can find it too
                self._namespace.setdefault(cls.__qualname__, cls)

    def _dump(
        self,
        value: Any,
        callback: Callable[..., bool] | None,
        for_ring: bool = False,
        as_module: bool = False,
    ) -> bytes:
        if _holds_only_data(value):
            return pickle.dumps(value, 5, buffer_callback=callback)
        file = io.BytesIO()
        pickler = Pickler(file, 5, callback)
        pickler.serialiser, pickler.for_ring, pickler.as_module = self, for_ring, as_module
        pickler.dump(value)
        return file.getvalue()

    def _key(self, cls: type) -> ClassKey:
        if cls not in self._keys:
            named = self._named(cls.__qualname__) is cls
            token = "" if named else uuid.uuid4().hex
            self._remember((self._origin, cls.__qualname__, token, ""), cls)
        return self._keys[cls]

    def _remember(self, key: ClassKey, cls: type) -> None:
        self._classes[key], self._keys[cls] = cls, key

    def _named(self, qualname: str) -> Any:
        first, *rest = qualname.split(".")
        return reduce(lambda at, name: getattr(at, name, None), rest, self._namespace.get(first))

    def _find(self, key: ClassKey) -> type | None:
        origin, qualname, token, its_likeness = key
        own = None if token else self._named(qualname)
        if isinstance(own, type) and (origin == self._origin or likeness(own) == its_likeness):
            return own
        return self._classes.get(key)


def _is_plain(value: Any) -> bool:
    """Whether `value` is an atom or a short tuple of them, as most messages and tuples are."""
    if type(value) is tuple and len(value) <= _FEW:
        return _ATOMS.issuperset(map(type, value))
    return type(value) in _ATOMS


def _holds_only_data(value: Any, depth: int = 2) -> bool:
    """Whether a short look shows that plain pickle, which starts far faster, will do."""
    kind = type(value)
    if kind in (tuple, list, dict):
        if not depth or len(value) > _FEW:
            return False
        for item in (*value, *value.values()) if kind is dict else value:
            if type(item) not in _ATOMS and not _holds_only_data(item, depth - 1):
                return False
        return True
    if (numpy := sys.modules.get("numpy")) is None:
        return False
    if kind is numpy.ndarray:
        return bool(value.flags.writeable and value.dtype.isbuiltin == 1 and value.dtype != object)
    return kind in (numpy.float64, numpy.int64)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    serialiser: Serialiser
    for_ring: bool
    as_module: bool

    def reducer_override(self, value: Any) -> Any:
        if special := reduce_special(value):
            return special
        if self.as_module and type(value) is FunctionType:
            notebooks = value.__globals__.get("__name__") == "__main__"
            self.globals_ref.setdefault(id(value.__globals__), _LAUNCH_GLOBALS if notebooks else {})
        if type(value) is FunctionType and not is_findable(value.__module__):
            return self._dynamic_function_reduce(value)
        if isinstance(value, type) and not is_findable(value.__module__):
            reduced = cloudpickle.cloudpickle._dynamic_class_reduce(value)
        else:
            reduced = super().reducer_override(value)
        if not isinstance(value, type) or reduced is NotImplemented or len(reduced) < 6:
            return reduced
        origin, qualname, token, _ = key = self.serialiser._key(value)
        own = origin == self.serialiser._origin and not token
        if self.for_ring and (own or value in self.serialiser._on_every_rank):
            return _known_class, (key,)
        if own:  # its attributes may depend on the rank or the settings
            key = origin, qualname, token, likeness(value)
        make, (*arguments, _tracker, extra), state, _, _, fill = reduced
        members = value.__members__.items() if issubclass(value, Enum) else ()
        extras = {
            name: {k: v for k, v in vars(one).items() if k[0] != "_"} for name, one in members
        }
        making = (key, make, (*arguments, None, extra))
        return _find_or_make, making, (fill, state, extras), *_NO_ITEMS


class _LaunchGlobals:
    """Arrives as the globals of the module's cell, which the notebook's functions then share."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _launch_globals, ()


_LAUNCH_GLOBALS = _LaunchGlobals()


def _launch_globals() -> dict[str, Any]:
    return _loading.get()._namespace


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


def _fill_if_new(cls: Any, filling: tuple[Callable[..., object], Any, dict[str, Any]]) -> None:
    unfilled = _loading.get()._unfilled
    if cls in unfilled:
        unfilled.remove(cls)
        fill, state, extras = filling
        fill(cls, state)
        for name, attributes in extras.items():  # what an enum's __init__ gave its members
            vars(cls[name]).update(attributes)


_NO_ITEMS = (None, None, _fill_if_new)


def of_this_launch(attribute: str | None = None) -> Any:
    """Stand in for `diel` or its communicator, which a pickled function may have as a global."""
    diel = getattr(builtins, "diel", None)
    return getattr(diel, attribute, None) if attribute else diel
