"""The module that each rank of the solver runs."""

from __future__ import annotations

import math
import sys
import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diel_ipy.jacobi.cycle import CycleDetector

if TYPE_CHECKING:
    from diel_ipy.engine.diel import Diel


class Part(NamedTuple):
    """What one rank returns."""

    values: NDArray[np.float64]
    steps: int
    residual: float
    seconds: float
    floor: float | None
    """The lowest residual seen, if rounding kept it above the tolerance for ever."""


def rounding_slack(magnitude: float) -> float:
    """The most by which one step's residual can exceed the last's, with no value above `magnitude`.

    A step averages the changes of the step before, so without rounding the residual never grows.
    Rounding moves each new value by about 1.2 epsilon of `magnitude`, and each difference by 1.
    """
    return 8 * (sys.float_info.epsilon * magnitude + math.ulp(0.0))


def main(diel: Diel, tolerance: float, max_steps: int | None, depth: int, slack: float) -> Part:
    """Take passes of `depth` steps, with one exchange of `depth` rows before each."""
    # These import numba, which the caller's process can do without.
    from diel_ipy.jacobi import kernel
    from diel_ipy.jacobi.block import Block

    # Rank 0 fills numba's disk cache while the others wait, and so they never race to write it.
    if diel.rank == 0:
        kernel.compiled()
    diel.barrier()
    kernel.compiled()

    block = Block(
        diel.tuples.take("rows", diel.rank, ...)[2],
        depth,
        first=diel.rank == 0,
        last=diel.rank == diel.size - 1,
    )
    if max_steps == 0:
        diel.show("temperature", block.values, step=0)
        return Part(block.values, 0, math.inf, 0.0, None)

    def residuals(steps: int, measured: int) -> list[float]:
        return [float(change) for change in diel.allreduce(block.attempt(steps, measured), "max")]

    edges = diel.boundary("edges")
    cycle = CycleDetector(lambda same: bool(diel.allreduce(int(same), "min")))
    step, residual, floor, near = 0, math.inf, None, depth == 1
    diel.barrier()
    started = time.perf_counter()

    for _ in diel.steps():
        steps = depth if max_steps is None else min(depth, max_steps - step)
        edges.exchange(block.grid, depth=depth)
        if not near:
            # If the last step is this far from the tolerance, none before it was within it.
            [residual] = residuals(steps, measured=1)
            near = residual <= tolerance + steps * slack
        if near:
            each = residuals(steps, measured=steps)
            steps = next((k for k, change in enumerate(each, 1) if change <= tolerance), steps)
            residual = each[steps - 1]
            if steps < len(each):
                block.attempt(steps, measured=0)
        block.accept()
        step += steps
        diel.show("temperature", block.values, residual=residual, step=step)
        if residual <= tolerance or step == max_steps:
            break
        if max_steps is None and cycle.repeats(block.values, residual):
            floor = cycle.lowest
            break

    return Part(block.values, step, residual, time.perf_counter() - started, floor)
