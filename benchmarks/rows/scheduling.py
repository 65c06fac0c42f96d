"""Launches that do next to nothing, beside task schedulers. A time is a whole run's, divided."""

from functools import partial

from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import Program
from benchmarks.timing import once


def dependent_groups(count):
    flow = one_module(lambda diel: 1)
    for number in range(count):
        flow.group(f"g{number}", ["m"], after=[f"g{number - 1}"] if number else [])
    return flow


def members(count):
    return one_module(lambda diel: diel.member + 1, members=count)


def per_launch(bench, flow, count):
    bench.cluster()
    seconds, total = once(lambda: sum(bench.run(flow).results["m"]))
    return seconds / count, total


def dependent(bench):
    """One step in a chain of dependent groups."""
    count = bench.size(300, 10)
    ours = partial(per_launch, bench, dependent_groups(count), count)
    ours()
    for peer, repeats, targets in (
        ("Ray", 5, {"must": 5, "aim": 20}),
        ("Parsl", 3, {}),
        ("Dask", 3, {}),
    ):
        with bench.peer(f"with_{peer.lower()}", isolated=True).serving() as ask:
            theirs = partial(ask, "dependent", count)
            bench.compare("A step in a chain of groups", ours, peer, theirs, repeats, **targets)


def ensemble(bench):
    """One member of an ensemble of empty modules."""
    work, count = "A member of an empty ensemble", bench.size(4000, 20)
    ours = partial(per_launch, bench, members(count), count)
    ours()
    theirs = partial(Program("peers.with_futures", ranks=3), "ensemble", count)
    bench.compare(work, ours, "mpi4py.futures", theirs, must=3, aim=10)
    with bench.peer("with_ray", isolated=True).serving() as ask:
        bench.compare(work, ours, "Ray", partial(ask, "ensemble", count), repeats=3)
