"""One rank's rows of the grid, and the tiles in which the kernel works through them."""

import itertools

import numpy as np
from numpy.typing import NDArray

from diel_ipy.jacobi import kernel

# With 32 steps to a pass, the window of a tile this wide is 0.65 MB, and fits a level 2 cache.
TILE_COLUMNS = 1024
# Nothing can interrupt a call of the kernel, so each is kept to some tens of milliseconds.
UPDATES_PER_CALL = 2**26


def _cut(start: int, stop: int, longest: int) -> list[tuple[int, int]]:
    pieces = -(-(stop - start) // longest)
    return list(itertools.pairwise(start + (stop - start) * k // pieces for k in range(pieces + 1)))


class Block:
    """Owned rows between `depth` ghost rows on each side.

    It works in `grid`, which holds those rows, and in `spare`, of the same shape. `first` and
    `last` say whether the row above the owned ones, and the one below, belong to the rim.
    """

    def __init__(
        self,
        grid: NDArray[np.float64],
        spare: NDArray[np.float64],
        depth: int,
        first: bool,
        last: bool,
    ) -> None:
        owned, columns = len(grid) - 2 * depth, grid.shape[1]
        self.depth, self.grid, self._next = depth, grid, spare
        spare[...] = grid  # for the rim, which the kernel never writes
        # The kernel holds the outermost rows fixed, so it must not see ghost rows beyond the rim.
        start = depth - 1 if first else 0
        self._seen = slice(start, depth + owned + (1 if last else depth))
        tile_rows = max(UPDATES_PER_CALL // (min(columns, TILE_COLUMNS) * depth), 1)
        self._tiles = [
            (top, bottom, left, right)
            for top, bottom in _cut(depth - start, depth - start + owned, tile_rows)
            for left, right in _cut(1, columns - 1, TILE_COLUMNS)
        ]
        self._window = kernel.new_window(min(columns, TILE_COLUMNS), depth)

    @property
    def values(self) -> NDArray[np.float64]:
        """A view of the owned points, without ghosts and rim."""
        return self.grid[self.depth : -self.depth, 1:-1]

    def attempt(self, steps: int, measured: int) -> NDArray[np.float64]:
        """Take up to `depth` steps, and return the largest change in each of the last `measured`.

        `grid` stays as it is until `accept`, so a pass that went too far can be taken again.
        """
        if not 0 <= measured <= steps <= self.depth:
            raise ValueError(f"cannot measure {measured} of {steps} steps at depth {self.depth}")
        advance = kernel.compiled()
        source, target = self.grid[self._seen], self._next[self._seen]
        changes = np.zeros(measured)
        for tile in self._tiles:
            advance(source, target, tile, steps, changes, self._window)
        return changes

    def accept(self) -> None:
        """Make the last attempt the grid. Its ghost rows are then out of date."""
        self.grid, self._next = self._next, self.grid
