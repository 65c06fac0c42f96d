"""Ready-made grids to solve."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.jacobi.arguments import checked_count


def _corner(grid: NDArray[np.float64], n: int) -> None:
    grid[:, -1] = grid[-1, :] = (100.0 / n) * np.arange(n + 2)


def _waves(grid: NDArray[np.float64], n: int) -> None:
    along = np.linspace(0.0, 1.0, n + 2)
    grid[:] = 50.0
    grid[0, :] = grid[-1, :] = 50.0 + 50.0 * np.sin(3 * np.pi * along)
    grid[:, 0] = grid[:, -1] = 50.0 - 50.0 * np.sin(3 * np.pi * along)


def _spots(grid: NDArray[np.float64], n: int) -> None:
    along = np.linspace(0.0, 1.0, n + 2)
    y, x = along[:, None], along[None, :]
    grid[:] = 35.0
    # A sunflower's spiral scatters discs evenly, so that every rank's block has some.
    discs = 34
    for k in range(discs):
        distance, angle = 0.45 * np.sqrt((k + 0.5) / discs), k * np.pi * (3 - np.sqrt(5))
        across, down = 0.5 + distance * np.cos(angle), 0.5 + distance * np.sin(angle)
        radius = 0.025 + 0.01 * (k % 4)
        grid[(x - across) ** 2 + (y - down) ** 2 < radius**2] = 100.0 if k % 3 else 0.0
    grid[:, :1] = 100.0 * y
    grid[:, -1:] = 100.0 * (1 - y)
    grid[:1, :] = 100.0 * x
    grid[-1:, :] = 100.0 * (1 - x)


_PAINTERS: dict[str, Callable[[NDArray[np.float64], int], None]] = {
    "corner": _corner,
    "spots": _spots,
    "waves": _waves,
}
PLATES = tuple(_PAINTERS)


def plate(name: str, n: int) -> NDArray[np.float64]:
    """A new grid of `n` x `n` unknowns inside a rim of fixed temperatures, from 0 to about 100.

    - "corner": the Pittsburgh Supercomputing Center's Laplace exercise. It is cold, but for a
      right column and a bottom row that warm up towards the corner where they meet.
    - "spots": hot and cold discs that melt into each other. The whole picture moves from the start.
    - "waves": a lukewarm plate whose rim is hot and cold by turns.
    """
    if name not in PLATES:
        raise WorkflowError(
            f"there is no plate called {name!r}. The plates are {', '.join(PLATES)}."
            + nearest(str(name), PLATES)
        )
    n = checked_count("n", n, least=1)
    grid = np.zeros((n + 2, n + 2))
    _PAINTERS[name](grid, n)
    return grid
