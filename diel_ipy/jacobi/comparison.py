"""Comparing a student's field with the serial one."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diel_ipy.errors import WorkflowError, counted
from diel_ipy.jacobi.arguments import checked_count, checked_grid, checked_tolerance
from diel_ipy.layouts import share

Grid = NDArray[np.float64]

_ROUNDING = 1e-11
"""A difference below this part of the largest value comes from summing in another order."""
_KINK = 5
"""How many times more sharply the difference must bend at a seam than elsewhere, to blame it."""


@dataclass(frozen=True, repr=False)
class Verdict:
    """True if the fields agree. Printing it says how they differ."""

    agrees: bool
    difference: float
    """The largest, over all points."""
    seams: tuple[int, ...]
    """Where they part. Seam k lies between ranks k and k + 1."""
    text: str

    def __bool__(self) -> bool:
        return self.agrees

    def __repr__(self) -> str:
        return self.text


def check(
    blocks: Any,
    grid: ArrayLike,
    steps: int | None = None,
    tolerance: float = 0.01,
    size: int | None = None,
) -> Verdict:
    """Compare a parallel result with what a serial loop makes of `grid`, the plate at the start.

    `blocks` is a list of each rank's own rows, as in `run.results[module]`, with no ghost rows; or
    the whole field, which `size` ranks shared. The rim may be left on. The serial loop takes
    `steps` steps, or else stops at `tolerance` as `solve` does.
    """
    serial = checked_grid(grid)
    field, starts = _joined(blocks, serial.shape, size)
    limit = None if steps is None else checked_count("steps", steps, least=0)
    taken = _relax(serial, limit, checked_tolerance(tolerance))
    after = f"the serial one after {counted(taken, 'step')}"
    if not np.isfinite(field).all():
        row, column = np.argwhere(~np.isfinite(field))[0]
        rank = sum(start <= row for start in starts)
        text = f"The field holds {field[row, column]} at [{row}, {column}], on rank {rank}."
        return Verdict(False, np.inf, (), text)
    error = field - serial[1:-1, 1:-1]
    worst = float(abs(error).max())
    if worst <= _ROUNDING * abs(serial).max():
        how = f"but for rounding (at most {worst:.1g})" if worst else "to the bit"
        return Verdict(True, worst, (), f"The field equals {after}, {how}.")
    row, column = np.unravel_index(abs(error).argmax(), error.shape)
    lines = [f"The field differs from {after}, by up to {worst:.3g} at [{row}, {column}]."]
    seams = _broken(error, starts)
    lines += [
        f"They part at seam {seam}, between ranks {seam} and {seam + 1}"
        f" (rows {starts[seam] - 1} and {starts[seam]})."
        for seam in seams
    ]
    if seams:
        lines.append("Check that the ghost rows there are exchanged before every step.")
    else:
        lines.append("No seam stands out. Check the update, the rim and the number of steps.")
    return Verdict(False, worst, seams, "\n".join(lines))


def _joined(blocks: Any, shape: tuple[int, ...], size: int | None) -> tuple[Grid, list[int]]:
    """Return the field without its rim, and the first row of each rank after rank 0."""
    rows, columns = shape[0] - 2, shape[1] - 2
    try:
        listed = isinstance(blocks, list | tuple) and all(np.ndim(b) == 2 for b in blocks)
        parts = [np.asarray(block, np.float64) for block in (blocks if listed else [blocks])]
        field = np.concatenate(parts)
    except (TypeError, ValueError):
        field = np.empty(0)
    if field.ndim != 2:
        raise WorkflowError(
            f"check needs each rank's block, or the whole field, not {blocks!r:.60}."
            "\nLet main return its rows, and pass run.results[module]."
        )
    if field.shape[0] not in (rows, rows + 2) or field.shape[1] not in (columns, columns + 2):
        raise WorkflowError(
            f"the field is {field.shape[0]} x {field.shape[1]}, but the grid has {rows} x {columns}"
            " points inside its rim.\nReturn each rank's own rows, without its ghost rows."
        )
    top, left = (field.shape[0] - rows) // 2, (field.shape[1] - columns) // 2
    starts = [end - top for end in accumulate(map(len, parts))][:-1]
    if size is not None and len(parts) == 1:
        size = checked_count("size", size, least=1)
        starts = [share(rows, size, rank).start for rank in range(1, size)]
    return field[top : top + rows, left : left + columns], starts


def _relax(grid: Grid, steps: int | None, tolerance: float) -> int:
    # Rounding may keep the change above a tiny tolerance for ever.
    tolerance = max(tolerance, 1e-14 * abs(grid).max())
    taken = 0
    while taken != steps:
        new = _averaged(grid)
        settled = steps is None and abs(new - grid[1:-1, 1:-1]).max() <= tolerance
        grid[1:-1, 1:-1] = new
        taken += 1
        if settled:
            break
    return taken


def _averaged(grid: Grid) -> Grid:
    return 0.25 * (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2])


def _broken(error: Grid, starts: list[int]) -> tuple[int, ...]:
    """Return the seams that feed the error.

    Jacobi's steps spread an error smoothly. Where a wrong ghost row keeps making it, it has a kink.
    """
    kinks = abs(_averaged(np.pad(error, 1)) - error).mean(axis=1)
    beside = {seam: [row - 1, row] for seam, row in enumerate(starts) if 0 < row < len(error)}
    elsewhere = np.delete(kinks, [row for rows in beside.values() for row in rows])
    usual = np.median(elsewhere) if elsewhere.size else 0.0
    sharp = {seam: kinks[rows].max() for seam, rows in beside.items()}
    least = max(_KINK * usual, elsewhere.max(initial=0.0), 0.01 * max(sharp.values(), default=0))
    return tuple(seam for seam, kink in sharp.items() if kink > least)
