"""The user's own files that a module imports, and the installed packages that it needs."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType
from typing import Any

from diel_ipy.serialise.cells import compile_cell
from diel_ipy.serialise.imports import imports_of
from diel_ipy.serialise.origins import is_installed
from diel_ipy.workflow.import_statements import Statement, read, runs_unasked

_SUFFIXES = (*EXTENSION_SUFFIXES, ".py")
_ALWAYS_THERE = ("__main__", "diel_ipy", "cloudpickle")
Origin = tuple[str, int]
"""The file and line of an import. A value that only comes from a package has no file."""


class Dependencies:
    """Add a module's code and values, and then `settle`. Nothing is imported or run."""

    def __init__(self, path: Sequence[str], folder: str) -> None:
        self._path, self._folder = list(path), folder
        self.files: set[str] = set()
        self.roots: list[str] = []
        """Folders that an import hook reaches, as for a package that is installed editable."""
        self.packages: dict[str, Origin] = {}
        self._followed: set[tuple[str, bool]] = set()
        self._visited: set[tuple[CodeType, str, bool]] = set()
        self._used = {"main"}
        self._uncalled: list[tuple[CodeType, str]] = []
        self._unknown: set[str] = set()
        self._path_changes = False

    def add_source(self, source: str, filename: str, entry: str | None = None) -> None:
        """Add a cell or a script. `entry` is the function of it that will be called."""
        if os.path.isabs(filename):
            self._path.append(os.path.dirname(filename))
        self._used.add(entry or "main")
        self._visit(compile_cell(source, filename), "", True)

    def add_script(self, filename: str) -> None:
        self._path.insert(0, os.path.dirname(filename))
        self._add_file(filename, "", True)

    def add_value(self, value: Any) -> None:
        """Add all that unpickling `value` imports, and what its functions will."""
        modules, functions = imports_of(value)
        for name in modules:
            self._follow(name, True, ("", 0))
        for function in functions:
            self._visit(function.__code__, function.__globals__.get("__package__") or "", True)

    def settle(self) -> None:
        """A function's imports are needed if code that is certain to run uses its name."""
        while called := [item for item in self._uncalled if item[0].co_name in self._used]:
            self._uncalled = [item for item in self._uncalled if item[0].co_name not in self._used]
            for code, package in called:
                self._visit(code, package, True)
        if self._path_changes:  # they may be found in a way that cannot be foreseen
            for name in self._unknown:
                self.packages.pop(name, None)

    def _visit(self, code: CodeType, package: str, needed: bool) -> None:
        if (mark := (code, code.co_filename, needed)) in self._visited:
            return
        self._visited.add(mark)
        block = read(code)
        if block.extends_path:
            self._extend_path(code)
        if needed:
            self._used |= block.used
        for statement in block.statements:
            for name in _names(statement, package):
                self._follow(name, needed and statement.certain, (code.co_filename, statement.line))
        for inner, defined in block.inner:
            self._visit(inner, package, needed and defined and runs_unasked(inner))
            if needed and defined:
                self._uncalled.append((inner, package))

    def _extend_path(self, code: CodeType) -> None:
        self._path_changes = True
        for text in code.co_consts:
            if isinstance(text, str) and text and not os.path.isabs(text):
                for base in (self._folder, os.path.dirname(code.co_filename) or self._folder):
                    if os.path.isdir(folder := os.path.normpath(os.path.join(base, text))):
                        self._path.append(folder)

    def _follow(self, name: str, needed: bool, origin: Origin) -> None:
        if (name, needed) in self._followed:
            return
        self._followed.add((name, needed))
        top, *rest = name.split(".")
        if top in _ALWAYS_THERE or top in sys.builtin_module_names:
            return
        file, folders = _find(top, self._path)
        if not file and not folders:
            file, folders = self._through_hooks(top)
        places = [file] if file else [f"{folder}{os.sep}" for folder in folders]
        if all(map(is_installed, places)):
            if needed and top not in sys.stdlib_module_names:
                self.packages.setdefault(top, origin)
                self._unknown.update(() if places else [top])
            return
        name = top
        while True:
            if file and not is_installed(file):
                self._add_file(file, name if folders else name.rpartition(".")[0], needed)
                if folders and name.count(".") == 0:
                    self._add_package(folders[0], name)
            if not rest or not folders:
                return
            name = f"{name}.{rest[0]}"
            file, folders = _find(rest.pop(0), folders)

    def _through_hooks(self, name: str) -> tuple[str, list[str]]:
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return "", []
        if spec is None or not spec.has_location or not spec.origin:
            return "", []
        folders = list(spec.submodule_search_locations or ())
        if not is_installed(spec.origin):
            self.roots.append(os.path.dirname(folders[0] if folders else spec.origin))
        return spec.origin, folders

    def _add_package(self, folder: str, name: str) -> None:
        """All its code goes along, as packages often import their parts by computed names."""
        for place, inner, names in os.walk(folder):
            inner[:] = [one for one in inner if one.isidentifier() and one != "__pycache__"]
            package = ".".join((name, *Path(place).relative_to(folder).parts))
            for one in names:
                if one.endswith(_SUFFIXES) and not one.startswith("."):
                    self._add_file(os.path.join(place, one), package, False)

    def _add_file(self, filename: str, package: str, needed: bool) -> None:
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # the import will say so
            self.files.add(filename)
            if filename.endswith(".py"):
                self._visit(_compiled(Path(filename).read_bytes(), filename), package, needed)


@lru_cache(maxsize=1024)
def _compiled(source: bytes, filename: str) -> CodeType:
    return compile(source, filename, "exec", dont_inherit=True)


def _names(statement: Statement, package: str) -> Iterator[str]:
    try:
        name = importlib.util.resolve_name("." * statement.level + statement.name, package)
    except ImportError:
        return
    yield name
    yield from (f"{name}.{member}" for member in statement.members if member != "*")


def _find(word: str, path: Sequence[str]) -> tuple[str, list[str]]:
    """Return a module's file, and the folders of its parts, in the order that `import` tries."""
    portions = []
    for entry in path:
        stem = os.path.join(entry, word)
        for start, folders in ((os.path.join(stem, "__init__"), [stem]), (stem, [])):
            for suffix in _SUFFIXES:
                if os.path.isfile(start + suffix):
                    return start + suffix, folders
        if os.path.isdir(stem):
            portions.append(stem)
    return "", portions
