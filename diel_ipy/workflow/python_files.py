"""A user's `.py` file: read without running it, and run when there is no other way."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.serialise.cells import compile_cell, publish_source
from diel_ipy.serialise.origins import users_own

LIBRARY = "__diel__"
"""The `__name__` of a file that is run for what it defines."""


class PythonFile:
    def __init__(self, path: Path) -> None:
        self.path, self.filename = path, str(path.absolute())
        self._variables: dict[str, Any] | None = None
        try:
            self.source = decode_source(path.read_bytes())
            self.code = compile_cell(self.source, self.filename)
        except OSError as error:
            raise WorkflowError(unreadable(path, error)) from None
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None)
            problem = f"syntax error: {getattr(error, 'msg', error)}."
            if not line:
                raise WorkflowError(f"{path}: {problem}\nSave the file as UTF-8.") from None
            raise WorkflowError(f"{path}, line {line}: {problem}") from None

    def variables(self) -> dict[str, Any]:
        """Run the file, once, and return what it defines."""
        if self._variables is None:
            module = ModuleType(LIBRARY)
            module.__file__ = self.filename
            publish_source(self.source, self.filename)
            reach(self.path.parent)
            try:
                with as_library(module):
                    exec(self.code, vars(module))
            except (Exception, SystemExit) as error:
                raise WorkflowError(self._explained(error)) from None
            self._variables = vars(module)
        return self._variables

    def _explained(self, error: BaseException) -> str:
        frames = users_own(traceback.extract_tb(error.__traceback__), lambda frame: frame.filename)
        name = self.path if frames[-1].filename == self.filename else frames[-1].filename
        kind = "" if isinstance(error, WorkflowError) else f"{type(error).__name__}: "
        return f"{name}, line {frames[-1].lineno}: {kind}{error}\n    {frames[-1].line}"


def unreadable(path: Path, error: Exception) -> str:
    """Say why a file cannot be read, and which of its neighbours may have been meant."""
    hint = ""
    if isinstance(error, FileNotFoundError):
        hint = nearest(path.name, (other.name for other in path.parent.glob("*")))
    return f"cannot read {path}: {getattr(error, 'strerror', None) or error}.{hint}"


def reach(folder: Path) -> None:
    """Let the files in `folder` be imported. They come last, so a `random.py` hides nothing."""
    if (name := str(folder.absolute())) not in sys.path:
        sys.path.append(name)


@contextmanager
def as_library(module: ModuleType) -> Iterator[None]:
    """Code that is run in `module` meanwhile is not the main program.

    Dataclasses need it in `sys.modules`. It must not stay there, or its functions and classes
    would be pickled by a name that no other process can import.
    """
    module.__name__ = LIBRARY
    sys.modules[LIBRARY] = module
    try:
        yield
    finally:
        sys.modules.pop(LIBRARY, None)
