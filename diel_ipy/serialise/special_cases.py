"""Ordinary notebook values that cloudpickle would refuse, or carry wrongly."""

from __future__ import annotations

import functools
import importlib
import marshal
import random
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from diel_ipy.serialise.origins import is_findable

_CACHED: type[Any] = type(functools.cache(abs))


def reduce_special(value: Any) -> Any:
    """Return how to pickle `value`, or None if it is no special case."""
    kind, numpy = type(value), sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray):  # it would arrive read-only
        return None if value.flags.writeable else value.copy().__reduce_ex__(5)
    if kind is CodeType:  # it would lose the file name, which errors need
        return marshal.loads, (marshal.dumps(value),)
    if kind is _CACHED and not _is_named(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if kind is FunctionType and "dispatch" in vars(value) and not _is_named(value):
        return _dispatching, (dict(value.registry),)
    if kind is functools.cached_property:
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    if kind.__module__ == "mpi4py.MPI" and isinstance(name := value.__reduce__(), str):
        return _attribute, ("mpi4py.MPI", name)
    if kind in (BuiltinFunctionType, MethodType) and _shared_generator(value.__self__):
        return getattr, (value.__self__, value.__name__)
    if where := _shared_generator(value):  # a copy would give every rank the same numbers
        return _attribute, where
    return None


def is_own_generator(value: Any) -> bool:
    """Whether `value` is a random generator that the user made, or a method of one."""
    if type(value) in (BuiltinFunctionType, MethodType):
        value = value.__self__
    kinds: tuple[type, ...] = (random.Random,)
    if numpy := sys.modules.get("numpy.random"):
        kinds += (numpy.Generator, numpy.RandomState, numpy.BitGenerator)
    return isinstance(value, kinds) and not _shared_generator(value)


def _shared_generator(value: Any) -> tuple[str, str] | None:
    """Return where `value` lives, if it is the one behind `random` or `numpy.random`."""
    for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
        if value is not None and value is getattr(sys.modules.get(module), name, None):
            return module, name
    return None


def _is_named(function: Any) -> bool:
    local = function.__module__ == "__main__" or "<locals>" in function.__qualname__
    return not local and is_findable(function.__module__)


def _attribute(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _dispatching(registry: dict[type, Callable[..., Any]]) -> Any:
    function = functools.singledispatch(registry.pop(object))
    for kind, variant in registry.items():
        function.register(kind, variant)
    return function
