import numpy as np
import pytest

from diel_ipy import jacobi
from diel_ipy.errors import WorkflowError


def test_the_corner_plate_warms_up_along_its_right_and_bottom_edges() -> None:
    grid = jacobi.plate("corner", 7)
    assert grid[:, -1].tolist() == grid[-1].tolist() == [(100.0 / 7) * i for i in range(9)]
    assert not grid[:-1, :-1].any()


@pytest.mark.parametrize("name", jacobi.PLATES)
@pytest.mark.parametrize("n", [1, 50])
def test_a_plate_has_a_rim_around_its_unknowns(name: str, n: int) -> None:
    grid = jacobi.plate(name, n)
    assert (grid.shape, grid.dtype) == ((n + 2, n + 2), np.float64)
    assert np.isfinite(grid).all()
    assert np.ptp(grid) > 0


def test_an_unknown_plate_gets_the_nearest_name() -> None:
    with pytest.raises(WorkflowError, match="Did you mean 'corner'"):
        jacobi.plate("coner", 10)


@pytest.mark.parametrize("n", [0, -1, 2.5, "10", True])
def test_a_plate_needs_a_positive_whole_size(n: int) -> None:
    with pytest.raises(WorkflowError, match="n must be a whole number"):
        jacobi.plate("corner", n)
