"""Modules, groups, rings and the barriers."""

import os

import pytest
from support import one_module

import diel_ipy as dl


def who(diel):
    return diel.module, diel.member, diel.iteration, diel.rank, diel.size


def test_results_are_ordered_by_member_iteration_and_rank(cluster):
    flow = one_module(who, size=2)
    flow.group("g", ["m"], iterations=2, members=3)
    expected = [("m", m, i, r, 2) for m in range(3) for i in range(2) for r in range(2)]
    assert cluster.run(flow).results["m"] == expected


def test_a_groups_modules_run_in_turn_on_the_same_workers(cluster):
    def step(diel):
        diel.tuples.put(diel.module, diel.rank)
        return os.getpid()

    flow = dl.Workflow()
    flow.module("wide", step, size=3)
    flow.module("narrow", step)
    flow.group("g", ["wide", "narrow"], iterations=2)
    run = cluster.run(flow)
    assert [name for name, _ in run.tuples] == (["wide"] * 3 + ["narrow"]) * 2
    first = run.results["wide"][:3]
    assert len(set(first)) == 3
    assert run.results == {"wide": first * 2, "narrow": first[:1] * 2}


@pytest.mark.parametrize("size", [1, 2])
def test_a_file_left_open_is_written_before_the_next_module_starts(cluster, tmp_path, size):
    code = """
        import time
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.1)
        slow, file = Slow(), open(diel.settings["path"], "a")
        file.write("x")
    """
    flow = one_module(code, size, settings={"path": str(tmp_path / "out")})
    flow.module("read", lambda diel: (tmp_path / "out").read_text(), size=4)
    flow.group("then", ["read"], after=["m"])
    assert cluster.run(flow).results["read"] == ["x" * size] * 4


def test_groups_run_side_by_side(cluster):
    flow = dl.Workflow()
    flow.module("a", lambda diel: (diel.tuples.put("a"), diel.tuples.take("b"))[1])
    flow.module("b", lambda diel: (diel.tuples.put("b"), diel.tuples.take("a"))[1])
    assert cluster.run(flow).results == {"a": [("b",)], "b": [("a",)]}


@pytest.mark.parametrize("size", [1, 3])
def test_a_ring_passes_through_diracs_states(cluster, size):
    before = ["Empty", "Accumulating", "Starting", "RingInit", "Ready", "Running"]
    (ring,) = cluster.run(one_module("pass", size)).rings
    names, times = zip(*ring.states, strict=True)
    assert list(names) == [*before, "Done", "Out"]
    assert list(times) == sorted(times)
    assert (ring.module, ring.group, ring.site, len(ring.workers)) == ("m", "m", "local", size)
    with pytest.raises(dl.ModuleError) as caught:
        cluster.run(one_module("1 / 0", size))
    assert [name for name, _ in caught.value.run.rings[0].states] == [*before, "Failed", "Out"]


def test_what_a_group_put_is_there_when_its_follower_starts(cluster):
    flow = dl.Workflow()
    flow.module("sum", lambda diel: sum(n for _, n in diel.tuples.take_all("n", int)))
    flow.module("make", lambda diel: diel.tuples.put("n", diel.member))
    flow.group("last", ["sum"], after=["first"])
    flow.group("first", ["make"], members=50)
    run = cluster.run(flow)
    assert run.results["sum"] == [sum(range(50))]
    assert [d.group for d in run.decisions] == ["first"] * 50 + ["last"]
    assert all(decision.reason for decision in run.decisions)


def test_a_group_that_has_to_wait_says_why(cluster):
    flow = dl.Workflow()
    flow.module("a", source="", size=3)
    flow.module("b", source="", size=2)
    decisions = cluster.run(flow).decisions
    assert [(d.action, d.group) for d in decisions] == [
        ("start", "a"),
        ("wait", "b"),
        ("start", "b"),
    ]
    assert decisions[1].reason == "it needs 2 workers, with 1 free"


