"""The module that each rank of the solver runs."""

from __future__ import annotations

import math
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diel_ipy.jacobi.cycle import CycleDetector
from diel_ipy.layouts import share

if TYPE_CHECKING:
    from diel_ipy.engine.diel import Diel


class Part(NamedTuple):
    """What one rank returns."""

    values: NDArray[np.float64]
    steps: int
    residual: float
    seconds: float
    refusal: str = ""
    """Why there is no solution."""


def rounding_slack(magnitude: float) -> float:
    """The most by which one step's residual can exceed the last's, with no value above `magnitude`.

    A step averages the changes of the step before, so without rounding the residual never grows.
    Rounding moves each new value by about 1.2 epsilon of `magnitude`, and each difference by 1.
    """
    return 8 * (sys.float_info.epsilon * magnitude + math.ulp(0.0))


def main(
    diel: Diel,
    shape: tuple[int, int],
    tolerance: float,
    max_steps: int | None,
    depth: int,
    slack: float,
    dealt: bool,
    checksum: int | None,
) -> Part:
    """Take passes of `depth` steps, with one exchange of `depth` rows before each.

    The tuple space has each rank's rows if they are `dealt`, and otherwise the whole grid.
    """
    # These import numba, which the caller's process can do without.
    from diel_ipy.jacobi import kernel
    from diel_ipy.jacobi.block import Block

    def new_rows() -> Any:
        return diel.array((shape[0] - 2, shape[1]), "block,*", halo=depth)

    def lay_out() -> tuple[int, Any, Block, CycleDetector]:
        spare, ends = new_rows(), (diel.rank == 0, diel.rank == diel.size - 1)
        cycle = CycleDetector(lambda same: bool(diel.allreduce(int(same), "min")))
        return diel.size, spare, Block(plate.padded, spare.padded, depth, *ends), cycle

    def residuals(steps: int, measured: int) -> list[float]:
        return [float(change) for change in diel.allreduce(block.attempt(steps, measured), "max")]

    # The rim's first and last rows are the outer edge of the halo, and so are carried too.
    plate, size, edges = new_rows(), 0, diel.boundary("edges")
    state: dict[str, Any] = {"step": 0, "residual": math.inf, "checksum": checksum}
    if not diel.is_dynamic:
        # Rank 0 fills numba's disk cache while the others wait, and so they never race to write it.
        if diel.rank == 0:
            kernel.compiled()
        diel.barrier()
        kernel.compiled()
        plate.padded[depth - 1 : len(plate.padded) - depth + 1] = _own_rows(diel, dealt)
        size, spare, block, cycle = lay_out()
        if max_steps == 0:
            diel.show("temperature", block.values, step=0)
            return Part(block.values, 0, math.inf, 0.0)
        diel.barrier()
    started = time.perf_counter()

    for _ in diel.steps(carry=[plate, state]):
        if diel.size != size:
            size, spare, block, cycle = lay_out()
        step, residual = state["step"], state["residual"]
        if refusal := _misfit(state, checksum, tolerance, max_steps):
            return Part(block.values, step, residual, 0.0, refusal)
        if step == max_steps:  # as a checkpoint may be
            break
        steps = depth if max_steps is None else min(depth, max_steps - step)
        edges.exchange(block.grid, depth=depth)
        if not (near := depth == 1 or residual <= tolerance + steps * slack):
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
        plate.swap(spare)
        step += steps
        state.update(step=step, residual=residual)
        diel.show("temperature", block.values, residual=residual, step=step)
        if residual <= tolerance or step == max_steps:
            break
        if max_steps is None and cycle.repeats(block.values, residual):
            refusal = (
                f"rounding keeps this grid from ever reaching tolerance={tolerance!r}: "
                f"by step {step:,} the same values were coming round again.\n"
                f"Use a tolerance of {cycle.lowest!r} or more, or set max_steps."
            )
            break

    return Part(block.values, step, residual, time.perf_counter() - started, refusal)


def _own_rows(diel: Diel, dealt: bool) -> Any:
    """Return this rank's rows of the first grid, with one more on each side."""
    if dealt:
        return diel.tuples.take("rows", diel.rank, ...)[2]
    if diel.rank:
        return diel.comm.scatter(None)
    return diel.comm.scatter(deal(diel.tuples.take("rows", ...)[1], diel.size))


def deal(grid: NDArray[np.float64], size: int) -> list[NDArray[np.float64]]:
    shares = [share(len(grid) - 2, size, rank) for rank in range(size)]
    return [grid[mine.start : mine.stop + 2] for mine in shares]


def _misfit(
    state: dict[str, Any], checksum: int | None, tolerance: float, max_steps: int | None
) -> str:
    """Say why going on from a checkpoint would not give the serial loop's answer."""
    if state["checksum"] != checksum:
        fault = "is of another grid"
    elif state["step"] and state["residual"] <= tolerance:
        fault = f"is already within tolerance={tolerance!r}, at step {state['step']:,}"
    elif max_steps is not None and state["step"] > max_steps:
        fault = f"is at step {state['step']:,}, beyond max_steps={max_steps}"
    else:
        return ""
    return f"the checkpoint {fault}.\nName another file, or solve without resume."
