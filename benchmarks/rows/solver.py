"""A step of diel_ipy.jacobi on two cores, beside C + MPI and Devito.

Each side times its stepping loop alone. Ours and the C must also find the step on which to stop.
"""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.harness.processes import ROOT, SCRIPTS, environment, mpiexec, require
from diel_ipy import jacobi

RANKS = 2
FLAGS = ["-Ofast", "-march=native", "-fopenmp-simd"]


def _in_c(n, tolerance, most):
    command = [*mpiexec(RANKS), "./jacobi", str(n), repr(tolerance), str(most), "input", "output"]
    steps, _, seconds = subprocess.check_output(command, env=environment()).split()[-3:]
    inside = np.fromfile("output")
    os.unlink("output")  # left in place, it would be written to disk during the next timing
    return float(seconds) / int(steps), [int(steps), *inputs.digest(inside)]


def _ours(cluster, grid, tolerance):
    solved = jacobi.solve(cluster, grid, size=RANKS, tolerance=tolerance, quiet=True)
    return solved.seconds / solved.steps, [solved.steps, *inputs.digest(solved.grid[1:-1, 1:-1])]


def _compare(bench, n, steps, repeats, in_c, in_devito):
    require("gcc", "gcc")
    source = ROOT / "benchmarks" / "peers" / "jacobi.c"
    subprocess.run([SCRIPTS / "mpicc", *FLAGS, source, "-o", "jacobi", "-lm"], check=True)
    cluster, grid = bench.cluster(RANKS), jacobi.plate("corner", n)
    with open("input", "wb") as file:
        grid.tofile(file)
        os.fsync(file.fileno())
    warm_up = jacobi.solve(cluster, grid, size=RANKS, tolerance=0, max_steps=steps, quiet=True)
    # -Ofast may add in another order, so the tolerance leaves room for different rounding.
    tolerance = warm_up.residual * (1 + 1e-7)
    work, ours = f"A Jacobi step, n = {n:,}", partial(_ours, cluster, grid, tolerance)
    bench.compare(work, ours, "C + MPI", partial(_in_c, n, tolerance, 2 * steps), repeats, **in_c)
    with bench.peer("with_devito").serving() as ask:
        theirs = partial(ask, "solve", str(Path("input").absolute()), grid.shape, steps, RANKS)
        bench.compare(work, ours, "Devito", theirs, repeats, **in_devito)


def jacobi_large(bench):
    """A Jacobi step on a grid beyond the cache."""
    targets = {"must": 2, "aim": 4}
    _compare(bench, *bench.size((4600, 320), (200, 40)), 3, targets, targets)


def jacobi_small(bench):
    """A Jacobi step on a grid in the cache."""
    _compare(bench, *bench.size((1000, 3372), (100, 40)), 5, {"must": 1, "aim": 2}, {})
