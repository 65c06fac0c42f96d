"""Each view of a large run, from the run to its picture, with no browser."""

import numpy as np

from benchmarks.harness.bench import one_module
from diel_ipy import views


def _solver(diel, n, steps):
    array, edges = diel.array((n, n), "block,*", halo=1), diel.boundary("edges")
    array.local[...] = diel.rng.random(array.local.shape)
    for step in diel.steps(steps):
        edges.exchange(np.zeros((3, 8)))
        diel.comm.sendrecv(step, (diel.rank + 1) % diel.size)
        diel.show("field", array, residual=1 / (step + 1))


def pictures(bench):
    """Each view, on a run of 10,000 launches, 50,000 tuples and a field of 2,000²."""
    members, stored, n, steps = bench.size((10_000, 50_000, 2000, 300), (10, 10, 32, 3))
    flow = one_module("pass", members=members)
    flow.module("solver", _solver, size=4, settings={"n": n, "steps": steps})
    flow.boundary("edges", chain="solver")
    run = bench.run(flow, 4, tuples=[("task", number) for number in range(stored)])

    def draw(name):
        panel = views.Panel(run, [name])
        panel.save_png("view.png")
        panel.close()

    draw(views.NAMES[0])  # the imports and the fonts
    for name in views.NAMES:
        bench.time(f"The `{name}` view", lambda name=name: draw(name))
