"""What the user's variables lead to, found without running any of the user's code."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

_DEEPEST, _WIDEST, _MOST = 5, 1000, 10_000
"""The keys in a path, the contents of one container, and the values in all, that are looked at."""
_PLAIN = frozenset({int, float, complex, str, bytes, bool, type(None)})
_KEYS = (str, int, tuple)


class Path(NamedTuple):
    """A variable's name, and then attributes and indices: `self.fields["u"]` has three keys."""

    frame: FrameType
    keys: tuple[Any, ...]

    def value(self) -> Any:
        """Return what it leads to now, or None."""
        name, *keys = self.keys
        value = self.frame.f_locals.get(name, self.frame.f_globals.get(name))
        for key in keys:
            value = _contents(value).get(key)
        return value

    def __str__(self) -> str:
        name, *keys = self.keys
        return str(name) + "".join(f".{k}" if type(k) is _Attribute else f"[{k!r}]" for k in keys)


class _Attribute(str):
    __slots__ = ()


def named(frame: FrameType, names: Collection[str]) -> Iterator[tuple[Path, Any]]:
    """Yield all that these variables of `frame` lead to, the nearest first."""
    paths = [Path(frame, (name,)) for name in names]
    return _reached([(path, path.value()) for path in paths])


def in_use(frame: FrameType | None) -> Iterator[tuple[Path, Any]]:
    """Yield all that the variables of the user's frames, from `frame` outwards, lead to."""
    while frame and _is_engines(frame.f_globals.get("__name__")):
        frame = frame.f_back
    roots, scopes = [], set()
    while frame and not _is_engines(frame.f_globals.get("__name__")):
        own = frame.f_locals
        for scope in (own, frame.f_globals):
            if id(scope) not in scopes:
                scopes.add(id(scope))
                roots += [
                    (Path(frame, (name,)), value)
                    for name, value in list(scope.items())
                    if not name.startswith("__") and (scope is own or name not in own)
                ]
        frame = frame.f_back
    return _reached(roots)


def _reached(roots: list[tuple[Path, Any]]) -> Iterator[tuple[Path, Any]]:
    todo, opened, room = deque(roots), {}, _MOST
    while todo:
        path, value = todo.popleft()
        yield path, value
        if room > 0 and len(path.keys) < _DEEPEST and id(value) not in opened:
            opened[id(value)] = value
            for key, inner in _contents(value).items():
                room -= 1
                if type(inner) not in _PLAIN:
                    todo.append((Path(path.frame, (*path.keys, key)), inner))


def _contents(value: Any) -> Mapping[Any, Any]:
    kind = type(value)
    if issubclass(kind, dict):
        items = list(islice(dict.items(value), _WIDEST))
        return {key: inner for key, inner in items if isinstance(key, _KEYS)}
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            return dict(enumerate(islice(sequence.__iter__(value), _WIDEST)))
    if issubclass(kind, type | ModuleType) or _is_engines(kind.__module__):
        return {}
    if kind is MethodType:
        return {_Attribute("__self__"): value.__self__}
    return {_Attribute(name): inner for name, inner in _attributes(value)}


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:  # a variable that has no value yet
                continue
        return
    try:
        own = dict(object.__getattribute__(value, "__dict__"))
    except Exception:  # it has none, or is a proxy that makes one up
        own = {}
    yield from own.items()
    for owner in (owner for owner in kind.__mro__ if "__slots__" in vars(owner)):
        for name, slot in vars(owner).items():
            if type(slot) is MemberDescriptorType:
                try:
                    yield name, slot.__get__(value)
                except AttributeError:
                    continue


def _is_engines(module: object) -> bool:
    return isinstance(module, str) and module.startswith(("diel_ipy.engine", "diel_ipy.transport"))
