"""Time a step of diel_ipy.jacobi against the C + MPI solver in jacobi.c, on the same cores.

    python benchmarks/jacobi.py [--ranks 2] [--repeats 5] [--sizes 1000 4600]

Both sides time their stepping loop alone, and both must find the step on which to stop: the
tolerance is chosen so that it ends the run. The exit status is 1 if a "must" ratio is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import diel_ipy as dl
from diel_ipy import jacobi

SCRIPTS = Path(sysconfig.get_path("scripts"))
FLAGS = ["-Ofast", "-march=native", "-fopenmp-simd"]
UPDATES = 4e9  # in one timed run
BEYOND_THE_CACHE = 4000


def build(folder: Path) -> Path:
    program = folder / "jacobi"
    source = Path(__file__).with_suffix(".c")
    subprocess.run([SCRIPTS / "mpicc", *FLAGS, source, "-o", program, "-lm"], check=True)
    return program


def solve_in_c(
    program: Path, grid: NDArray[np.float64], ranks: int, tolerance: float, max_steps: int
) -> jacobi.Solution:
    n = len(grid) - 2
    given, solved = program.with_name("input"), program.with_name("output")
    grid.tofile(given)
    launch = [str(SCRIPTS / "mpiexec.gforker"), "-n", str(ranks), str(program)]
    steps, residual, seconds = subprocess.run(
        [*launch, str(n), repr(tolerance), str(max_steps), str(given), str(solved)],
        env={**os.environ, "UCX_TLS": "self,sysv,cma"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout.split()[-3:]
    result = grid.copy()
    result[1:-1, 1:-1] = np.fromfile(solved).reshape(n, n)
    # Left in place, they would be written to disk during the next timing.
    given.unlink()
    solved.unlink()
    return jacobi.Solution(result, int(steps), float(residual), float(seconds))


def compare(
    cluster: dl.Cluster, program: Path, grid: NDArray[np.float64], ranks: int, repeats: int
) -> tuple[int, list[float], list[float]]:
    """The steps taken, and the seconds per step of each run in C and of each of ours."""
    steps = min(max(round(UPDATES / grid.size), 500), 20_000)
    warm_up = jacobi.solve(cluster, grid, size=ranks, tolerance=0, max_steps=steps, quiet=True)
    # -Ofast may add in another order, so the tolerance leaves room for different rounding.
    tolerance = warm_up.residual * (1 + 1e-7)
    in_c, in_diel = [], []
    for _ in range(repeats):
        theirs = solve_in_c(program, grid, ranks, tolerance, 2 * steps)
        ours = jacobi.solve(cluster, grid, size=ranks, tolerance=tolerance, quiet=True)
        np.testing.assert_equal(ours.steps, theirs.steps)
        np.testing.assert_allclose(ours.residual, theirs.residual, rtol=1e-7, atol=1e-10)
        np.testing.assert_allclose(ours.grid, theirs.grid, rtol=0, atol=1e-10)
        in_c.append(theirs.seconds / theirs.steps)
        in_diel.append(ours.seconds / ours.steps)
    return ours.steps, in_c, in_diel


def summary(seconds: list[float]) -> str:
    median, least, most = (1e6 * pick(seconds) for pick in (statistics.median, min, max))
    return f"{median:,.1f} ({least:,.1f} to {most:,.1f})"


def main() -> int:
    parser = argparse.ArgumentParser(description="Time diel_ipy.jacobi against C + MPI.")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 4600])
    options = parser.parse_args()

    print(f"µs a step on {options.ranks} ranks: median (least to most) of {options.repeats} runs")
    row = "{:<7} {:>6} {:>6} {:>30} {:>30} {:>6} {:>5} {}".format
    print(row("plate", "n", "steps", "C + MPI", "diel_ipy", "ratio", "must", ""))
    missed = False
    with tempfile.TemporaryDirectory() as folder, dl.Cluster(workers=options.ranks) as cluster:
        program = build(Path(folder))
        for n in options.sizes:
            dense = np.random.default_rng(0).uniform(0, 100, (n + 2, n + 2))
            for name, grid in ("corner", jacobi.plate("corner", n)), ("random", dense):
                steps, in_c, in_diel = compare(
                    cluster, program, grid, options.ranks, options.repeats
                )
                ratio = statistics.median(in_c) / statistics.median(in_diel)
                must = 2 if n >= BEYOND_THE_CACHE else 1
                missed |= ratio < must
                times = summary(in_c), summary(in_diel)
                verdict = "MISSED" if ratio < must else "met"
                print(row(name, n, steps, *times, f"{ratio:.2f}x", f"{must}x", verdict), flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
