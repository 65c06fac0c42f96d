"""Ten times the work must take at most twelve times as long."""

import numpy as np

from benchmarks.harness.bench import one_module
from benchmarks.rows.scheduling import dependent_groups, members, per_launch
from benchmarks.timing import once, timed


def _fill_and_empty(diel, count):
    def work():
        for number in range(count):
            diel.tuples.put("key", number)
        for number in reversed(range(count)):
            diel.tuples.take("key", number)

    return once(work)[0]


def _swap_elements(diel, count):
    edges, grid = diel.boundary("edges"), np.zeros((3, count))
    grid[1] = 1
    return timed(lambda: edges.exchange(grid), 3)


def _redistribute_elements(diel, count):
    array = diel.array(count, "block")
    array.local[...] = 1
    return timed(lambda: array.redistribute("cyclic"), 2)


def measure(bench, times, repeats):
    """Measure each kind of growth, up to `times` the usual size."""

    def whole_run(declare):
        return lambda count: per_launch(bench, declare(count), 1)[0]

    def inside(main, size, chain=False):
        def seconds_for(count):
            flow = one_module(main, size, settings={"count": count})
            if chain:
                flow.boundary("edges", chain="m")
            return bench.first_result(flow)()

        return seconds_for

    # A tenth of them must not fit in the cache, or its edge would be taken for growth.
    elements = bench.size(max(2 * 10**7, 6 * 10**7 // times), 1000)
    for noun, seconds_for, count in (
        ("members", whole_run(members), bench.size(10_000, 20)),
        ("dependent groups", whole_run(dependent_groups), bench.size(2000, 20)),
        ("tuples put and taken", inside(_fill_and_empty, 1), bench.size(20_000, 20)),
        ("elements exchanged", inside(_swap_elements, 2, True), elements),
        ("elements redistributed", inside(_redistribute_elements, 2), elements),
    ):
        bench.growth(noun, seconds_for, count * times, repeats)


def growth(bench):
    """Ten times the members, groups, tuples and elements."""
    measure(bench, 1, repeats=3)
