"""`move` between two ranks, which has a path of its own."""

import random
import time

import numpy as np
import pytest

import diel_ipy as dl


@pytest.mark.parametrize("length", [1, 1250, 8000])
def test_swaps_keep_their_order_whoever_is_late_and_whatever_comes_between(cluster, length):
    def main(diel):
        wall, chance, wrong = diel.boundary("wall"), random.Random(diel.module), []
        sign = 1 if diel.module == "a" else -1
        for step in range(1, 600):
            time.sleep(chance.choice([0] * 12 + [0.0004, 0.002]))
            wall.insert(np.full(length, sign * step))
            if (way := chance.random()) < 0.8:
                wall.move()
            else:
                wall.send()
                wall.recv() if way < 0.9 else wall.irecv().wait()
            wrong += [step] * bool((wall.copy() != -sign * step).any())
        return wrong

    flow = dl.Workflow()
    for name in "ab":
        flow.module(name, main)
    flow.boundary("wall", length=length, between=("a", "b"))
    run = cluster.run(flow)
    assert (run.results, run.notes) == ({"a": [[]], "b": [[]]}, [])
    assert [tuple(total) for total in run.mirror.traffic.values()] == [(599, 599 * 8 * length)] * 2
