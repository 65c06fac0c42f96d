"""Modules that grow and shrink, on real workers."""

import numpy as np
import pytest
from resizing.sizing import finish, size_of, take_through
from support import one_module, until

import diel_ipy as dl


def heat(diel, n=23):
    """Steps until the notebook says "enough"."""
    u = diel.array((n, 7), halo=1)
    u.local[:] = np.sin(np.add.outer(u.indices[0] * 7.0, u.indices[1]))
    if diel.rank == 0:
        u.padded[0] = 100.0
    state = {"sizes": []}
    for step in diel.steps(carry=[u, state]):
        if state["sizes"][-1:] != [diel.size]:
            state["sizes"].append(diel.size)
        u.exchange()
        u.local[:] = 0.25 * u.padded[2:] + 0.25 * u.padded[:-2] + 0.4999 * u.local
        diel.show("u", u)
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            return step + 1, state["sizes"], diel.is_dynamic, u.gather()


def serial_heat(steps, n=23):
    u = np.zeros((n + 2, 7))
    u[1:-1] = np.sin(np.add.outer(np.arange(n) * 7.0, np.arange(7)))
    u[0] = 100.0
    for _ in range(steps):
        u[1:-1] = 0.25 * u[2:] + 0.25 * u[:-2] + 0.4999 * u[1:-1]
    return u[1:-1]


def test_the_answer_is_that_of_a_fixed_size_to_the_bit(cluster):
    run = cluster.submit(one_module(heat, (1, 4)))
    take_through(run, 4, 2, 3, 1, 4, 3)
    results = finish(run)
    steps, sizes, _, whole = results[0]
    assert sizes[-5:] == [2, 3, 1, 4, 3]
    assert [dynamic for _, _, dynamic, _ in results] == [False, True, True]
    assert np.array_equal(whole, serial_heat(steps))
    assert np.array_equal(run.field("u"), whole)
    assert [len(workers) for _, workers in run.rings[0].sizes][-6:] == [4, 2, 3, 1, 4, 3]
    assert not run.notes


def test_it_gives_workers_to_a_run_that_waits_and_takes_them_again(cluster, ranks):
    run = cluster.submit(one_module(heat, (1, 4), advice={"serial": 0.0}))
    until(lambda: size_of(run) == 4 and run.mirror.fields)  # so it has taken a step at that size
    assert ranks(lambda diel: diel.rank, 3) == [0, 1, 2]
    until(lambda: size_of(run) == 4)
    steps, sizes, _, whole = finish(run)[0]
    assert sizes == [4, 1, 4]
    assert np.array_equal(whole, serial_heat(steps))
    moves = [d for d in run.decisions if d.action in ("grow", "shrink")]
    assert [(d.action, d.numbers["new_size"]) for d in moves] == [
        ("grow", 4),
        ("shrink", 1),
        ("grow", 4),
    ]
    assert "waits for workers" in moves[1].reason
    assert (moves[1].numbers["speedup"], moves[1].numbers["new_speedup"]) == (4, 1)


def test_a_size_that_was_asked_for_holds_until_it_is_released(cluster):
    run = cluster.submit(one_module(heat, (1, 4), advice={"serial": 0.0}))
    take_through(run, 3)
    other = cluster.submit(one_module(lambda diel: diel.size, 2))
    until(lambda: other.mirror.snapshot.waiting)
    assert size_of(run) == 3
    run.resize("m", None)
    assert other.wait().results["m"] == [2, 2]
    finish(run)


def test_a_paused_run_resizes_at_its_next_step_and_stays_paused(cluster):
    run = cluster.submit(one_module(heat, (1, 4)))
    take_through(run, 2)
    run.pause()
    before = run.field("u")
    run.resize("m", 4)
    until(lambda: run.step() or size_of(run) == 4)
    assert run.state == "paused"
    run.step()
    assert run.field("u").shape == before.shape
    run.resume()
    steps, _, _, whole = finish(run)[0]
    assert np.array_equal(whole, serial_heat(steps))


def test_a_chain_and_comm_world_follow(cluster):
    def main(diel):
        from mpi4py import MPI

        world, ring = MPI.COMM_WORLD, diel.boundary("ring")
        assert (world.Get_rank(), world.size) == (diel.rank, diel.size)
        for step in diel.steps():
            grid = np.full((3, 2), 1000.0 * step + diel.rank)
            ring.exchange(grid)
            wanted = [(diel.rank + offset) % diel.size for offset in (-1, 0, 1)]
            assert list(grid[:, 0] - 1000 * step) == wanted
            assert world.allreduce(1) == world.size == diel.size == world.node.size
            if world.bcast(diel.rank == 0 and diel.tuples.read_all("enough")):
                return diel.rank

    flow = one_module(main, (1, 4))
    flow.boundary("ring", chain="m", periodic=True)
    run = cluster.submit(flow)
    take_through(run, 2, 4, 1, 3)
    assert finish(run) == [0, 1, 2]
    assert not run.notes


def test_the_explicit_form_lets_a_module_move_its_own_data(cluster):
    def main(diel):
        seen, mine = [], [] if diel.is_dynamic else list(diel.share(50))
        while True:
            if diel.adapt_check():
                hints = diel.resize_hints()
                seen.append((hints.action, hints.states))
                assert diel.is_terminating() == (hints.state == "retiring")
                everything = [item for part in hints.comm.allgather(mine) for item in part]
                if diel.commit():
                    return "never seen"
                mine = everything[diel.rank :: diel.size]
            if diel.comm.bcast(diel.rank == 0 and diel.tuples.read_all("enough")):
                return mine, seen

    run = cluster.submit(one_module(main, (1, 4)))
    take_through(run, 4, 2, 3)
    results = finish(run)
    assert sorted(item for mine, _ in results for item in mine) == list(range(50))
    assert results[0][1][-2:] == [
        ("reduce", ("staying", "staying", "retiring", "retiring")),
        ("expand", ("staying", "staying", "new")),
    ]


