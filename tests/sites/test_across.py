"""What works within a site works across sites."""

import os

import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl


def coupled(a, b, where=("second", "third"), length=4, sizes=(1, 1)):
    flow = dl.Workflow()
    for name, code, site, size in zip("ab", (a, b), where, sizes, strict=True):
        flow.module(name, code, size=size, needs={"site": site})
    if length:
        flow.boundary("wall", length=length, between=("a", "b"))
    return flow


def test_each_site_is_a_world_of_its_own_and_reports_its_pilots(sites):
    def main(diel):
        print("hello from", diel.rank)
        return diel.allreduce(1), os.getpid()

    run = sites.run(one_module(main, 2, needs={"site": "second"}))
    second = sites.sites["second"]
    assert run.results["m"] == [(2, pid) for pid in second.pids[1:]]
    assert [ring.site for ring in run.rings] == ["second"]
    assert "hello from 1" in str(run.output)
    assert next(iter(sites.sites)) == "local" and len(sites.pilots) == 5
    pilot = sites.pilots["second", 1]
    assert (pilot.pid, pilot.mpi) == (second.pids[2], second.mpi)
    assert pilot.cores >= 1 and pilot.memory > 1e8 and "MPI" in pilot.mpi and pilot.details
    assert "has 5 workers" in repr(sites.status())
    assert "Site 'second' is running: 2 workers" in repr(sites.status())


def test_a_run_that_fits_no_site_is_refused(sites):
    with pytest.raises(dl.WorkflowError, match=r"3 workers.*within one site"):
        sites.run(one_module("pass", 3))
    with pytest.raises(dl.WorkflowError, match="site='fourth'"):
        sites.run(one_module("pass", needs={"site": "fourth"}))


@pytest.mark.parametrize("where", [("local", "second"), ("second", "third")])
@pytest.mark.parametrize("length", [4, 500_000])
def test_boundaries_cross_in_order_with_the_values_at_the_call(sites, where, length):
    def a(diel):
        wall = diel.boundary("wall")
        for step in range(12):
            wall.insert(np.arange(length) + step)
            (wall.ssend if step % 4 == 3 else wall.send)()
        wall.recv()
        return wall.copy()[-1]

    def b(diel):
        wall, seen = diel.boundary("wall"), []
        for step in range(12):
            wall.irecv().wait() if step % 2 else wall.recv()
            seen.append(set(wall.copy() - np.arange(length)))
        wall.send()
        return seen

    run = sites.run(coupled(a, b, where, length), timeout=60)
    assert run.results == {"a": [length + 10], "b": [[{step} for step in range(12)]]}
    assert not run.notes


def test_a_put_is_in_the_space_when_it_returns(sites):
    def a(diel):
        for step in range(30):
            diel.tuples.put("step", step, bytes(step * 20_000))
            diel.boundary("wall").move()

    def b(diel):
        seen = []
        for _ in range(30):
            diel.boundary("wall").recv()
            seen += [found[1] for found in diel.tuples.take_all("step", int, ...)] or [None]
            diel.boundary("wall").send()
        return seen

    assert sites.run(coupled(a, b), timeout=60).results["b"] == [list(range(30))]


def test_a_sender_that_is_too_far_ahead_waits(sites):
    def a(diel):
        from diel_ipy.transport import channel

        limit, channel.MAX_BACKLOG = channel.MAX_BACKLOG, 20 * 2**20
        try:
            for _ in range(20):
                diel.boundary("wall").send()
        finally:
            channel.MAX_BACKLOG = limit

    with pytest.raises(dl.DeadlockError, match="send, with too much sent ahead, to b"):
        sites.run(coupled(a, lambda diel: diel.barrier("all"), length=500_000), timeout=60)


def test_what_was_never_received_is_reported_and_does_not_reach_the_next_run(sites):
    def sends(value, times):
        def a(diel):
            diel.boundary("wall").insert([value] * 4)
            for _ in range(times):
                diel.send()

        return a

    def b(diel):
        diel.recv()
        return diel.boundary("wall").copy()[0]

    first = sites.run(coupled(sends(1, 3), b), timeout=60)
    assert first.notes == ["2 messages from a[0] to b[0] on boundary 'wall' were never received."]
    assert sites.run(coupled(sends(2, 1), b), timeout=60).results["b"] == [2]


@pytest.mark.parametrize("call", ["recv", "ssend"])
def test_a_deadlock_across_sites_names_both_ranks(sites, call):
    def waits(diel):
        getattr(diel.boundary("wall"), call)()

    pids = {name: site.pids for name, site in sites.sites.items()}
    with pytest.raises(dl.DeadlockError, match=rf"(?s)a\[0\] waits in {call}.*b\[0\] waits in"):
        sites.run(coupled(waits, waits), timeout=60)
    assert {name: site.pids for name, site in sites.sites.items()} == pids


def test_a_barrier_holds_all_sites(sites):
    def main(diel):
        diel.tuples.put("here", diel.module)
        diel.barrier("all")
        return len(diel.tuples.read_all("here", str))

    flow = coupled(main, main, ("local", "second"), length=0, sizes=(2, 2))
    assert sites.run(flow, timeout=60).results == {"a": [4, 4], "b": [4, 4]}


def test_an_array_changes_layout_on_its_way_to_another_site(sites):
    def a(diel):
        array = diel.array((300, 200), "block,*")
        array.local[...] = np.add.outer(1000 * array.indices[0], array.indices[1])
        diel.send_array(array, to="b").wait()

    def b(diel):
        array = diel.array((300, 200), "*,cyclic")
        diel.recv_array(array, source="a").wait()
        return (array.local == np.add.outer(1000 * array.indices[0], array.indices[1])).all()

    flow = coupled(a, b, ("second", "local"), length=0, sizes=(2, 2))
    assert sites.run(flow, timeout=60).results["b"] == [True, True]


def test_a_run_on_another_site_is_shown_paused_and_stopped(sites):
    def main(diel):
        for step in diel.steps():
            diel.show("f", np.full((1, 2), diel.allreduce(step, "max")))

    pids = sites.sites["second"].pids
    run = sites.submit(one_module(main, 2, needs={"site": "second"}))
    until(lambda: run.mirror.fields)
    run.pause()
    before = run.field("f")
    run.step()
    assert before.shape == (2, 2) and (run.field("f") == before + 1).all()
    run.resume()
    run.cancel()
    assert (run.state, sites.sites["second"].pids) == ("cancelled", pids)


def test_a_link_opens_when_it_is_first_needed_and_runs_hear_how(sites):
    def moves(diel):
        diel.tuples.take("go")
        diel.move()
        diel.tuples.read("heard")

    sites.remove_site("third")
    sites.add_site("third", 1)
    board = sites._conductor.upkeep.switchboard
    assert not [step for step in board.steps if {step.site, step.peer} == {"second", "third"}]
    run, heard = sites.submit(coupled(moves, moves)), []
    run.mirror.listeners.append(heard.append)
    run.put("go")
    run.put("go")
    until(lambda: any(getattr(event, "actions", None) == ("dial",) for event in heard))
    run.put("heard")
    run.wait()
    steps = until(lambda: [s for s in board.steps if "local" not in (s.site, s.peer)])
    assert steps[0].before == "idle"
    until(
        lambda: (
            {"second", "third"}
            == {s.site for s in board.steps if s.after == "open" and 0 not in s.ids}
        )
    )
