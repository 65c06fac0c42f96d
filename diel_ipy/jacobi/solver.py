"""The caller's side of the solver: deal out the rows, and put the answer together."""

from __future__ import annotations

import os
import zlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diel_ipy.errors import WorkflowError
from diel_ipy.jacobi import module
from diel_ipy.jacobi.arguments import (
    checked_count,
    checked_grid,
    checked_sizes,
    checked_tolerance,
    magnitude,
)
from diel_ipy.workflow import Workflow

if TYPE_CHECKING:
    from diel_ipy.cluster import Cluster
    from diel_ipy.records import Run

STEPS_PER_PASS = 32
# Deeper halos only add repeated work, and would make one call of the kernel too long to stop.
MOST_STEPS_PER_PASS = 128


@dataclass(frozen=True, eq=False)
class Solution:
    """A solved plate."""

    grid: NDArray[np.float64] = field(repr=False)
    """A new grid, rim included."""
    steps: int
    residual: float
    """The largest change in the last step; infinite if no step was taken."""
    seconds: float
    """The slowest rank's time in the stepping loop, without start-up, compiling and transfer."""


class _Problem:
    """Checked arguments, as a workflow and the tuples that it starts with."""

    def __init__(
        self,
        grid: ArrayLike,
        size: int | tuple[int, int],
        tolerance: float,
        max_steps: int | None,
        steps_per_pass: int | None,
        checkpoint: str | os.PathLike[str] | None,
        every: int | None,
        resume: bool,
    ) -> None:
        least, most = checked_sizes(size)
        tolerance = checked_tolerance(tolerance)
        if max_steps is not None:
            max_steps = checked_count("max_steps", max_steps, least=0)
        if steps_per_pass is None:
            steps_per_pass = STEPS_PER_PASS
        steps_per_pass = checked_count("steps_per_pass", steps_per_pass, least=1)
        self._grid = checked_grid(grid)

        rows = len(self._grid) - 2
        least, most = min(least, rows), min(most, rows)
        # A halo comes from the next rank alone, so it is no deeper than the thinnest block.
        depth = min(steps_per_pass, MOST_STEPS_PER_PASS, rows // most)
        settings = {
            "shape": self._grid.shape,
            "tolerance": tolerance,
            "max_steps": max_steps,
            "depth": depth,
            "slack": module.rounding_slack(magnitude(self._grid)),
            "dealt": least == most,
            "checksum": None if checkpoint is None else zlib.crc32(self._grid.data),
        }
        self.flow = Workflow()
        self.flow.module(
            "jacobi",
            module.main,
            size=least if least == most else (least, most),
            settings=settings,
            checkpoint=checkpoint,
            every=None if every is None else -(-checked_count("every", every, least=1) // depth),
            resume=resume,
        )
        self.flow.boundary("edges", chain="jacobi")
        self.tuples: list[tuple[Any, ...]] = [("rows", self._grid)]
        if least == most:
            self.tuples = [("rows", *part) for part in enumerate(module.deal(self._grid, least))]

    def solution(self, run: Run) -> Solution:
        if run.state != "done":
            raise WorkflowError(f"there is no solution, because the run was {run.state}.")
        parts: list[module.Part] = run.results["jacobi"]
        _, steps, residual, _, refusal = parts[0]
        if refusal:
            raise WorkflowError(refusal)
        np.concatenate([part.values for part in parts], out=self._grid[1:-1, 1:-1])
        return Solution(self._grid, steps, residual, max(part.seconds for part in parts))


class Submission:
    """A solve under way. Watch or steer it through `run`."""

    def __init__(self, run: Run, problem: _Problem) -> None:
        self.run = run
        self._problem = problem
        self._solution: Solution | None = None

    def solution(self) -> Solution:
        """Wait for the run to end, and return or raise what `solve` would have."""
        if self._solution is None:
            self.run.wait()
            self._solution = self._problem.solution(self.run)
        return self._solution


def solve(
    cluster: Cluster,
    grid: ArrayLike,
    size: int | tuple[int, int] = 4,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    steps_per_pass: int | None = None,
    quiet: bool = False,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    every: int | None = None,
    resume: bool = False,
) -> Solution:
    """Relax the inside of `grid`, whose rim holds the fixed values, on `size` workers.

    It stops after the first step whose largest change is at most `tolerance`, or after `max_steps`.
    Grid, steps and residual are the same to the bit as those of a serial float64 loop over
    `0.25 * (below + above + right + left)`. `grid` itself is left as it was.

    The ranks exchange rows, and show the field "temperature", once in `steps_per_pass` steps: 32
    unless given, and never more than 128 or the rows of the thinnest block. At 1, every exchange
    can be watched. A grid with fewer than `size` rows inside its rim gets one worker for each.

    A `size` of (MIN, MAX) lets it resize between passes. With a `checkpoint` file, it saves its
    state once in `every` steps, rounded up to whole passes (by default in 100 passes), and `resume`
    goes on from there, on any size. Neither changes a bit of the answer.

    Raises WorkflowError for a wrong argument. Without `max_steps`, it also does so on finding that
    rounding will keep the residual above `tolerance` for ever.
    """
    problem = _Problem(grid, size, tolerance, max_steps, steps_per_pass, checkpoint, every, resume)
    return problem.solution(cluster.run(problem.flow, tuples=problem.tuples, quiet=quiet))


def submit(
    cluster: Cluster,
    grid: ArrayLike,
    size: int | tuple[int, int] = 4,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    steps_per_pass: int | None = None,
    quiet: bool = False,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    every: int | None = None,
    resume: bool = False,
) -> Submission:
    """Start what `solve` does, and return at once. `grid` is copied first."""
    problem = _Problem(grid, size, tolerance, max_steps, steps_per_pass, checkpoint, every, resume)
    return Submission(cluster.submit(problem.flow, tuples=problem.tuples, quiet=quiet), problem)
