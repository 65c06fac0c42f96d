"""Finding the code that a module's `function` names."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.workflow.declarations import Module
from diel_ipy.workflow.python_files import PythonFile, unreadable
from diel_ipy.workflow.settings import definitions

Functions = Mapping[str, Callable[..., Any]] | str | os.PathLike[str]
Code = dict[str, Any]
"""Arguments of `Workflow.module`."""

_SHARED = re.compile(r"\.(so(\.\d+)*|dylib)$")
_DYNAMIC = re.compile(r"import\s*\*|\b(globals|vars|locals|exec|setattr)\(")


class Finder:
    """Looks among the `given` functions, then in the library, then among `declared` modules."""

    def __init__(
        self, folder: Path, given: Functions | None, declared: Mapping[str, Module]
    ) -> None:
        self._folder, self.declared = folder, declared
        self._files: dict[Path, PythonFile] = {}
        self._given: Mapping[str, Any] | PythonFile = {}
        if isinstance(given, str | os.PathLike):
            self._given = PythonFile(Path(given))
        elif isinstance(given, Mapping):
            self._given = given
        elif given is not None:
            raise WorkflowError(f"modules must be a dict of functions or a file, not {given!r}.")

    def find(self, function: str, library: str | None, whole_file: bool) -> Code:
        """With `whole_file`, a `.py` library is run like a cell."""
        if isinstance(self._given, PythonFile):
            if code := _in_python(self._given, function):
                return code
        elif function in self._given:
            return {"function": self._given[function]}
        known, why = [], ""
        if library and library.endswith(".py") and (self._folder / library).is_file():
            file = self._python(self._folder / library)
            if not whole_file and (code := _in_python(file, function)):
                return code
            known = list(definitions(file.source))
            if whole_file or (function == file.path.stem and "main" in known):
                return {"source": file.source, "filename": file.filename}
            why = f"{library} does not define it."
        elif library and _SHARED.search(library) and (found := self._shared(library)):
            if not (known := _symbols_unless(function, found[1])):
                return {"library": found[0], "symbol": function}
            why = f"{library} does not define it."
        elif library and library.endswith(".a"):
            why = f"{library} is a static library, which cannot be loaded: build a .so file."
        elif library:
            missing = library.endswith(".py") or _SHARED.search(library)
            why = f"{library} is {'not there' if missing else 'neither a .py nor a .so file'}."
        if function in self.declared:
            return code_of(self.declared[function])
        given = self._given
        known += [
            *self.declared,
            *(given if isinstance(given, Mapping) else definitions(given.source)),
        ]
        hint = nearest(function, known) or (
            "\nDeclare a module of that name first, give a file that defines it with --modules,"
            " or name one as its library."
        )
        raise WorkflowError(f"there is no function {function!r}. {why}".rstrip() + hint)

    def _python(self, path: Path) -> PythonFile:
        if path not in self._files:
            self._files[path] = PythonFile(path)
        return self._files[path]

    def _shared(self, library: str) -> tuple[str, Path] | None:
        """Return the name that a worker will find a shared library by, and its file."""
        if (beside := self._folder / library).is_file():
            return str(beside.absolute()), beside
        folders = [".", *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
        paths = (Path(folder, library) for folder in folders)
        return next(((library, path) for path in paths if path.is_file()), None)


def code_of(module: Module) -> Code:
    code = {f.name: getattr(module, f.name) for f in fields(module) if f.name != "name"}
    if elastic := code.pop("elasticity"):
        code.update(size=(elastic.least, elastic.most), advice=elastic.advice())
    return {**code, "needs": module.needs.given()}


def _in_python(file: PythonFile, name: str) -> Code | None:
    if name in definitions(file.source):
        return {"source": file.source, "symbol": name, "filename": file.filename}
    # Only the object can tell which settings something takes that is not a plain `def`.
    if name in file.code.co_names or _DYNAMIC.search(file.source):
        function = file.variables().get(name)
        return {"function": function} if callable(function) else None
    return None


def _symbols_unless(name: str, path: Path) -> list[str]:
    """Return a library's names, or none if it holds `name`. To load it would run its code."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(os.fsencode(name) + b"\0") >= 0:
                return []
            return ["", *(word.decode() for word in re.findall(rb"\0(\w+)(?=\0)", data))]
    except (OSError, ValueError) as error:
        raise WorkflowError(unreadable(path, error)) from None
