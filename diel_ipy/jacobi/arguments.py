"""Checks of what a caller gives the solver, made before anything runs."""

import numbers
import sys

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diel_ipy.errors import WorkflowError

# No step raises the largest magnitude in a grid, so if four of these can be added, none overflows.
LARGEST_VALUE = sys.float_info.max / 4


def checked_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise WorkflowError(f"{name} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


def checked_sizes(value: object) -> tuple[int, int]:
    """The least and the most ranks, from one number or a pair."""
    pair = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    least = checked_count("size", pair[0], least=1)
    return least, checked_count("the second size", pair[1], least)


def checked_tolerance(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise WorkflowError(
            f"tolerance must be a number, 0 or more, but is {value!r}.\n"
            "The solver stops after the first step that changes no point by more than this."
        )
    return float(value)


def checked_grid(grid: ArrayLike) -> NDArray[np.float64]:
    """A contiguous float64 copy of `grid`, on which every step stays finite."""
    try:
        given = np.asarray(grid)
    except (TypeError, ValueError) as error:
        raise WorkflowError(f"the grid is not a rectangular array of numbers: {error}") from None
    if given.ndim != 2:
        raise WorkflowError(
            f"the grid must be an array of 2 dimensions, but this {type(grid).__name__} has "
            f"{given.ndim}.\nTry jacobi.plate('corner', 100)."
        )
    if given.dtype.kind not in "biuf":
        raise WorkflowError(f"the grid must hold real numbers, but its dtype is {given.dtype}.")
    if min(given.shape) < 3:
        raise WorkflowError(
            f"a grid of {given.shape[0]} x {given.shape[1]} has no point inside its rim.\n"
            "The outermost rows and columns hold the fixed values, so it takes at least 3 x 3."
        )
    if isinstance(grid, np.ma.MaskedArray) and np.ma.getmaskarray(grid).any():
        raise WorkflowError(
            "the grid has masked points, but the solver updates every point inside the rim.\n"
            "Give them a value with grid.filled(value)."
        )
    with np.errstate(over="ignore"):
        values = np.array(given, dtype=np.float64, order="C")
    if not magnitude(values) <= LARGEST_VALUE:
        row, column = divmod(int(np.argmin(abs(values) <= LARGEST_VALUE)), values.shape[1])
        value = given[row, column]
        advice = (
            f"The sum of four neighbours could overflow. Scale the grid below {LARGEST_VALUE:.1e}."
            if np.isfinite(value)
            else "It would spread over the whole plate. Give every point a finite value."
        )
        raise WorkflowError(f"grid[{row}, {column}] is {value!s}.\n{advice}")
    return values


def magnitude(grid: NDArray[np.float64]) -> float:
    """The largest absolute value, or NaN if there is one, found without a temporary array."""
    return float(np.maximum(grid.max(), -grid.min()))
