"""Pointing one of mpi4py's objects at another's MPI handle."""

from __future__ import annotations

import ctypes
from typing import Any

from mpi4py import MPI


def point_at(stand_in: Any, target: Any) -> None:
    """Make `stand_in` the same MPI object as `target`, for mpi4py and for C libraries alike."""
    ctypes.memmove(MPI._addressof(stand_in), MPI._addressof(target), MPI._sizeof(target))
