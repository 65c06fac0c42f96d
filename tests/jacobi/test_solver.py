"""The solver on a real cluster."""

from __future__ import annotations

import hashlib
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest
from jacobi import numpy_loop
from jacobi.numpy_loop import Floats, assert_same_bits

from diel_ipy import jacobi
from diel_ipy.errors import WorkflowError
from diel_ipy.jacobi.arguments import LARGEST_VALUE

if TYPE_CHECKING:
    from diel_ipy.cluster import Cluster


def noise(rows: int, columns: int) -> Floats:
    return np.random.default_rng([rows, columns]).uniform(-100, 100, (rows, columns))


def assert_equals_numpy(
    cluster: Cluster, grid: Any, tolerance: float, max_steps: int | None = None, **options: Any
) -> jacobi.Solution:
    before = np.array(grid)
    solution = jacobi.solve(
        cluster, grid, tolerance=tolerance, max_steps=max_steps, quiet=True, **options
    )
    expected, steps, residual = numpy_loop.solve(before, tolerance, max_steps)
    assert (solution.steps, solution.residual) == (steps, residual)
    assert_same_bits(solution.grid, expected)
    np.testing.assert_array_equal(grid, before)
    assert not np.shares_memory(solution.grid, grid)
    return solution


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "shape", [(3, 3), (4, 9), (5, 40), (13, 3), (29, 31), (141, 19), (9, 2100)]
)
def test_any_shape_on_any_number_of_ranks_equals_numpy(
    cluster: Cluster, shape: tuple[int, int], size: int
) -> None:
    assert_equals_numpy(cluster, noise(*shape), 0.3, size=size)


@pytest.mark.parametrize("steps_per_pass", [1, 2, 5, 32, 10**9])
def test_the_steps_per_pass_do_not_change_the_answer(cluster: Cluster, steps_per_pass: int) -> None:
    assert_equals_numpy(cluster, noise(280, 23), 0.5, size=2, steps_per_pass=steps_per_pass)


@pytest.mark.parametrize("last", range(1, 10))
def test_it_stops_on_any_step_of_a_pass(cluster: Cluster, last: int) -> None:
    grid = noise(30, 20)
    _, _, residual = numpy_loop.solve(grid, 0, last)
    assert assert_equals_numpy(cluster, grid, residual, size=3, steps_per_pass=4).steps == last


@pytest.mark.parametrize("max_steps", [0, 1, 7, 8, 9])
def test_max_steps_ends_it_early(cluster: Cluster, max_steps: int) -> None:
    assert_equals_numpy(cluster, noise(40, 20), 0, max_steps, size=2, steps_per_pass=8)


@pytest.mark.parametrize(
    "grid",
    [
        pytest.param(noise(20, 30).astype(np.float32), id="float32"),
        pytest.param(noise(20, 30).astype(np.int8), id="int8"),
        pytest.param(noise(20, 30).astype(">f8"), id="big-endian"),
        pytest.param(noise(20, 30).T, id="transposed"),
        pytest.param(noise(40, 60)[::-2, ::3], id="strided"),
        pytest.param(np.broadcast_to(np.arange(9.0) ** 2, (12, 9)), id="read-only"),
        pytest.param(noise(6, 5).tolist(), id="lists"),
        pytest.param(noise(12, 12) * 1e-320, id="subnormal"),
        pytest.param(np.sign(noise(12, 12)) * LARGEST_VALUE, id="huge"),
        pytest.param(np.full((8, 8), LARGEST_VALUE), id="all huge"),
    ],
)
def test_any_real_array_is_solved_in_float64(cluster: Cluster, grid: Any) -> None:
    assert_equals_numpy(cluster, grid, 0, 25, size=2)


def test_a_tolerance_of_zero_is_reached_when_nothing_changes_any_more(cluster: Cluster) -> None:
    assert assert_equals_numpy(cluster, jacobi.plate("corner", 12), 0, size=2).residual == 0


