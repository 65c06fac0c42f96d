"""Brief members, which a worker runs one after another without asking the executive."""

import os
import signal
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import batches
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.workflow.plan import Plan, PlannedGroup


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
    assert batches.after(Plan((group,), ((0,),), {}), key, more) == keys[first + more]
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


def chain(code, length, iterations=1):
    """Groups g0, g1 and so on, each after the last. Every seventh has a module of its own."""
    flow = dl.Workflow()
    for n in range(length):
        if n % 7 == 0:
            flow.module(f"m{n}", code, settings={"own": n})
        after = [f"g{n - 1}"] if n else []
        flow.group(f"g{n}", [f"m{n - n % 7}"], after=after, iterations=1 + n % iterations)
    return flow


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), min_size=1, max_size=6), st.data())
def test_launches_follow_each_other_along_a_chain_of_groups(shapes, data):
    groups = [
        PlannedGroup(f"g{n}", ("m",) * modules, (1,) * modules, turns, 1, (n - 1,) * (n > 0), 0)
        for n, (modules, turns) in enumerate(shapes)
    ]
    keys = [
        LaunchKey(1, n, 0, turn, position)
        for n, (modules, turns) in enumerate(shapes)
        for turn in range(turns)
        for position in range(modules)
    ]
    first, last = sorted(data.draw(st.integers(0, len(keys) - 1)) for _ in "ab")
    assert batches.after(Plan(tuple(groups), (), {}), keys[first], last - first) == keys[last]


def test_only_a_lone_group_that_alone_follows_another_is_its_sequel():
    flow = one_module("pass")
    flow.module("wide", source="pass", size=2)
    flow.module("far", source="pass", needs={"site": "far"})
    links = "a: b:a c:b d:b e:c,d f:e wide:f g:wide far:g h:far many:h"
    for name, _, after in (link.partition(":") for link in links.split()):
        module, members = name if name in flow.modules else "m", 1 + (name == "many")
        flow.group(name, [module], after=after.split(",") if after else [], members=members)
    plan = flow.plan()
    names = {plan.groups[a].name + plan.groups[b].name for a, b in plan.sequels.items()}
    assert names == {"ab", "ef"}


def test_each_group_of_a_long_chain_runs_once_in_turn_and_has_its_records(cluster):
    def main(diel, own):
        if diel.group == "g150":
            diel.tuples.put("heard")
        return diel.group, diel.iteration, own

    flow = chain(main, 300, iterations=3)
    flow.module("last", lambda diel: len(diel.tuples.read_all(...)), size=2)
    flow.group("last", ["last"], after=["g299"])
    run = cluster.run(flow)
    launches = [(f"g{n}", turn, n - n % 7) for n in range(300) for turn in range(1 + n % 3)]
    assert [one for results in run.results.values() for one in results] == [*launches, 1, 1]
    assert [(ring.group, ring.iteration) for ring in run.rings[:-1]] == [x[:2] for x in launches]
    assert {ring.outcome for ring in run.rings} == {"done"}
    assert [one.group for one in run.decisions] == [*(f"g{n}" for n in range(300)), "last"]
    assert any(one.reason == batches.SEQUEL for one in run.decisions)


def test_a_failure_in_a_long_chain_skips_the_rest_of_it_alone(cluster):
    flow = chain(lambda diel, own: 1 / (int(diel.group[1:]) - 77), 120)
    with pytest.raises(dl.ModuleError, match="ZeroDivisionError") as caught:
        cluster.run(flow, keep_going=True)
    run = caught.value.run
    assert [ring.outcome for ring in run.rings] == ["done"] * 77 + ["failed"]
    assert [one.group for one in run.decisions if one.action == "skip"] == [
        f"g{n}" for n in range(78, 120)
    ]


def test_a_stop_and_a_crash_find_the_group_that_a_batch_has_gone_on_to():
    def main(diel, own, crash=False):
        while diel.group == "g77":
            crash and os.kill(os.getpid(), signal.SIGKILL)

    with dl.Cluster(1) as own:
        pids, run = own.status().pids, own.submit(chain(main, 120))
        until(lambda: len(run.rings) == 78)
        run.cancel()
        assert (run.state, len(run.rings), own.status().pids) == ("cancelled", 78, pids)
        with pytest.raises(dl.WorkerLostError, match=r"m77\[0\].* was killed"):
            own.run(chain(main, 120), settings={"crash": True})


def test_a_lost_worker_fails_only_the_launch_that_it_was_in():
    mirror = prepare(chain(lambda diel, own: None, 5), {}, None, None).mirror
    first, second, third = (LaunchKey(mirror.number, n, 0, 0, 0) for n in range(3))
    worker = (("local", 0),)
    mirror.apply(m.Started(first, worker, mirror.began, ""))
    assert mirror.move_on(first, third) == third
    assert mirror.live == {third}  # or its last words would be salvaged twice
    assert mirror.rings[first].outcome == "done"

    # The batch's report may yet come from a further site, and a trace may be out of date.
    mirror.apply(m.Ran(first, array("d", [mirror.began] * 10), [(b"",)] * 2))
    mirror.apply(m.Started(third, worker, mirror.began, ""))
    assert mirror.move_on(third, second) == third
    mirror.end(dl.WorkerLostError("lost"))
    outcomes = [mirror.rings[key].outcome for key in (first, second, third)]
    assert outcomes == ["done", "done", "failed"]
