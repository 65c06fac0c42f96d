"""The caller's side of the solver: deal out the rows, and put the answer together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diel_ipy.errors import WorkflowError
from diel_ipy.jacobi import module
from diel_ipy.jacobi.arguments import checked_count, checked_grid, checked_tolerance, magnitude
from diel_ipy.layouts import share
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
        size: int,
        tolerance: float,
        max_steps: int | None,
        steps_per_pass: int | None,
    ) -> None:
        size = checked_count("size", size, least=1)
        self._tolerance = checked_tolerance(tolerance)
        if max_steps is not None:
            max_steps = checked_count("max_steps", max_steps, least=0)
        if steps_per_pass is None:
            steps_per_pass = STEPS_PER_PASS
        steps_per_pass = checked_count("steps_per_pass", steps_per_pass, least=1)
        self._grid = checked_grid(grid)

        rows = len(self._grid) - 2
        size = min(size, rows)
        settings = {
            "tolerance": self._tolerance,
            "max_steps": max_steps,
            # A halo comes from the next rank alone, so it is no deeper than the thinnest block.
            "depth": min(steps_per_pass, MOST_STEPS_PER_PASS, rows // size),
            "slack": module.rounding_slack(magnitude(self._grid)),
        }
        self.flow = Workflow()
        self.flow.module("jacobi", module.main, size=size, settings=settings)
        self.flow.boundary("edges", chain="jacobi")
        shares = [share(rows, size, rank) for rank in range(size)]
        self.tuples = [
            ("rows", rank, self._grid[mine.start : mine.stop + 2])
            for rank, mine in enumerate(shares)
        ]

    def solution(self, run: Run) -> Solution:
        if run.state != "done":
            raise WorkflowError(f"there is no solution, because the run was {run.state}.")
        parts: list[module.Part] = run.results["jacobi"]
        _, steps, residual, _, floor = parts[0]
        if floor is not None:
            raise WorkflowError(
                f"rounding keeps this grid from ever reaching tolerance={self._tolerance!r}: "
                f"by step {steps:,} the same values were coming round again.\n"
                f"Use a tolerance of {floor!r} or more, or set max_steps."
            )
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
    size: int = 4,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    steps_per_pass: int | None = None,
    quiet: bool = False,
) -> Solution:
    """Relax the inside of `grid`, whose rim holds the fixed values, on `size` workers.

    It stops after the first step whose largest change is at most `tolerance`, or after `max_steps`.
    Grid, steps and residual are the same to the bit as those of a serial float64 loop over
    `0.25 * (below + above + right + left)`. `grid` itself is left as it was.

    The ranks exchange rows, and show the field "temperature", once in `steps_per_pass` steps: 32
    unless given, and never more than 128 or the rows of the thinnest block. At 1, every exchange
    can be watched. A grid with fewer than `size` rows inside its rim gets one worker for each.

    Raises WorkflowError for a wrong argument. Without `max_steps`, it also does so on finding that
    rounding will keep the residual above `tolerance` for ever.
    """
    problem = _Problem(grid, size, tolerance, max_steps, steps_per_pass)
    return problem.solution(cluster.run(problem.flow, tuples=problem.tuples, quiet=quiet))


def submit(
    cluster: Cluster,
    grid: ArrayLike,
    size: int = 4,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    steps_per_pass: int | None = None,
    quiet: bool = False,
) -> Submission:
    """Start what `solve` does, and return at once. `grid` is copied first."""
    problem = _Problem(grid, size, tolerance, max_steps, steps_per_pass)
    return Submission(cluster.submit(problem.flow, tuples=problem.tuples, quiet=quiet), problem)
