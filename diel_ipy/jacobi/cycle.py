"""Notices when rounding has trapped the iteration in a cycle."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


class CycleDetector:
    """Brent's method: compare each grid with a snapshot that is renewed ever more rarely.

    It reports a cycle only when a whole grid has come back, so it never gives up on a tolerance
    that more steps would reach. While the residual falls, it costs nothing.
    """

    def __init__(self, on_all_ranks: Callable[[bool], bool]) -> None:
        self.lowest = math.inf
        self._on_all_ranks = on_all_ranks
        self._snapshot: tuple[float, NDArray[np.float64]] | None = None
        self._passes_since_lowest = 0

    def repeats(self, values: NDArray[np.float64], residual: float) -> bool:
        """Every rank calls this after every pass, with its own values and the common residual."""
        if residual < self.lowest:
            self.lowest, self._snapshot, self._passes_since_lowest = residual, None, 0
            return False
        if self._snapshot is not None:
            old_residual, old_values = self._snapshot
            if residual == old_residual and self._on_all_ranks(np.array_equal(values, old_values)):
                return True
        self._passes_since_lowest += 1
        if self._passes_since_lowest.bit_count() == 1:
            self._snapshot = residual, values.copy()
        return False