@pytest.mark.parametrize("steps_per_pass", [1, 3, 4])
def test_a_tolerance_below_rounding_is_an_error_that_names_one_that_works(
    cluster: Cluster, steps_per_pass: int
) -> None:
    grid = noise(11, 11)
    assert assert_equals_numpy(cluster, grid, 0, 2000, size=2).residual > 0
    with pytest.raises(WorkflowError, match="rounding keeps") as caught:
        jacobi.solve(cluster, grid, size=2, tolerance=0, steps_per_pass=steps_per_pass, quiet=True)
    [advised] = re.findall(r"tolerance of (\S+) or more", str(caught.value))
    assert_equals_numpy(cluster, grid, float(advised), size=2, steps_per_pass=steps_per_pass)


def test_the_reference_plate_gives_the_published_figures(cluster: Cluster) -> None:
    solution = jacobi.solve(cluster, jacobi.plate("corner", 1000), quiet=True)
    assert (solution.steps, solution.residual) == (3372, 0.009995330872591524)
    diagonal = solution.grid.diagonal()[995:1001].round(2)
    assert diagonal.tolist() == [97.69, 98.26, 98.76, 99.20, 99.56, 99.87]
    # Those figures hardly depend on the exchanges. This is the digest of the whole field from
    # numpy_loop.solve, which is too slow to run here.
    digest = hashlib.sha256(solution.grid.astype("<f8").tobytes()).hexdigest()
    assert digest == "d861be9fc96b84091acbdfda500a7a64bea667036b3b77f04c1b642ff79e5e0f"


def test_a_submitted_solve_shows_its_field_and_ignores_later_edits(cluster: Cluster) -> None:
    grid = jacobi.plate("spots", 30)
    expected, steps, _ = numpy_loop.solve(grid, 0.1)
    submission = jacobi.submit(cluster, grid, size=3, tolerance=0.1, quiet=True)
    grid[:] = 0
    assert submission.solution().steps == steps
    assert_same_bits(submission.solution().grid, expected)
    assert submission.run.state == "done"
    np.testing.assert_array_equal(submission.run.field("temperature"), expected[1:-1, 1:-1])


def spoiled(value: float) -> Floats:
    grid = np.zeros((5, 6))
    grid[2, 3] = value
    return grid


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": spoiled(math.nan)}, r"grid\[2, 3\] is nan"),
        ({"grid": spoiled(-math.inf)}, r"grid\[2, 3\] is -inf"),
        ({"grid": spoiled(-1e308)}, "could overflow"),
        ({"grid": np.zeros(9)}, "2 dimensions"),
        ({"grid": np.zeros((3, 3, 3))}, "2 dimensions"),
        ({"grid": "corner"}, "2 dimensions"),
        ({"grid": np.zeros((2, 9))}, "at least 3 x 3"),
        ({"grid": np.zeros((9, 0))}, "at least 3 x 3"),
        ({"grid": np.zeros((4, 4), complex)}, "real numbers"),
        ({"grid": [[1, 2, 3], [4, 5]]}, "not a rectangular array"),
        ({"grid": np.ma.masked_equal(spoiled(1), 1)}, "masked points"),
        ({"tolerance": -0.1}, "tolerance must be"),
        ({"tolerance": math.nan}, "tolerance must be"),
        ({"tolerance": "0.1"}, "tolerance must be"),
        ({"size": 0}, "size must be"),
        ({"size": 2.0}, "size must be"),
        ({"max_steps": -1}, "max_steps must be"),
        ({"steps_per_pass": 0}, "steps_per_pass must be"),
    ],
)
def test_bad_input_is_refused(cluster: Cluster, arguments: dict[str, Any], message: str) -> None:
    with pytest.raises(WorkflowError, match=message):
        jacobi.solve(cluster, **{"grid": spoiled(0), **arguments})
