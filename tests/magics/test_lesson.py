import numpy as np
from support import LESSON


def test_the_lesson_runs_and_equals_a_serial_loop(shell):
    for cell in LESSON:
        shell.cell(cell)
    grid = np.zeros((258, 258))
    grid[:, 0] = 100.0
    change = np.inf
    while change > 0.01:
        new = 0.25 * (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2])
        change = abs(new - grid[1:-1, 1:-1]).max()
        grid[1:-1, 1:-1] = new
    assert np.array_equal(np.vstack(shell.user_ns["blocks"]), new)
    assert np.array_equal(shell.user_ns["run"].field("temperature"), new)
