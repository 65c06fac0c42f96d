"""Sites that come and go under ensembles, elastic modules and rings that are forming."""

import os
import signal
import time

import pytest
from support import one_module, until

import diel_ipy as dl


def waiter_and_giver(site, size=1):
    flow = dl.Workflow()
    flow.module("waiter", lambda diel: diel.tuples.take("gift"), needs={"site": "local"})
    flow.module("giver", lambda diel: diel.tuples.put("gift"), size=size, needs={"site": site})
    return flow


def test_a_ring_that_is_incomplete_on_a_further_site_is_no_deadlock_and_runs_after_its_restart(
    sites,
):
    pids = sites.sites["second"].pids
    os.kill(pids[1], signal.SIGSTOP)
    run = sites.run(waiter_and_giver("second", 2), ring_timeout=1, timeout=120)
    assert run.state == "done" and not set(pids) & set(sites.sites["second"].pids)


def test_a_run_waits_for_a_coming_site_only_if_that_could_help(sites, tmp_path):
    flow = dl.Workflow()
    flow.module("first", lambda diel: diel.tuples.take("go"), needs={"site": "local"})
    flow.module("next", source="pass", needs={"site": "third"})
    flow.group("a", ["first"])
    flow.group("b", ["next"], after=["a"])
    run = sites.submit(flow)
    until(lambda: run.rings)
    sites.add_site("slow", 1, wait=False, setup="sleep 600")
    try:
        sites.remove_site("third")
        run.put("go")
        with pytest.raises(dl.ClusterError, match="no site has what group 'b' needs"):
            run.wait(15)
    finally:
        sites.remove_site("slow")


def test_ranks_that_wait_for_members_which_a_coming_site_can_take_are_not_deadlocked(
    sites, tmp_path
):
    def main(diel):
        diel.tuples.put("here", diel.member)
        return [diel.tuples.read("here", other) for other in range(6)]

    gate = tmp_path / "gate"
    sites.add_site("slow", 1, wait=False, setup=f"until [ -e {gate} ]; do sleep 0.1; done")
    try:
        flow = one_module(main)
        flow.group("g", ["m"], members=6)
        run = sites.submit(flow)
        until(lambda: len(run.tuples) == 5)
        until(lambda: any("waiting for site 'slow'" in note for note in run.notes))
        with pytest.raises(dl.RunTimeoutError):
            run.wait(3)
        gate.touch()
        assert len(run.wait().rings) == 6
    finally:
        sites.remove_site("slow")


def test_a_deadlock_for_want_of_one_sites_workers_lists_the_sites(sites):
    flow = one_module("diel.tuples.take('never')", needs={"site": "third"})
    flow.group("g", ["m"], members=2)
    with pytest.raises(dl.DeadlockError, match=r"(?s)Add a site that suits.*'third': workers: 1"):
        sites.run(flow)


def test_each_brief_member_runs_once_while_a_site_leaves_and_comes_back(sites):
    def main(diel):
        return diel.member

    def used(name):
        return any(ring.site == name for ring in run.rings)

    flow = one_module(main)
    flow.group("g", ["m"], members=10_000)
    run = sites.submit(flow, quiet=True)
    until(lambda: used("second") and used("third"))
    sites.remove_site("third")
    until(lambda: "third" not in sites.sites)
    sites.add_site("third", 1)
    run.wait(120)
    assert sorted(ring.member for ring in run.rings) == list(range(10_000))
    assert run.state == "done"


def stretchy(diel):
    state = {"steps": 0}
    for step in diel.steps(carry=[state]):
        state["steps"] += 1
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            return state["steps"] - step


def resized(run, size):
    run.resize("m", size)
    until(lambda: run.rings and len(run.rings[0].workers) == size)


def test_an_elastic_ring_shrinks_and_ends_on_a_site_that_is_leaving(sites):
    run = sites.submit(one_module(stretchy, (1, 2), needs={"site": "second"}))
    for size in (2, 1, 2):
        resized(run, size)
    sites.remove_site("second")
    resized(run, 1)
    run.resize("m", 2)
    run.put("enough")
    assert run.wait().results["m"] == [1]
    until(lambda: "second" not in sites.sites)


def test_an_elastic_ring_that_is_lost_as_it_resizes_leaves_the_executive_sound(sites):
    home = sites.status().pids
    run = sites.submit(one_module(stretchy, (1, 2), needs={"site": "second"}))
    resized(run, 1)
    # Only a worker that has finished leaving the ring can run this, and can be asked back.
    (free,) = sites.run(one_module(lambda diel: os.getpid(), needs={"site": "second"})).results["m"]
    os.kill(free, signal.SIGSTOP)
    run.resize("m", 2)
    until(lambda: run.decisions[-1].action == "grow")
    sites.remove_site("second", force=True)
    with pytest.raises(dl.WorkerLostError, match="site 'second' was removed"):
        run.wait()
    assert sites.run(one_module(lambda diel: 1, 2)).results["m"] == [1, 1]
    assert sites.status().pids == home


def test_an_ensemble_that_outlasts_its_only_site_is_told_of_the_wall_time():
    flow = one_module(lambda diel: time.sleep(0.02))
    flow.group("g", ["m"], members=10_000)
    with dl.Cluster(1, walltime=5) as cluster, pytest.raises(dl.DielError, match="wall time"):
        cluster.run(flow)
