import numpy as np
import pytest

import diel_ipy as dl
from diel_ipy import jacobi


def student(grid, steps, forgotten=(), weight=0.25):
    """Return the blocks of four ranks, which never exchange at the `forgotten` seams."""
    rows = (len(grid) - 2) // 4
    blocks = [grid[rank * rows : (rank + 1) * rows + 2].copy() for rank in range(4)]
    for _ in range(steps):
        for seam in set(range(3)) - set(forgotten):
            blocks[seam][-1], blocks[seam + 1][0] = blocks[seam + 1][1], blocks[seam][-2]
        for b in blocks:
            b[1:-1, 1:-1] = weight * (b[2:, 1:-1] + b[:-2, 1:-1] + b[1:-1, 2:] + b[1:-1, :-2])
    return [block[1:-1, 1:-1] for block in blocks]


@pytest.mark.parametrize("plate", jacobi.PLATES)
@pytest.mark.parametrize("steps", [30, 1000])
@pytest.mark.parametrize("forgotten", [(), (1,), (0, 2), (0, 1, 2)])
def test_check_names_exactly_the_seams_that_were_not_exchanged(plate, steps, forgotten):
    grid = jacobi.plate(plate, 40)
    verdict = jacobi.check(student(grid, steps, forgotten), grid, steps=steps)
    assert (bool(verdict), verdict.seams) == (not forgotten, forgotten)


@pytest.mark.parametrize("mistake", [{"steps": 90}, {"steps": 100, "weight": 0.24}])
def test_check_blames_no_seam_for_another_mistake(mistake):
    grid = jacobi.plate("waves", 40)
    verdict = jacobi.check(student(grid, **mistake), grid, steps=100)
    assert not verdict and "No seam stands out" in str(verdict)


def test_check_takes_a_whole_field_and_finds_the_step_from_the_tolerance(cluster):
    grid = jacobi.plate("spots", 40)
    solution = jacobi.solve(cluster, grid, size=2, tolerance=0.1)
    assert f"after {solution.steps} steps, to the bit" in str(
        jacobi.check(solution.grid, grid, tolerance=0.1)
    )
    assert jacobi.check(np.vstack(student(grid, 30, [2])), grid, steps=30, size=4).seams == (2,)


def test_check_says_where_a_nan_is():
    grid = jacobi.plate("spots", 8)
    blocks = student(grid, 1)
    blocks[2][1, 3] = np.nan
    assert "nan at [5, 3], on rank 2" in str(jacobi.check(blocks, grid, steps=1))


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ([None, None], "Let main return its rows"),
        ([np.zeros((6, 8))] * 2, "without its ghost rows"),
    ],
)
def test_check_refuses_what_is_not_the_field(blocks, complaint):
    with pytest.raises(dl.WorkflowError, match=complaint):
        jacobi.check(blocks, jacobi.plate("spots", 8))
