"""Recorded calls and handshakes, and the traffic view's steps through them."""

import numpy as np
import pytest
from support import one_module
from views.stage import assert_fits, head_to_head, imagined, texts

import diel_ipy as dl
from diel_ipy import views
from diel_ipy.executive.messages import RECORDED_CALLS
from diel_ipy.records.calls import exchanges
from diel_ipy.views import calls, handshake
from diel_ipy.views.board import Board


def recorded(cluster, code, size=3):
    run = cluster.run(one_module(code, size), record_calls=True)
    return run, exchanges(run.mirror.observed.calls)


def data(exchange):
    return [(" ".join(part.before), " ".join(part.after)) for part in exchange.parts]


def objects(diel):
    comm, rank = diel.comm, diel.rank
    comm.barrier()
    comm.bcast("hi" if rank == 1 else None, root=1)
    comm.reduce(rank + 1)
    diel.allreduce(rank + 1, "max")
    comm.scatter([7, 8, 9] if rank == 0 else None)
    comm.gather(rank, root=2)
    comm.allgather(rank)
    return comm.alltoall([10 * rank + other for other in range(3)])


def buffers(diel):
    from mpi4py import MPI

    comm, rank = diel.comm, diel.rank
    one, three = np.zeros(1, int), np.zeros(3, int)
    comm.Barrier()
    comm.Bcast(np.array([rank, 0.5]), root=1)
    comm.Reduce(np.array([rank + 1]), one, MPI.PROD)
    comm.Allreduce(MPI.IN_PLACE, np.array([rank + 1]))
    comm.Scatter(np.arange(6) if rank == 0 else None, np.zeros(2, int))
    comm.Gather([np.array([rank], "i"), MPI.INT], np.zeros(3, "i"), root=2)
    comm.Allgather(MPI.IN_PLACE, np.full(3, rank))
    comm.Alltoall(10 * rank + np.arange(3), three)
    return three.tolist()


def test_each_collective_of_objects_has_each_ranks_data_before_and_after(cluster):
    run, found = recorded(cluster, objects)
    assert run.results["m"] == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]
    assert {calls.title(exchange): data(exchange) for exchange in found} == {
        "barrier": [("", "")] * 3,
        "bcast (root 1)": [("", "'hi'"), ("'hi'", "'hi'"), ("", "'hi'")],
        "reduce (SUM, root 0)": [("1", "6"), ("2", ""), ("3", "")],
        "allreduce (MAX)": [("1", "3"), ("2", "3"), ("3", "3")],
        "scatter (root 0)": [("7 8 9", "7"), ("", "8"), ("", "9")],
        "gather (root 2)": [("0", ""), ("1", ""), ("2", "0 1 2")],
        "allgather": [("0", "0 1 2"), ("1", "0 1 2"), ("2", "0 1 2")],
        "alltoall": [("0 1 2", "0 10 20"), ("10 11 12", "1 11 21"), ("20 21 22", "2 12 22")],
    }


def test_so_has_each_of_buffers_and_the_view_steps_through_them_also_once_saved(cluster, tmp_path):
    run, found = recorded(cluster, buffers)
    assert run.results["m"] == [[0, 10, 20], [1, 11, 21], [2, 12, 22]]
    expected = {
        "Barrier": [("", "")] * 3,
        "Bcast (root 1)": [(f"[{rank} 0.5]", "[1 0.5]") for rank in range(3)],
        "Reduce (PROD, root 0)": [("[1]", "[6]"), ("[2]", ""), ("[3]", "")],
        "Allreduce (SUM)": [("[1]", "[6]"), ("[2]", "[6]"), ("[3]", "[6]")],
        "Scatter (root 0)": [("[0 1] [2 3] [4 5]", "[0 1]"), ("", "[2 3]"), ("", "[4 5]")],
        "Gather (root 2)": [("[0]", ""), ("[1]", ""), ("[2]", "[0] [1] [2]")],
        "Allgather": [(f"[{rank}]", "[0] [1] [2]") for rank in range(3)],
        "Alltoall": [
            ("[0] [1] [2]", "[0] [10] [20]"),
            ("[10] [11] [12]", "[1] [11] [21]"),
            ("[20] [21] [22]", "[2] [12] [22]"),
        ],
    }
    assert [(calls.title(exchange), data(exchange)) for exchange in found] == [*expected.items()]
    run.save(tmp_path / "run.h5")
    loaded = dl.load_run(tmp_path / "run.h5")
    assert loaded.mirror.observed.calls == run.mirror.observed.calls
    view = Board(loaded).view
    for title, exchange in zip(expected, found, strict=True):
        assert_fits(scene := view.draw())
        pieces = {text for part in exchange.parts for text in (*part.before, *part.after)}
        assert {title, *pieces} <= set(texts(scene))
        next(control for control in view.controls() if control.label == "Next").act(None)
    assert "m[2]: before [3]; after [6]" in view.describe()


