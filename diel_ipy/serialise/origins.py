"""Telling the user's own files from installed ones."""

from __future__ import annotations

import os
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


def users_own(frames: Sequence[T], filename: Callable[[T], str]) -> list[T]:
    """Return the user's frames. Of a module that is itself installed, all that are not ours."""
    own = [frame for frame in frames if not is_installed(filename(frame))]
    return own or [frame for frame in frames if not filename(frame).startswith(_MACHINERY)]
