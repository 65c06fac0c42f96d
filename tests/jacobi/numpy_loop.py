"""The serial NumPy loop that the solver must equal to the bit."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def step(grid: Floats) -> Floats:
    """Take one step in place, and return how much each point inside the rim changed."""
    new = 0.25 * (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2])
    changes = abs(new - grid[1:-1, 1:-1])
    grid[1:-1, 1:-1] = new
    return changes


def solve(
    start: ArrayLike, tolerance: float, max_steps: int | None = None
) -> tuple[Floats, int, float]:
    grid, steps, residual = np.array(start, dtype=np.float64), 0, math.inf
    while steps != max_steps:
        residual = float(step(grid).max())
        steps += 1
        if residual <= tolerance:
            break
    return grid, steps, residual


def assert_same_bits(actual: Floats, expected: Floats) -> None:
    """Stricter than ==, which takes -0.0 for 0.0."""
    np.testing.assert_array_equal(actual.view(np.uint64), expected.view(np.uint64), strict=True)
