import time

import pytest
from support import one_module, until

import diel_ipy as dl

PREAMBLE = "from mpi4py import MPI; comm, rank = diel.comm, diel.rank; other = 1 - rank\n"


def explanation(cluster, flow, **options):
    with pytest.raises(dl.DeadlockError) as caught:
        cluster.run(flow, timeout=30, **options)
    return str(caught.value)


def test_a_receive_cycle_reads_well_while_another_group_computes(cluster):
    flow = one_module(PREAMBLE + "x = comm.recv(source=other)", 2)
    flow.module("busy", source="import time; time.sleep(600)")
    with pytest.raises(dl.DeadlockError) as caught:
        cluster.run(flow)
    assert str(caught.value).splitlines() == [
        "no rank of 'm' can go on.",
        "  m[0] waits in recv from m[1]    module m, line 2:  x = comm.recv(source=other)",
        "  m[1] waits in recv from m[0]    module m, line 2:  x = comm.recv(source=other)",
        "Each waits for the other to send first. Let one of them send first, or use sendrecv.",
    ]
    assert caught.value.run.inspect("m", 1)["other"] == 0


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("comm.ssend(1, other)", ["m[0] waits in ssend to m[1]", "receive first"]),
        ("comm.Send(bytes(10**6), other)", ["m[1] waits in Send to m[0]"]),
        (
            "comm.send(1, other, tag=1); comm.recv(source=other, tag=2)",
            ["recv from m[1] with tag 2", "a message from m[1] with tag 1"],
        ),
        ("if rank: comm.Barrier()", ["m[0] has finished", "m[1] waits in barrier", "Every rank"]),
        ("if not rank: diel.allreduce(1)", ["m[0] waits in allreduce(sum)", "m[1] has finished"]),
        ("comm.Bcast(bytearray(1), root=rank)", ["Bcast(root=0)", "Bcast(root=1)", "same root"]),
        ("comm.Split(0) if rank else comm.gather(1)", ["in gather(root=0)", "in Split"]),
        ("diel.allreduce([1] * (1 + rank))", ["of shape (1,)", "of shape (2,)"]),
        ("twin = comm.Dup(); (twin if rank else comm).Barrier()", ["m[0] waits", "m[1] waits"]),
        ("if rank: comm.recv()", ["recv from any rank", "m[0] has finished"]),
        ("comm.irecv(source=other).wait()", ["irecv from m[1]"]),
        (
            "MPI.Request.Waitany([comm.Irecv(bytearray(1), other, tag) for tag in (1, 2)])",
            ["Irecv from m[1] with tag 1 or Irecv from m[1] with tag 2"],
        ),
        (
            "r = comm.Irecv(bytearray(1), other); comm.Send(b'x', other); comm.recv(source=other)",
            ["m[0] waits in recv from m[1]"],
        ),
        ("if rank: diel.barrier('group')", ["barrier('group')", "m[0] has finished without it"]),
        ("comm.Ibarrier().Wait() if rank else comm.recv()", ["m[1] waits in Ibarrier"]),
        (
            "diel.tuples.put('tsak', 1); diel.tuples.put(0); diel.tuples.take('task', int)",
            ["waits in take('task', int)", "nearest in the space: ('tsak', 1)"],
        ),
    ],
)
def test_each_kind_of_deadlock_is_explained(cluster, code, expected):
    text = explanation(cluster, one_module(PREAMBLE + code, 2))
    assert [part for part in expected if part not in text] == [], text


def test_strict_sends_expose_a_program_that_relies_on_buffering(cluster):
    flow = one_module(PREAMBLE + "comm.send(1, other); comm.recv(source=other)", 2)
    assert cluster.run(flow).state == "done"
    assert "m[0] waits in send to m[1]" in explanation(cluster, flow, strict_sends=True)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("none", "n[0] has finished"),
        ("group", "until it has gone on"),
        ("after", "sent nothing more"),
    ],
)
def test_a_boundary_that_will_never_be_sent_to(cluster, order, expected):
    flow = one_module("diel.boundary('wall').recv()")
    flow.module("n", source="")
    flow.boundary("wall", length=2, between=("m", "n"))
    flow.group("g", ["m", "n"] if order == "group" else ["m"], after=["n"] * (order == "after"))
    text = explanation(cluster, flow)
    assert "m[0] waits in recv on 'wall' from n[0]" in text
    assert expected in text


def test_a_barrier_of_more_members_than_fit_gives_the_workers_needed(cluster):
    flow = one_module("diel.barrier('group')")
    flow.group("g", ["m"], members=6)
    assert "It takes 6 workers" in explanation(cluster, flow)


def test_a_producer_that_cannot_get_workers_is_named(cluster):
    flow = one_module("diel.tuples.take('food')", 4)
    flow.module("cook", source="diel.tuples.put('food')")
    text = explanation(cluster, flow)
    assert "Group 'cook' cannot get workers" in text
    assert "--workers 5" in text


def test_a_background_run_may_wait_for_the_notebook_until_it_is_waited_for(cluster):
    holder = cluster.submit(one_module("diel.tuples.take('food')", 4))
    until(lambda: holder.rings)
    assert f"held by run {holder.number}" in explanation(cluster, one_module("pass"))
    assert holder.state == "running"
    with pytest.raises(dl.DeadlockError, match="the space is empty"):
        holder.wait()


def test_slow_polling_timed_and_threaded_ranks_are_no_deadlock(cluster):
    def patient(diel):
        import threading

        if diel.member == 0:
            if diel.rank == 0:
                time.sleep(1.6)
                diel.comm.send("slow", 1)
            else:
                assert diel.comm.recv() == "slow"
            return
        if diel.rank == 0:
            threading.Timer(1.6, diel.comm.send, ["thread", 1]).start()
        diel.comm.recv(source=1) if diel.rank == 0 else diel.comm.send(diel.comm.recv(source=0), 0)

    flow = one_module(patient, 2)
    flow.group("g", ["m"], members=2)
    assert cluster.run(flow).state == "done"
    timed = "try: diel.tuples.take('x', timeout=1.8)\nexcept TimeoutError: diel.tuples.put('y')"
    flow = one_module(timed)
    flow.module("waiter", source="diel.tuples.take('y')")
    assert cluster.run(flow).state == "done"


def test_workers_kept_for_a_large_group_are_given_up_rather_than_deadlock(cluster):
    flow = dl.Workflow()
    flow.module("first", source="", size=2)
    flow.module("tail", source="")
    flow.group("long", ["first", "tail", "tail"])
    flow.module("large", source="", size=4)
    flow.module("eater", source="diel.tuples.take('food')", size=2)
    flow.module("cook", source="diel.tuples.put('food'); diel.tuples.put('food')")
    assert cluster.run(flow).state == "done"