def test_each_message_is_paired_with_the_receive_that_got_it(cluster):
    def main(diel):
        from mpi4py import MPI

        comm, status = diel.comm, MPI.Status()
        if diel.rank == 0:
            requests = [comm.isend(word, 1, tag) for word, tag in (("a", 5), ("b", 6), ("c", 5))]
            MPI.Request.waitall(requests)
            comm.Send(np.arange(100.0), dest=1)
            comm.send("nowhere", MPI.PROC_NULL)
        else:
            comm.recv(tag=6, status=status)
            comm.recv()
            comm.irecv(source=0).wait()
            comm.Recv(np.zeros(100), 0)
        comm.sendrecv(diel.rank, 1 - diel.rank)
        return status.tag

    run, found = recorded(cluster, main, 2)
    assert run.results["m"][1] == 6
    long = "[0 1 2 … 100 in all]"
    told = [(calls.title(one), one.parts[0].before[0], one.parts[1].after) for one in found]
    assert told[:4] == [
        ("isend and recv", "'b'", ("'b'",)),
        ("isend and recv", "'a'", ("'a'",)),
        ("isend and irecv", "'c'", None),
        ("Send and Recv", long, (long,)),
    ]
    assert sorted(told[4:]) == [("sendrecv", "0", ("0",)), ("sendrecv", "1", ("1",))]


def test_recording_is_bounded_and_leaves_nothing_on_the_communicator(cluster):
    def main(diel, calls=1):
        wrapped = ["bcast" in vars(diel.comm)]
        for number in range(calls):
            diel.comm.bcast("x" * 10**4 if number else type("Odd", (), {"__repr__": None})())
        return [*wrapped, "bcast" in vars(diel.comm)]

    flow = one_module(main, 2, settings={"calls": RECORDED_CALLS + 50})
    run = cluster.run(flow, record_calls=True)
    assert run.results["m"] == [[True, False]] * 2
    assert len(kept := run.mirror.observed.calls) == 2 * RECORDED_CALLS
    assert max(len(call.after[0]) for call in kept) < 50
    assert recorded(cluster, main, 4)[0].results["m"] == [[True, True]] * 4
    plain = cluster.run(one_module(main, 4))
    assert plain.results["m"] == [[False, False]] * 4 and plain.mirror.observed.calls == []


def test_errors_and_deadlocks_read_as_they_do_without_recording(cluster):
    with pytest.raises(dl.DielError, match="bcast has root 9"):
        recorded(cluster, "diel.comm.bcast(1, root=9)", 2)
    with pytest.raises(dl.DeadlockError, match=r"waits in recv from m\[1\].*# both") as caught:
        recorded(cluster, "x = '#', diel.comm.recv(  # both wait\nsource=1 - diel.rank)", 2)
    shown = texts(Board(caught.value.run).traffic.draw())
    assert "it never returned" in shown
    assert "module m, line 1:  x = '#', diel.comm.recv(" in shown
    with pytest.raises(dl.DielError, match="numbered from 1"):
        views.Traffic(caught.value.run, call=0)


@pytest.mark.parametrize("skew", [0, -100, 100])
def test_a_word_of_a_handshake_is_heard_after_it_is_said_whatever_the_clocks_say(skew):
    steps = head_to_head(skew)
    [link] = handshake.links(steps)
    order = [(step.site, step.event) for step in link]
    assert order.index(("home", "need")) < order.index(("hpc", "hello"))
    assert order.index(("hpc", "need")) < order.index(("home", "hello"))
    assert order.index(("home", "hello")) < order.index(("hpc", "yes"))
    view = Board(imagined(1, *steps, *steps), ["traffic"]).traffic
    view.controls()[0].act(1)
    shown = []
    for view.handshakes.at in range(len(steps)):
        assert_fits(scene := view.draw())
        shown += texts(scene)
    assert "Both have dialled at once. Its id, 0, is the lower, so it accepts." in shown
    assert view.describe().count('home hears "hello", and accepts and drops its own call') == 1
