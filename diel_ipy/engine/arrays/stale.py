"""The memory that arrays have moved out of. What is written there is lost, so that is an error."""

from __future__ import annotations

import sys
from typing import Any
from weakref import ref

import numpy as np

from diel_ipy.engine import variables
from diel_ipy.layouts.indices import Array


class Stale:
    def __init__(self) -> None:
        self._owners: list[ref[Any]] = []

    def add(self, local: Array, padded: Array) -> None:
        local.flags.writeable = padded.flags.writeable = False
        self._owners.append(ref(padded.base if isinstance(padded.base, np.ndarray) else padded))

    def seal_views(self) -> None:
        """Each slice has a flag of its own, and NumPy keeps no list of them."""
        owners = [owner for kept in self._owners if (owner := kept()) is not None]
        self._owners.clear()
        for _, value in variables.in_use(sys._getframe()) if owners else ():
            if issubclass(type(value), np.ndarray):
                view = np.ndarray.view(value, np.ndarray)
                if any(np.may_share_memory(view, owner) for owner in owners):
                    value.flags.writeable = False