def test_a_module_too_large_for_a_fixed_cluster_is_refused_before_anything_runs(cluster, tmp_path):
    flow = one_module("pass", size=5)
    flow.module("small", lambda diel: (tmp_path / "ran").touch())
    with pytest.raises(dl.WorkflowError, match="'m' needs 5 workers, but the cluster has 4"):
        cluster.run(flow)
    assert not (tmp_path / "ran").exists()


def test_groups_that_talk_are_refused_with_the_workers_that_they_need(cluster):
    flow = one_module("pass", size=3)
    flow.module("n", source="", size=3)
    flow.boundary("wall", length=9, between=("m", "n"))
    with pytest.raises(dl.WorkflowError, match="start together and need 6 workers"):
        cluster.run(flow)


def meet(diel, scope):
    for round_ in range(3):
        diel.tuples.put("here", round_, diel.group)
        diel.barrier(scope)
        yield len(diel.tuples.read_all("here", round_, ... if scope == "all" else diel.group))


@pytest.mark.parametrize(
    ("scope", "members", "seen"), [("module", 1, 3), ("group", 3, 3), ("all", 3, 4)]
)
def test_nobody_passes_a_barrier_before_all_have_come(cluster, scope, members, seen):
    flow = one_module(lambda diel: list(meet(diel, scope)), size=3 // members)
    flow.group("g", ["m"], members=members)
    flow.module("other", lambda diel: list(meet(diel, scope)))
    assert cluster.run(flow).results["m"] == [[seen] * 3] * 3


def test_the_barrier_of_all_leaves_out_groups_that_come_before_or_after(cluster):
    flow = dl.Workflow()
    flow.module("before", source="")
    for name in ("a", "b"):
        flow.module(name, lambda diel: diel.barrier("all"))
        flow.group(name, [name], after=["before"])
    flow.module("after", source="")
    flow.group("after", ["after"], after=["a", "b"])
    assert cluster.run(flow).state == "done"


def test_a_runs_settings_override_every_module_that_takes_them(cluster):
    flow = dl.Workflow()
    flow.module("a", lambda diel, n=1, k=1: (n, k))
    flow.module("b", source="def main(diel, n=1): return n", settings={"n": 2})
    flow.module("c", lambda diel: diel.settings)
    run = cluster.run(flow, settings={"a.n": 7, "n": 5, "k": 3})
    assert run.results == {"a": [(7, 3)], "b": [5], "c": [{}]}
    assert cluster.run(flow).results["b"] == [2]
    with pytest.raises(dl.WorkflowError, match=r"takes a setting 'kk'\.\nDid you mean 'k'"):
        cluster.run(flow, settings={"kk": 1})


def test_a_missing_setting_is_found_before_the_run(cluster):
    with pytest.raises(dl.WorkflowError, match="needs a value for 'n'"):
        cluster.run(one_module(lambda diel, n: n))


def test_random_numbers_differ_everywhere_and_repeat_with_a_seed(cluster):
    flow = one_module(lambda diel: diel.rng.random(), size=2)
    flow.group("g", ["m", "m"], members=2, iterations=2)
    first = cluster.run(flow)
    assert len(set(first.results["m"])) == 16
    assert cluster.run(flow, seed=first.seed).results == first.results
    assert set(cluster.run(flow).results["m"]).isdisjoint(first.results["m"])


def test_share_deals_out_blocks(ranks):
    assert ranks(lambda diel: diel.share(6), 4) == [range(2), range(2, 4), range(4, 5), range(5, 6)]


def test_a_run_sums_itself_up(cluster):
    flow = one_module(lambda diel: diel.tuples.put(1), size=2)
    flow.group("g", ["m"], members=3)
    run = cluster.run(flow)
    assert repr(run).splitlines()[1:3] == ["  m  2 ranks: 3 done", "  6 tuples left"]
    with pytest.raises(KeyError, match="Did you mean 'm'"):
        run.results["mm"]
