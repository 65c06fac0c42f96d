"""Nothing passes from one run to the next."""

import os
import random
import time

import numpy as np
import psutil
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import one_module, until

import diel_ipy as dl


def checked_traffic(diel):
    """Use every way of communicating, with values that a stale message would spoil."""
    comm, left = diel.comm, (diel.rank - 1) % diel.size
    assert not comm.Iprobe()
    assert diel.tuples.read_all(...) == []
    comm.Barrier()
    assert comm.sendrecv(("fresh", diel.rank), (diel.rank + 1) % diel.size) == ("fresh", left)
    data, grid = np.full(9000, float(diel.rank)), np.full((3, 2), float(diel.rank))
    comm.Bcast(data, root=1)
    diel.boundary("edges").exchange(grid)
    assert set(data) == {1} and set(grid[0]) == {left}
    return diel.allreduce(100) + comm.Dup().allreduce(0)


def ring_of(code, size=4, **declaration):
    flow = one_module(code, size, **declaration)
    flow.boundary("edges", chain="m", periodic=True)
    return flow


def chaos(diel, seed, fail_at):
    common, comm = random.Random(seed), diel.comm
    right, left = (diel.rank + 1) % diel.size, (diel.rank - 1) % diel.size
    diel.tuples.put("started")

    def act(step):
        data, grid = np.full(common.choice([1, 2000, 100_000]), -1.0), np.full((3, 9000), -1.0)
        common.choice(
            [
                lambda: comm.Sendrecv(data, right, 0, data.copy(), left, 0),
                lambda: comm.Isend(data[:10], right, 7),
                lambda: comm.isend(data, right, 8) if step < 50 else None,
                lambda: comm.Irecv(data, left, 9),
                lambda: comm.Bcast(data, root=common.randrange(diel.size)),
                lambda: comm.alltoall([data] * diel.size),
                lambda: diel.allreduce(data),
                lambda: comm.Split(diel.rank % 2).Free() if step < 200 else None,
                lambda: diel.boundary("edges").exchange(grid),
                lambda: (diel.tuples.put(-1), diel.tuples.take(-1)),
                lambda: diel.barrier("all"),
            ]
        )()

    for step in diel.steps():
        assert (step, diel.rank) != fail_at
        act(step)


@settings(max_examples=60, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.floats(0, 0.02), st.booleans())
def test_a_run_stopped_at_a_random_moment_does_not_touch_the_next(
    cluster, seed, moment, by_failure
):
    pids = cluster.start().status().pids
    fail_at = (seed % 30, seed % 4) if by_failure else None
    run = cluster.submit(ring_of(chaos, settings={"seed": seed, "fail_at": fail_at}))
    if by_failure:
        with pytest.raises(dl.ModuleError, match="AssertionError"):
            run.wait()
    else:
        until(lambda: run.tuples)
        time.sleep(moment)
        run.cancel()
        assert run.state == "cancelled"
    after = cluster.run(ring_of(checked_traffic))
    assert (after.results["m"], after.notes) == ([400] * 4, [])
    assert cluster.status().pids == pids


def test_an_abandoned_nonblocking_collective_restarts_the_engines(cluster):
    code = "import numpy\nif diel.rank == 1: diel.comm.Ibcast(numpy.full(9000, -1.0), root=1)"
    run = cluster.run(one_module(code, 4))
    assert "nonblocking collectives, so the engines will be restarted" in run.notes[0]
    assert cluster.run(ring_of(checked_traffic)).results["m"] == [400] * 4


def test_messages_that_nobody_received_are_reported(cluster, capsys):
    def careless(diel):
        if diel.rank == 0:
            diel.comm.send("lost", 1, tag=5)
            diel.comm.Isend(np.zeros(100_000), 1, tag=5)
            diel.boundary("wall").send()

    flow = one_module(careless, 2)
    flow.module("n", source="")
    flow.boundary("wall", length=200_000, between=("m", "n"))
    expected = [
        "2 messages from m[0] to m[1] with tag 5 were never received.",
        "1 message from m[0] to n[0] on boundary 'wall' was never received.",
    ]
    assert cluster.run(flow).notes == expected
    assert expected[0] in capsys.readouterr().err
    flow.group("later", ["n"], after=["m"])
    assert cluster.run(flow).notes == expected


def test_the_state_of_the_process_is_put_back(ranks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "counter.py").write_text("seen = []")
    look = """
        import builtins, io, os, random, sys, warnings, counter, numpy as np
        def state():
            return (
                os.getcwd(), os.environ.get("LEAK"), hasattr(builtins, "leak"), list(counter.seen),
                "leak" in globals(), list(sys.path), np.geterr(), sys.getrecursionlimit(),
                warnings.filters[0], sys.stdout.name, np.get_printoptions()["precision"],
            )
        def main(diel):
            global leak
            before = state(), random.random(), np.random.rand()
            os.chdir("/"); os.environ["LEAK"] = "1"; counter.seen.append(1); sys.path.append("/x")
            builtins.leak = leak = 1; random.seed(1); np.random.seed(1); np.seterr(all="raise")
            sys.setrecursionlimit(200); warnings.simplefilter("error"); sys.stdout = io.StringIO()
            np.set_printoptions(precision=2)
            return before
    """
    ranks(look, 4)
    second, third = ranks(look, 4), ranks(look, 4)
    assert {repr(state) for state, *_ in second + third} == {repr(second[0][0])}
    assert second[0][0][:5] == (str(tmp_path), None, False, [], False)
    assert second[0][0][6]["divide"] == "warn" and second[0][0][8][0] != "error"
    assert len({number for _, *numbers in second + third for number in numbers}) == 16


