"""Which of several ranks that have ended is blamed."""

import pytest

from diel_ipy.engine import traces

SEGFAULT, KILL = 139, 137
USERS = "/usr/lib/python3.11/ctypes/__init__.py"
OURS = "/opt/site-packages/diel_ipy/transport/post.py"


@pytest.mark.parametrize(
    ("exits", "blamed"),
    [
        ([(0, SEGFAULT, None), (2, SEGFAULT, USERS)], 2),
        ([(1, SEGFAULT, OURS), (0, traces.FAULT, None), (2, KILL, None)], 2),
        ([(1, SEGFAULT, USERS), (2, SEGFAULT, USERS)], 1),
        ([(0, KILL, None), (1, SEGFAULT, OURS)], 0),
        ([(0, traces.FAULT, None), (1, SEGFAULT, OURS)], 0),
    ],
)
def test_a_rank_that_mpi_may_have_taken_with_it_is_blamed_last(tmp_path, exits, blamed):
    for rank, _, innermost in exits:
        if innermost:
            frames = f'  File "{innermost}", line 1 in f\n  File "<cell>", line 2 in main\n'
            traces.trace(tmp_path, rank, "stack").write_text(f"(most recent call first):\n{frames}")
    assert traces.culprit(tmp_path, [one[:2] for one in exits])[0] == blamed
