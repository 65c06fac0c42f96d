"""The kernel and its tiles against NumPy, without MPI."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jacobi import numpy_loop
from jacobi.numpy_loop import Floats, assert_same_bits

from diel_ipy.jacobi import block, kernel
from diel_ipy.jacobi.arguments import LARGEST_VALUE, magnitude
from diel_ipy.jacobi.cycle import CycleDetector
from diel_ipy.jacobi.module import rounding_slack

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@st.composite
def grids(draw: st.DrawFn) -> Floats:
    shape = draw(st.integers(3, 60)), draw(st.integers(3, 60))
    scale = draw(st.sampled_from([1.0, 100.0, 1e-308, 1e-321, 0.0, LARGEST_VALUE]))
    return scale * np.random.default_rng(draw(st.integers(0, 999))).uniform(-1, 1, shape)


@seeded
@given(grids(), st.integers(1, 40), st.data())
def test_a_tile_equals_numpy_and_nothing_else_is_written(
    grid: Floats, steps: int, data: st.DataObject
) -> None:
    top = data.draw(st.integers(1, grid.shape[0] - 2))
    bottom = data.draw(st.integers(top + 1, grid.shape[0] - 1))
    left = data.draw(st.integers(1, grid.shape[1] - 2))
    right = data.draw(st.integers(left + 1, grid.shape[1] - 1))
    changes = np.zeros(data.draw(st.integers(0, steps)))
    source, target = grid.copy(), np.full_like(grid, 7.0)
    window = kernel.new_window(right - left, steps)
    window[:] = np.nan

    kernel.compiled()(source, target, (top, bottom, left, right), steps, changes, window)

    assert_same_bits(source, grid)
    inside = np.s_[top - 1 : bottom - 1, left - 1 : right - 1]
    largest = [numpy_loop.step(source)[inside].max() for _ in range(steps)]
    expected = np.full_like(grid, 7.0)
    expected[top:bottom, left:right] = source[top:bottom, left:right]
    assert_same_bits(target, expected)
    assert changes.tolist() == largest[steps - len(changes) :]


@seeded
@given(grids(), st.integers(1, 12), st.integers(1, 40), st.integers(1, 4000))
def test_a_block_gives_the_same_however_it_is_tiled(
    grid: Floats, depth: int, columns: int, updates: int
) -> None:
    with mock.patch.multiple(block, TILE_COLUMNS=columns, UPDATES_PER_CALL=updates):
        padded = np.pad(grid, ((depth - 1, depth - 1), (0, 0)))
        whole = block.Block(padded, np.empty_like(padded), depth, first=True, last=True)
    expected = grid.copy()
    for steps in depth, 1, depth:
        whole.attempt(depth, measured=1)  # One that is not accepted leaves no trace.
        changes = whole.attempt(steps, measured=steps)
        whole.accept()
        assert changes.tolist() == [numpy_loop.step(expected).max() for _ in range(steps)]
        assert_same_bits(whole.values, expected[1:-1, 1:-1])


@settings(seeded, max_examples=40)
@given(grids())
def test_the_residual_never_grows_by_more_than_the_slack(grid: Floats) -> None:
    small = grid[:7, :7].copy()
    slack = rounding_slack(magnitude(small))
    residuals = [numpy_loop.step(small).max() for _ in range(400)]
    assert np.diff(residuals).max() <= slack


@pytest.mark.parametrize("period", [1, 2, 3, 17])
def test_a_cycle_is_found_and_a_plateau_is_not_taken_for_one(period: int) -> None:
    detector = CycleDetector(bool)
    assert not any(detector.repeats(np.array([-1.0 - k]), 1.0) for k in range(50))
    assert any(detector.repeats(np.array([float(k % period)]), 1.0) for k in range(100))


def run_python(code: str, **environment: str) -> str:
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_importing_the_solver_does_not_import_numba() -> None:
    assert run_python("import sys, diel_ipy.jacobi; print('numba' in sys.modules)") == "False"


def test_the_kernel_is_compiled_once_and_survives_a_damaged_cache(tmp_path: Path) -> None:
    code = "from diel_ipy.jacobi.kernel import compiled; print(len(compiled().stats.cache_hits))"
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "0"
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "1"
    [cached] = tmp_path.rglob("*.nbc")
    cached.write_bytes(cached.read_bytes()[:100])
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)) == "0"
