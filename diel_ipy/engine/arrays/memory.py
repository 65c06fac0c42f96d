"""Large buffers, used again once nothing refers to them: fresh pages cost more than a copy."""

from __future__ import annotations

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from diel_ipy.layouts.indices import Array

_LARGE = 2**20
"""Below this many bytes, malloc does as well."""


class Memory:
    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=2)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) < _LARGE:
            return np.empty(shape, dtype)
        # Behind a memoryview, so that NumPy makes `lease` the base of every view that follows.
        owner = self._take(size)
        lease = np.frombuffer(owner.data, np.uint8)
        weakref.finalize(lease, self._spare.append, owner).atexit = False
        return lease.view(dtype).reshape(shape)

    def close(self) -> None:
        self._spare.clear()
        self._spare = deque(maxlen=0)

    def _take(self, size: int) -> Array:
        kept = [self._spare.pop() for _ in range(len(self._spare))]
        for number, spare in enumerate(kept):
            if len(spare) == size:
                self._spare.extend(reversed(kept[:number] + kept[number + 1 :]))
                return spare
        return np.empty(size, np.uint8)
