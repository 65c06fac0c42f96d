"""Telling the user's own files from installed ones."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}{os.sep}"
OURS = tuple(f"{PACKAGE}{folder}{os.sep}" for folder in ("engine", "transport", "serialise"))
_MACHINERY = (*OURS, _STANDARD_LIBRARY, "<frozen ", "src/mpi4py/")


@lru_cache(maxsize=4096)
def is_installed(filename: str) -> bool:
    """Whether a file belongs to Python, to an installed package, or to us."""
    return filename.startswith((PACKAGE, _STANDARD_LIBRARY, "<frozen ", "src/mpi4py/")) or any(
        part in ("site-packages", "dist-packages") for part in Path(filename).parts
    )


def is_findable(module: str | None) -> bool:
    """False for a module that was loaded from a file off the path, as a worker cannot import it."""
    filename = getattr(sys.modules.get(module or ""), "__file__", None)
    if not module or not isinstance(filename, str) or is_installed(filename):
        return True
    package = module.partition(".")[0]
    return package == "__main__" or any(f.find_spec(package, None) for f in sys.meta_path)


def users_own(frames: Sequence[T], filename: Callable[[T], str]) -> list[T]:
    """Return the user's frames. Of a module that is itself installed, all that are not ours."""
    own = [frame for frame in frames if not is_installed(filename(frame))]
    return own or [frame for frame in frames if not filename(frame).startswith(_MACHINERY)]
