"""Devito's Jacobi step on OpenMP threads. It is told the number of steps, and finds no residual."""

import os
from functools import cache

import numpy as np

from benchmarks import inputs
from benchmarks.timing import serve


@cache
def prepared(shape):
    from devito import Eq, Grid, Operator, TimeFunction

    grid = Grid(shape, dtype=np.float64)
    u, t, (x, y) = TimeFunction(name="u", grid=grid), grid.stepping_dim, grid.dimensions
    mean = 0.25 * (u[t, x + 1, y] + u[t, x - 1, y] + u[t, x, y + 1] + u[t, x, y - 1])
    return u, Operator(Eq(u.forward, mean, subdomain=grid.interior), language="openmp")


def solve(path, shape, steps, threads):
    os.environ.update(OMP_NUM_THREADS=str(threads), OMP_PROC_BIND="true", DEVITO_LOGGING="ERROR")
    u, operator = prepared(tuple(shape))
    u.data[:] = np.fromfile(path).reshape(shape)
    summary = operator.apply(time_M=steps - 1, nthreads=threads)
    seconds = sum(section.time for section in summary.values())
    return seconds / steps, [steps, *inputs.digest(np.asarray(u.data[steps % 2])[1:-1, 1:-1])]


if __name__ == "__main__":
    serve({"solve": solve})
