"""Stop, cancel and time-outs, whatever the ranks are doing."""

import os
import signal
import threading

import psutil
import pytest
from support import one_module, until

import diel_ipy as dl

READY = "import os, subprocess, time\nfrom mpi4py import MPI\ndiel.tuples.put('ready')\n"


def started(cluster, code, size=2):
    run = cluster.submit(one_module(READY + code, size))
    until(lambda: len(run.tuples) == size)
    until(
        lambda: (
            [p.stack[-1].line > 3 for p in run.mirror.snapshot.positions if p.stack]
            == [True] * size
        )
    )
    return run


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "while True:\n    try:\n        time.sleep(9)\n    except:\n        pass",
        "time.sleep(600)",
        "import threading; threading.Event().wait()",
        "while not diel.comm.Iprobe(): pass",
        "while True: diel.comm.Allreduce(MPI.IN_PLACE, bytearray(1000), MPI.BOR)",
        "while True: diel.comm.Split(diel.rank).Free()",
        "diel.tuples.take('never')",
        "subprocess.run(['sleep', '600'], check=True)",
        "os.system('sleep 600 & sleep 600')",
        "import multiprocessing; multiprocessing.Pool(1).map(time.sleep, [600])",
        "import multiprocessing\nwith multiprocessing.Pool(2) as p: p.map(time.sleep, [600])",
    ],
)
def test_cancel_stops_ranks_without_a_restart(cluster, ranks, code):
    pids = cluster.start().status().pids
    run = started(cluster, code)
    run.cancel()
    assert (run.state, run.wait(), run.notes) == ("cancelled", run, [])
    assert ranks(lambda diel: diel.allreduce(100), 4) == [400] * 4
    assert cluster.status().pids == pids
    assert [child for pid in pids for child in psutil.Process(pid).children(recursive=True)] == []


def test_a_finally_block_runs(cluster):
    run = started(cluster, "try:\n    time.sleep(600)\nfinally:\n    print('tidied')", size=1)
    run.cancel()
    assert run.output == "m[0] | tidied\n"


def test_a_time_out_shows_where_each_rank_was_even_in_raw_mpi_or_under_the_gil(cluster, ranks):
    code = """\
        import time
        from mpi4py import MPI
        if diel.rank == 0:
            MPI.Intracomm.Recv(diel.comm, bytearray(1), 1)
        if diel.rank == 1:
            while True: sum(range(10**12))
        if diel.rank == 2:
            diel.comm.recv(source=0, tag=3)
        time.sleep(600)
    """
    ranks("from mpi4py import MPI", 4)
    with pytest.raises(dl.RunTimeoutError) as caught:
        cluster.run(one_module(code, 4), timeout=1)
    assert [" ".join(line.split()) for line in str(caught.value).splitlines()] == [
        "the run was stopped after its time-out of 1 s.",
        "m[0] was running module m, line 4: MPI.Intracomm.Recv(diel.comm, bytearray(1), 1)",
        "m[1] was running module m, line 6: while True: sum(range(10**12))",
        "m[2] waited in recv from m[0] with tag 3"
        " module m, line 8: diel.comm.recv(source=0, tag=3)",
        "m[3] was running module m, line 9: time.sleep(600)",
    ]
    assert caught.value.run.notes == [
        "m[0], m[1] did not stop in time, so the engines are being restarted."
    ]
    assert ranks(lambda diel: diel.allreduce(100), 4) == [400] * 4


def test_an_error_is_reported_though_another_rank_will_not_stop(cluster):
    code = "diel.barrier()\nsum(range(10**12)) if diel.rank else 1 / 0"
    with pytest.raises(dl.ModuleError, match=r"m\[0\] failed with ZeroDivisionError"):
        cluster.run(one_module(code, 2))


def test_ctrl_c_cancels_a_blocking_run(cluster, tmp_path):
    def interrupt():
        until((tmp_path / "ready").exists)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        cluster.run(one_module(f"open({str(tmp_path / 'ready')!r}, 'w')\nwhile True: pass"))
    signal.signal(signal.SIGINT, previous)
    assert caught.value.run.state == "cancelled"


def test_a_queued_run_can_be_cancelled_and_a_timed_wait_leaves_a_run_going(cluster):
    holder = started(cluster, "time.sleep(600)", size=4)
    queued = cluster.submit(one_module("pass"))
    with pytest.raises(dl.RunTimeoutError, match="still running"):
        queued.wait(timeout=0.05)
    queued.cancel()
    assert (queued.state, queued.rings, holder.state) == ("cancelled", [], "running")
