"""The solver across resizes and checkpoints."""

from functools import partial

import h5py
import numpy as np
import pytest
from jacobi import numpy_loop
from jacobi.numpy_loop import assert_same_bits
from support import until

from diel_ipy import jacobi
from diel_ipy.errors import WorkflowError

GRID = np.random.default_rng(5).uniform(-100, 100, (43, 27))
TOLERANCE = 0.001


@pytest.fixture
def file(tmp_path):
    return tmp_path / "plate.h5"


def assert_equals_numpy(solution, max_steps=None):
    expected, steps, residual = numpy_loop.solve(GRID, TOLERANCE, max_steps)
    assert (solution.steps, solution.residual) == (steps, residual)
    assert_same_bits(solution.grid, expected)


def test_resizing_changes_no_bit(cluster, file):
    submission = jacobi.submit(
        cluster, GRID, (1, 4), TOLERANCE, steps_per_pass=2, quiet=True, checkpoint=file, every=50
    )
    run = submission.run
    run.pause()

    def has_stepped_to(size):
        run.step()
        return len(run.rings[0].workers) == size

    for size in (2, 4, 1, 3):
        run.resize("jacobi", size)
        until(partial(has_stepped_to, size))
        run.step()
    run.resume()
    assert_equals_numpy(submission.solution())
    assert len(run.results["jacobi"]) == 3


def test_resuming_on_other_sizes_and_depths_changes_no_bit(cluster, file):
    options = {"tolerance": TOLERANCE, "checkpoint": file, "resume": True, "quiet": True}
    for size, depth, max_steps in (4, 7, 45), (1, 32, 130), (3, 1, 140), ((2, 4), 9, None):
        solution = jacobi.solve(
            cluster, GRID, size, max_steps=max_steps, steps_per_pass=depth, every=5, **options
        )
        assert_equals_numpy(solution, max_steps)
        with h5py.File(file) as saved:
            assert solution.steps - 32 <= saved["carry/1/step"][()] < solution.steps
    assert list(file.parent.iterdir()) == [
        file
    ]  # each went on from the last, so none was set aside


def test_a_checkpoint_that_would_give_another_answer_is_refused(cluster, file):
    options = {"grid": GRID, "size": 2, "tolerance": TOLERANCE, "quiet": True, "checkpoint": file}
    jacobi.solve(cluster, max_steps=50, every=1, steps_per_pass=20, **options)
    before = file.read_bytes()
    resumed = jacobi.submit(cluster, max_steps=40, resume=True, **options)
    assert_equals_numpy(resumed.solution(), 40)
    assert "resuming at step 40 (pass 2 of its loop)" in resumed.run.output
    for changed, complaint in [
        ({"grid": GRID + 1}, "is of another grid"),
        ({"tolerance": 50}, "already within tolerance=50"),
        ({"max_steps": 39}, "at step 40, beyond max_steps=39"),
    ]:
        with pytest.raises(WorkflowError, match=complaint):
            jacobi.solve(cluster, resume=True, **{**options, **changed})
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": (3, 2)}, "the second size must be a whole number, 3 or more"),
        ({"resume": True}, "no checkpoint to resume from"),
        ({"checkpoint": "s.h5", "every": 0}, "every must be"),
    ],
)
def test_bad_input_is_refused(cluster, arguments, message):
    with pytest.raises(WorkflowError, match=message):
        jacobi.solve(cluster, GRID, **arguments)