@pytest.mark.parametrize(
    ("hold", "let_go", "said"),
    [
        ("diel.comm.Dup()", "held.Free()", "derived communicator"),
        ("diel.comm.irecv(diel.rank)", "diel.comm.send(1, diel.rank); held.wait()", "request"),
        ("diel.comm.send(1, diel.rank)", "diel.comm.recv(source=diel.rank)", "yet to be received"),
    ],
)
def test_a_resize_waits_for_what_is_live(cluster, hold, let_go, said):
    code = f"""
        held, holding = {hold}, True
        for step in diel.steps():
            told = diel.comm.bcast(diel.rank == 0 and diel.tuples.read_all(str))
            if ("let go",) in told and holding:
                {let_go}; holding = False
            if ("enough",) in told:
                break
    """
    run = cluster.submit(one_module(code, (1, 4), advice={"serial": 0.0}))
    until(lambda: size_of(run) == 4)
    run.resize("m", 2, wait=False)
    until(lambda: any(said in decision.reason for decision in run.decisions))
    assert size_of(run) == 4
    run.put("let go")
    until(lambda: size_of(run) == 2)
    assert finish(run) == [None, None]


@pytest.mark.parametrize(
    ("early", "said"),
    [
        ("diel.comm.bcast(1)", "cannot communicate before"),
        ("diel.allreduce(1)", "cannot communicate before"),
        ("diel.tuples.put(1)", "cannot communicate before"),
        ("raise SystemExit", "without taking part"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_rank_that_joins_wrongly_fails_the_run_and_harms_no_other(cluster, ranks, early, said):
    code = f"""
        if diel.is_dynamic:
            {early}
        for step in diel.steps():
            diel.barrier()
    """
    pids = cluster.status().pids
    run = cluster.submit(one_module(code, (1, 4)))
    take_through(run, 2)
    run.resize("m", 3, wait=False)
    with pytest.raises(dl.ModuleError, match=said) as caught:
        run.wait()
    assert caught.value.rank == 2
    assert ranks(lambda diel: diel.allreduce(1), 4) == [4] * 4
    assert cluster.status().pids == pids


def test_a_stop_at_any_moment_of_a_resize_leaves_the_workers_clean(cluster, ranks):
    pids = cluster.status().pids
    for size in (1, 2, 3, 2, 1, 3):
        run = cluster.submit(one_module(heat, (1, 4)))
        take_through(run, size)
        run.resize("m", 4 if size < 3 else 1, wait=False)
        until(lambda: len(run.decisions) > 3 - (size == 2))  # noqa: B023
        run.cancel()
        assert (run.state, run.notes) == ("cancelled", [])
    assert ranks(lambda diel: diel.allreduce(1), 4) == [4] * 4
    assert cluster.status().pids == pids


def test_a_rank_that_joins_skips_the_loops_that_are_over(cluster):
    def main(diel):
        warmed = list(diel.steps(3))
        if diel.rank == 0:
            diel.tuples.put("warm")
        for _ in diel.steps():
            for _ in diel.steps(2):
                diel.barrier()
            if diel.comm.bcast(diel.rank == 0 and diel.tuples.read_all("enough")):
                return warmed

    run = cluster.submit(one_module(main, (1, 4), advice={"sweet_spot": 1}))
    until(lambda: run.tuples)
    take_through(run, 2)
    assert finish(run) == [[0, 1, 2], []]


def test_advice_given_while_running_is_followed(cluster):
    def main(diel):
        asked = []
        for _ in diel.steps():
            if diel.advice_wanted():
                asked.append(diel.size)
                diel.advise(most=3, even=True)
            if diel.size == 2:
                return asked

    run = cluster.run(one_module(main, (1, 4), advice={"serial": 0.0}))
    assert run.results["m"] == [[4, 2]] * 2


def test_the_next_module_of_its_group_has_its_own_size(cluster):
    flow = one_module(heat, (1, 4))
    flow.module("next", lambda diel: diel.allreduce(1), size=2)
    flow.group("both", ["m", "next"])
    run = cluster.submit(flow)
    take_through(run, 1, 3)
    assert len(finish(run)) == 3
    assert run.results["next"] == [2, 2]


def test_wrong_sizes_are_refused(cluster):
    with pytest.raises(dl.WorkflowError, match="none from 5 to 7 is a power of two"):
        one_module(heat, (5, 7), advice={"power_of_two": True})
    flow = one_module(heat, (2, 8), advice={"even": True})
    flow.module("fixed", lambda diel: None)
    run = cluster.submit(flow)
    until(lambda: run.rings)  # so the sites are known, for which `resize` waits only briefly
    for module, size, said in [
        ("m", 3, "sizes 2:8, even, and not 3"),
        ("m", 6, "no site has more than 4"),
        ("fixed", 2, "fixed size"),
        ("n", 2, "no module 'n'"),
    ]:
        with pytest.raises(dl.DielError, match=said):
            run.resize(module, size)
    finish(run)


def test_the_magics_resize(shell):
    shell.cell(
        "%%diel module m --size 1:4\nfor step in diel.steps():\n    if diel.size == 2: break\n"
    )
    run = shell.cell("%diel run --background")
    shell.cell("%diel resize m auto")
    shell.cell("%diel resize m 2")
    assert run.wait().results["m"] == [None, None]
