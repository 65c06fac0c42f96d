"""The memory and growth rows of `make bench`, at ten times their size."""

from benchmarks.rows import growth, memory


def more_memory(bench):
    """Memory with 40 workers, over 30,000 runs, and in transfers of 640 MB."""
    memory.measure(bench, 10)


def more_growth(bench):
    """Growth up to 100,000 members, 20,000 groups, 200,000 tuples and 2 x 10⁸ elements."""
    growth.measure(bench, 10, repeats=3)
