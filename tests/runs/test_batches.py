"""Brief members, which a worker runs one after another without asking the executive."""

import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import one_module, until

import diel_ipy as dl
from diel_ipy.executive import batches
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.workflow.plan import PlannedGroup


def ensemble(code, members, **group):
    flow = one_module(code)
    flow.group("many", ["m"], members=members, **group)
    return flow


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 40), st.integers(0, 40))
def test_launches_follow_each_other_in_the_order_of_their_keys(modules, iterations, first, more):
    group = PlannedGroup("g", ("m",) * modules, (1,) * modules, iterations, 99, (), 0)
    keys = [
        LaunchKey(1, 0, member, iteration, position)
        for member in range(99)
        for iteration in range(iterations)
        for position in range(modules)
    ]
    key = keys[first]
    assert batches.after(group, key, more) == keys[first + more]
    assert keys[first + batches.left_of_member(group, key) + 1][2:] == (key.member + 1, 0, 0)


def test_each_launch_runs_once_and_has_its_record(cluster):
    def main(diel):
        if diel.member % 97 == 0:
            print(diel.member, diel.iteration)
        if diel.member % 211 == 0:
            diel.tuples.put(diel.member, diel.iteration)
        return diel.member, diel.iteration

    flow = ensemble(main, 1500, iterations=2)
    flow.module("last", lambda diel: len(diel.tuples.read_all(..., ...)))
    flow.group("last", ["last"], after=["many"])
    run = cluster.run(flow)
    launches = [(member, turn) for member in range(1500) for turn in range(2)]
    assert run.results == {"m": launches, "last": [16]}
    assert [(ring.member, ring.iteration) for ring in run.rings[:-1]] == launches
    assert {ring.names for ring in run.rings} == {run.rings[-1].names}
    assert all(list(ring.times) == sorted(ring.times) for ring in run.rings)
    assert all(f"{member} 1\n" in run.output for member in range(0, 1500, 97))
    assert len(run.decisions) < 1500


def test_a_member_that_waits_for_a_later_one_holds_up_nobody(cluster, tmp_path):
    def main(diel):
        if diel.member == 700:
            until_made = tmp_path / "made"
            while not until_made.exists():
                pass
        if diel.member == 701:
            (tmp_path / "made").touch()
        if diel.member == 900:
            return diel.tuples.take(...)[0]
        if diel.member == 901:
            diel.tuples.put("late")
        return diel.member

    assert cluster.run(ensemble(main, 2000)).results["m"][899:902] == [899, "late", 901]


def test_a_failure_names_its_member_and_the_others_keep_going(cluster):
    flow = ensemble(lambda diel: 1 / (diel.member - 777), 2000)
    with pytest.raises(dl.ModuleError, match=r"member 777\) failed") as caught:
        cluster.run(flow, keep_going=True)
    results = caught.value.run.results["m"]
    assert [n for n, result in enumerate(results) if result is dl.MISSING] == [777]


def test_a_result_is_what_was_returned_even_if_the_next_member_reuses_its_memory(cluster):
    def main(diel):
        import numpy as np

        shared = vars(np).setdefault("_scratch_of_a_library", np.zeros(20_000))
        shared[0] = diel.member
        return shared

    assert [one[0] for one in cluster.run(ensemble(main, 300)).results["m"]] == list(range(300))


def test_a_stop_reaches_a_member_that_a_batch_has_gone_on_to(cluster):
    pids = cluster.status().pids
    run = cluster.submit(ensemble("while diel.member >= 500: pass", 5000))
    until(lambda: sum(ring.member >= 500 for ring in run.rings) == 4)
    run.cancel()
    assert (run.state, cluster.status().pids) == ("cancelled", pids)


def test_a_crash_names_its_member():
    def main(diel):
        if diel.member == 777:
            os.kill(os.getpid(), signal.SIGKILL)

    with dl.Cluster(1) as own, pytest.raises(dl.WorkerLostError, match="member 777"):
        own.run(ensemble(main, 2000))
