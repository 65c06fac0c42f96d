"""Named inputs and outputs of a module that is resized."""

from pathlib import Path

import numpy as np
import pytest
from resizing.sizing import finish, take_through
from support import one_module, until

import diel_ipy as dl


@pytest.mark.parametrize("again", [False, True])
def test_an_output_is_whole_whether_written_before_a_shrink_or_after(cluster, again):
    def main(diel):
        a = diel.array(12)
        a.local = a.indices[0]
        for step in diel.steps(carry=[a]):
            if step == 0:
                diel.write("o", a)
                diel.tuples.put("written")
            if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
                break
        if again:
            a.local += 100
            diel.write("o", a)

    flow = one_module(main, (2, 4), outputs=["o"])
    flow.module("reader", lambda diel: diel.read("o"), inputs=["o"])
    run = cluster.submit(flow)
    until(lambda: run.tuples)
    take_through(run, 2, 3)
    finish(run)
    assert np.array_equal(run.results["reader"][0], np.arange(12) + 100 * again)


def test_a_launch_that_fails_leaves_no_part_of_a_retired_rank(cluster):
    def main(diel):
        for step in diel.steps():
            if step == 0:
                diel.write("o", np.array([diel.rank]))
                diel.tuples.put("written")
            if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
                raise RuntimeError("the power failed")

    run = cluster.submit(one_module(main, (1, 4), outputs=["o"]))
    until(lambda: run.tuples)
    take_through(run, 1, 2)
    with pytest.raises(dl.ModuleError, match="the power failed"):
        finish(run)
    assert not list(Path(run.mirror.options.data_folder).rglob("*.h5*"))
    assert not list(Path(run.mirror.options.data_folder).rglob("*.partial"))


def test_a_rank_that_joins_may_read_an_input_before_the_loop(cluster):
    def main(diel):
        given = diel.read("n")
        for _ in diel.steps():
            if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
                return given

    flow = one_module(main, (1, 4), inputs=["n"])
    flow.module("writer", lambda diel: diel.write("n", 7), outputs=["n"])
    run = cluster.submit(flow)
    take_through(run, 1, 3)
    assert finish(run) == [7] * 3
