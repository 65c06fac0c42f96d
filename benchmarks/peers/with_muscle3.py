"""MUSCLE3: two components that swap a grid, with its profiler off."""

from functools import partial

from libmuscle import Grid, Instance, Message
from libmuscle.runner import run_simulation
from ymmsl import v0_2 as ymmsl

from benchmarks import inputs
from benchmarks.timing import asked, report, timed


def component(rank, length, count):
    instance = Instance({ymmsl.Operator.O_I: ["out"], ymmsl.Operator.S: ["back"]})
    mine, theirs, step = Grid(inputs.values(length, rank)), None, 0

    def swap():
        nonlocal theirs, step
        step += 1
        instance.send("out", Message(float(step), data=mine))
        theirs = instance.receive("back").data.array

    while instance.reuse_instance():
        seconds = timed(swap, count)
    if rank == 0:
        report((seconds, inputs.digest(theirs)))


def swap(length, count):
    names = ("left", "right")
    model = ymmsl.Model(
        "swap",
        components=[ymmsl.Component(n, ymmsl.Ports(o_i="out", s="back"), "", n) for n in names],
        matching_timelines=[ymmsl.MatchingTimelines(*names)],
        conduits=[ymmsl.Conduit(f"{a}.out", f"{b}.back") for a, b in (names, names[::-1])],
    )
    settings = ymmsl.Settings({"muscle_profile_level": "none"})
    programs = {name: partial(component, rank, length, count) for rank, name in enumerate(names)}
    run_simulation(ymmsl.Configuration(models=[model], settings=settings), programs)


if __name__ == "__main__":
    asked({"swap": swap})