def test_a_run_has_all_of_its_workers_cpus_whatever_the_last_one_chose(ranks):
    def main(diel):
        found = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(found)})
        return found

    for _ in range(3):
        assert ranks(main, 4) == [os.sched_getaffinity(0)] * 4


def test_members_do_not_see_each_others_changes_to_notebook_values(cluster):
    class Counter:
        seen = 0

    flow = dl.Workflow(namespace={"log": [], "big": np.zeros(100_000), "Counter": Counter})
    code = "log.append(1); big[0] += 1; Counter.seen += 1\n"
    code += "def main(diel): return len(log), big[0], Counter.seen"
    flow.module("m", source=code)
    flow.group("g", ["m"], members=12)
    assert cluster.run(flow).results["m"] == [(1, 1, 1)] * 12


def test_a_thread_left_running_does_not_reach_the_next_run(cluster, ranks):
    code = """
        import os, threading, time
        def forever():
            while True: time.sleep(0.01)
        threading.Thread(target=forever, daemon=True).start()
        def main(diel): return os.getpid()
    """
    holder = cluster.submit(one_module("diel.tuples.take('go')"))
    (tainted,) = ranks(code)
    with pytest.raises(dl.DeadlockError, match=f"needs new engines.*run {holder.number}"):
        ranks("pass")
    holder.put("go")
    assert tainted not in ranks(lambda diel: os.getpid(), 4)
    assert holder.state == "done"


def test_runs_that_overlap_share_only_workers(cluster):
    def code(diel):
        diel.tuples.put("mine", diel.settings["name"])
        diel.tuples.read("go")
        return diel.comm.sendrecv(diel.tuples.read_all("mine", ...)[0][1], 1 - diel.rank)

    runs = [
        cluster.submit(one_module(lambda diel, name: code(diel), 2, settings={"name": n}))
        for n in "ab"
    ]
    until(lambda: all(len(run.tuples) == 2 for run in runs))
    for run in runs:
        run.put("go")
    assert [run.wait().results["m"] for run in runs] == [["a", "a"], ["b", "b"]]


def test_thousands_of_runs_that_make_communicators_neither_exhaust_them_nor_grow(cluster):
    flow = one_module("diel.comm.Dup().Split(0).isend(1, 0); diel.comm.Create_cart([2])", 2)
    processes = [psutil.Process(pid) for pid in cluster.start().status().pids[:3]]

    def memory_after(runs):
        for _ in range(runs):
            cluster.begin(flow, {}).wait()
        return np.array([process.memory_info().rss for process in processes])

    before = memory_after(500)
    assert max(memory_after(2500) - before) < 1_500_000


def test_an_idle_worker_does_not_keep_a_runs_arrays(cluster):
    worker = psutil.Process(cluster.start().status().pids[1])
    before = worker.memory_info().rss
    cluster.run(one_module("import numpy\ncycle = [numpy.ones(30_000_000)]\ncycle.append(cycle)"))
    until(lambda: worker.memory_info().rss < before + 100_000_000)


def test_each_launch_imports_the_users_files_and_opens_its_logs_afresh(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text("from mpi4py import MPI\nsize = MPI.COMM_WORLD.size")
    code = """
        import logging, mine
        log = logging.getLogger("sim")
        log.addHandler(logging.FileHandler(f"{diel.module}-{diel.member}.log"))
        log.warning("once")
        def main(diel): return mine.size
    """
    flow = one_module(code)
    flow.module("n", source=flow.modules["m"].source, size=3)
    flow.group("g", ["m", "n"], members=2)
    assert cluster.run(flow).results == {"m": [1, 1], "n": [3] * 6}
    logs = {path.name: path.read_text().count("once") for path in tmp_path.glob("*.log")}
    assert logs == {"m-0.log": 1, "m-1.log": 1, "n-0.log": 3, "n-1.log": 3}


def test_a_forked_child_does_not_go_on_as_the_worker(ranks):
    code = "import os, sys\nif os.fork() == 0: sys.exit(0)\nos.wait()\ndef main(diel): return 42"
    assert ranks(code) == [42]


@pytest.mark.parametrize(
    "holder", ["log", "[log]", "{'a': (log,)}", "log.write", "lambda f=log: f"]
)
def test_a_file_that_a_rank_leaves_open_is_written_before_the_run_ends(ranks, tmp_path, holder):
    code = f"""
        import time
        class Slow:
            def write(self): pass
            def __del__(self, sleep=time.sleep, open=open, path="{tmp_path}/" + str(diel.rank)):
                sleep(0.1)
                open(path, "w").close()
        log = Slow()
        kept = {holder}
        del log, Slow
    """
    ranks(code, 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]
