"""The solver on inputs that it was not tuned to."""

import numpy as np

from diel_ipy import jacobi


def _random(rows, columns):
    return np.random.default_rng(0).uniform(0, 100, (rows + 2, columns + 2))


def _one_hot_point(n, heat):
    grid = np.zeros((n + 2, n + 2))
    grid[0, n // 2] = heat
    return grid


def plates(bench):
    """The solver on odd shapes, and on plates that are mostly zero."""
    n, steps = bench.size((1000, 2000), (30, 40))
    grids = {
        f"random, {rows:,} x {columns:,}": _random(rows, columns)
        for rows, columns in ((n, n), (n - 3, n + 9), (n * n // 7, 7), (7, n * n // 7), (37, 41))
    }
    # A front of heat that moves into zeros passes through the subnormal numbers.
    grids[f"corner, {n:,}²"] = jacobi.plate("corner", n)
    grids[f"zero but for one point, {n:,}²"] = _one_hot_point(n, 100)
    grids[f"the same, with a point of 1e-300, {n:,}²"] = _one_hot_point(n, 1e-300)
    for name, grid in grids.items():

        def per_point(grid=grid):
            solved = jacobi.solve(bench.cluster(), grid, 2, 0, max_steps=steps, quiet=True)
            return solved.seconds / solved.steps / grid[1:-1, 1:-1].size

        bench.record(f"One point's update: {name}", [per_point() for _ in range(bench.repeats(1))])
