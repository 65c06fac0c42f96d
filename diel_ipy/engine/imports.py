"""Imports on a worker: the user's own files are read afresh by each launch."""

from __future__ import annotations

import importlib
import linecache
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

from diel_ipy.serialise.cells import publish_source
from diel_ipy.serialise.origins import is_installed


class _FromSource(SourceFileLoader):
    """A .pyc file is trusted by size and whole seconds, so it would hide a quick edit."""

    def __init__(self, name: str, path: str, callers: str) -> None:
        super().__init__(name, path)
        self._callers = callers

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        code = _compiled(source, self._callers)
        if self._callers == self.path:
            linecache.cache.pop(self.path, None)
        else:  # a copy on another host, whose tracebacks must name the user's own file
            publish_source(decode_source(source), self._callers)
        return code


@lru_cache(maxsize=1024)
def _compiled(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


class _ThenCall(SourceFileLoader):
    def __init__(self, name: str, path: str, hook: Callable[[ModuleType], None]) -> None:
        super().__init__(name, path)
        self._hook = hook

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._hook(module)


class LocalImports:
    """A finder that remembers the user's modules. `hooks` run after the named ones are imported."""

    def __init__(self, hooks: dict[str, Callable[[ModuleType], None]]) -> None:
        self._hooks = hooks
        self._local: set[str] = set()
        self._compiled: set[str] = set()
        self._root = ""
        """Where this host has its image of the caller's files, if it needs one."""
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if (spec := PathFinder.find_spec(name, path, target)) is None:
            return None
        origin = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        if name in self._hooks:
            spec.loader = _ThenCall(name, origin, self._hooks[name])
        elif not is_installed(origin):
            self._local.add(name)
            if isinstance(spec.loader, ExtensionFileLoader):
                self._compiled.add(name.partition(".")[0])
            elif isinstance(spec.loader, SourceFileLoader):
                spec.loader = _FromSource(name, origin, _without(self._root, origin))
        return spec

    def forget(self) -> None:
        """Drop the user's modules, but for packages with compiled parts, which load only once."""
        if not self._local:
            return
        for name in self._local:
            if name.partition(".")[0] not in self._compiled:
                sys.modules.pop(name, None)
        self._local.clear()

    def relocate(self, root: str, path: Sequence[str]) -> None:
        """Import from `path`, where the caller's files are now under `root`."""
        earlier, self._root = self._root, root
        for name, module in list(sys.modules.items()) if root != earlier and self._compiled else ():
            if name.partition(".")[0] in self._compiled and hasattr(module, "__path__"):
                module.__path__ = [root + _without(earlier, folder) for folder in module.__path__]
        sys.path[:] = path

    @staticmethod
    def look_afresh(path: Sequence[str]) -> None:
        sys.path[:] = path
        for entry in list(sys.path_importer_cache):
            if not is_installed(f"{entry}/"):
                del sys.path_importer_cache[entry]


def _without(root: str, path: str) -> str:
    return path[len(root) :] if path.startswith(f"{root}/") else path


def load(names: Sequence[str]) -> None:
    for name in names:
        importlib.import_module(name)
