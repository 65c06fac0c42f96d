import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl


def test_each_tuple_is_taken_exactly_once(cluster):
    def farm(diel):
        taken = []
        while (number := diel.tuples.take("task", int)[1]) >= 0:
            taken.append(number)
        return taken

    tasks = [("task", n) for n in (*range(2000), -1, -1, -1, -1)]
    run = cluster.run(one_module(farm, 4), tuples=tasks)
    assert sorted(n for taken in run.results["m"] for n in taken) == list(range(2000))
    assert run.tuples == []


def test_a_time_out_never_loses_a_tuple(ranks):
    def race(diel):
        if diel.rank == 0:
            return [diel.tuples.put("n", n) for n in range(500)] and []
        taken = []
        while len(taken) < 500:
            try:
                taken.append(diel.tuples.take("n", ..., timeout=0)[1])
            except TimeoutError:
                continue
        return taken

    assert ranks(race, 2)[1] == list(range(500))


def test_read_leaves_the_tuple_and_a_time_out_names_the_pattern(ranks):
    def code(diel):
        diel.tuples.put("a", 1)
        diel.tuples.put("a", 2.0)
        seen = diel.tuples.read("a", ...), diel.tuples.read_all("a", ...), diel.tuples.take_all("b")
        with pytest.raises(TimeoutError, match=r"\('a', str\)"):
            diel.tuples.take("a", str, timeout=0.01)
        return seen

    assert ranks(code) == [(("a", 1), [("a", 1), ("a", 2.0)], [])]


@pytest.mark.parametrize("length", [3, 1000, 1_000_000])
def test_arrays_arrive_as_they_were_put_and_writable(ranks, length):
    def code(diel):
        original = np.arange(length)
        frozen = original.copy()
        frozen.flags.writeable = False
        diel.tuples.put("arrays", original, frozen, original[::2])
        original[:] = -1
        for array in diel.tuples.read("arrays", ..., ..., ...)[1:]:
            array += 1
        return [int(array.sum()) for array in diel.tuples.take("arrays", np.ndarray, ..., ...)[1:]]

    assert ranks(code) == [[sum(range(length))] * 2 + [sum(range(0, length, 2))]]


def test_what_is_put_before_a_barrier_is_seen_after_it(ranks):
    def code(diel):
        seen = set()
        for round_ in range(200):
            diel.tuples.put(round_, np.zeros(20_000 * (diel.rank == 1)))
            diel.barrier()
            seen.add(len(diel.tuples.read_all(round_, ...)))
        return seen

    assert ranks(code, 3) == [{3}] * 3


def test_the_notebook_can_feed_and_look_into_a_background_run(cluster):
    def double(diel):
        diel.tuples.put("ready")
        return diel.tuples.take("n", int)[1] * 2

    run = cluster.submit(one_module(double))
    until(lambda: run.tuples == [("ready",)])
    run.put("n", 21)
    assert run.wait().results["m"] == [42]
    with pytest.raises(dl.DielError, match="takes no more tuples"):
        run.put("n", 1)


def test_a_tuple_space_past_its_limit_names_the_module_that_filled_it(cluster):
    flow = one_module("diel.tuples.put('small'); diel.tuples.take('never')")
    flow.module("hog", source="while True: diel.tuples.put('big', bytearray(10**5))")
    with pytest.raises(dl.ModuleError, match="limit of 5 MB: 'hog' put") as caught:
        cluster.run(flow, tuple_memory=5_000_000)
    assert caught.value.module == "hog"
