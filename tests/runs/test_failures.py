"""Exceptions, exits and crashes."""

import os
import signal

import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cluster.request import prepare


def fails(cluster, code, size=2, kind=dl.ModuleError):
    with pytest.raises(kind) as caught:
        cluster.run(one_module(code, size))
    assert caught.value.run.state == "failed"
    return caught.value


def test_a_typo_on_one_rank_ends_the_run_with_the_users_frames(cluster, ranks):
    error = fails(
        cluster,
        """\
        import json
        def parse(text):
            return json.loads(text)
        def main(diel):
            print("starting", diel.rank)
            if diel.rank == 2:
                parse("{")
            diel.allreduce(1)
        """,
        size=4,
    )
    lines = str(error).splitlines()
    assert (error.module, error.rank) == ("m", 2)
    assert lines[0].startswith("m[2] failed with JSONDecodeError: Expecting property name")
    assert lines[1:] == [
        "  module m, line 7, in main",
        '    parse("{")',
        "  module m, line 3, in parse",
        "    return json.loads(text)",
        "  Before that it printed:",
        "    starting 2",
    ]
    assert ranks(lambda diel: diel.allreduce(100), 4) == [400] * 4


def test_equal_errors_are_folded_and_others_are_not(cluster):
    error = fails(cluster, "diel.barrier()\n1 / 0 if diel.rank != 1 else [][0]", size=4)
    assert sorted(line for line in str(error).splitlines() if "failed" in line) == [
        "m[0, 2-3] failed with ZeroDivisionError: division by zero",
        "m[1] failed with IndexError: list index out of range",
    ]


def test_the_cause_of_an_error_is_shown(cluster):
    error = fails(
        cluster, "try:\n    {}['k']\nexcept KeyError as e:\n    raise OSError('no') from e"
    )
    assert "That followed from KeyError: 'k'\n  module m, line 2" in str(error)


def test_exit_with_status_zero_ends_only_that_rank(ranks):
    code = "import sys\ndef main(diel):\n    if diel.rank: sys.exit(0)\n    return 'on'"
    assert ranks(code, 2) == ["on", None]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import sys; sys.exit(3)", r"sys.exit\(3\)"),
        ("diel.comm.Abort(4)", r"Abort\(4\)"),
        ("input('name?')", r"input\(\) cannot be used in a module"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RecursionError"),
        ("def main(diel): return (n for n in [])", "result cannot be pickled"),
        ("class Odd(Exception):\n def __str__(self): 1 / 0\nraise Odd", "Odd"),
        ("diel.comm.send(1, dest=7)", "(?i)invalid rank"),
        ("diel.comm.bcast(1, root=7)", "root 7"),
        ("diel.show('x', 'text')", "array of numbers"),
        ("bytearray(10**15)", "MemoryError"),
    ],
)
def test_other_ways_to_fail_keep_the_engines(cluster, code, message):
    pids = cluster.start().status().pids
    with pytest.raises(dl.ModuleError, match=message):
        cluster.run(one_module(f"if diel.rank: diel.barrier()\n{code}", 2))
    assert cluster.status().pids == pids


def test_finished_results_and_every_ranks_variables_are_kept(cluster):
    def second(diel):
        small, large = [diel.rank], np.zeros(100_000)
        diel.barrier()
        if diel.rank == 0:
            raise ValueError(len(small) + len(large))
        if diel.rank == 1:
            diel.comm.recv(source=0)

    flow = dl.Workflow()
    flow.module("first", lambda diel: "kept")
    flow.module("second", second, size=3)
    flow.module("third", lambda diel: "never")
    flow.group("g", ["first", "second", "third"])
    with pytest.raises(dl.ModuleError) as caught:
        cluster.run(flow)
    run = caught.value.run
    assert run.results == {"first": ["kept"], "second": [dl.MISSING] * 3, "third": [dl.MISSING]}
    for rank in range(3):  # one failed, one was stopped, and one had returned
        variables = run.inspect("second", rank)
        assert variables["small"] == [rank]
        assert variables["large"].startswith("<ndarray float64 (100000,)")


def test_a_segfault_names_module_rank_signal_and_line(cluster, ranks):
    code = """\
        import ctypes
        if diel.rank:
            print("last words")
            ctypes.string_at(0)
        diel.barrier()
    """
    error = fails(cluster, code, kind=dl.WorkerLostError)
    assert str(error).splitlines()[:3] == [
        "m[1] was killed by signal 11, SIGSEGV (Segmentation fault).",
        "  module m, line 4",
        "    ctypes.string_at(0)",
    ]
    assert "m[1] | last words" in error.run.output
    assert ranks(lambda diel: diel.allreduce(100), 4) == [400] * 4


def test_a_kill_fails_the_runs_on_those_engines_and_queued_runs_survive(cluster):
    def wait(diel):
        diel.tuples.put("pid", os.getpid())
        diel.tuples.take("never")

    flow = one_module(wait)
    flow.module("first", lambda diel: "kept")
    flow.group("g", ["first", "m"])
    victim, bystander = cluster.submit(flow), cluster.submit(one_module(wait, 3))
    until(lambda: len(bystander.tuples) == 3)
    queued = cluster.submit(one_module(lambda diel: diel.tuples.take("n", int)[1], 4))
    for number in range(4):
        queued.put("n", number)
    os.kill(until(lambda: victim.tuples)[0][1], signal.SIGKILL)
    until(lambda: victim.state == bystander.state == "failed")
    with pytest.raises(dl.WorkerLostError, match=r"(?s)m\[0\] was killed by signal 9.*memory"):
        victim.wait()
    with pytest.raises(dl.WorkerLostError, match=f"in run {victim.number}, m.0. was killed"):
        bystander.wait()
    assert victim.results["first"] == ["kept"]
    assert sorted(queued.wait().results["m"]) == [0, 1, 2, 3]


def test_a_worker_that_dies_while_idle_costs_no_run(cluster, ranks):
    pid = cluster.start().status().pids[2]
    os.kill(pid, signal.SIGKILL)
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert ranks(lambda diel: diel.allreduce(1), 4) == [4] * 4


def test_a_run_that_kills_the_executive_before_it_starts_is_not_tried_for_ever():
    with dl.Cluster(1) as cluster:
        request = prepare(one_module("pass"), {}, None, None)
        fatal = request.submit._replace(tuples=[None])
        cluster._conductor.add(request._replace(submit=fatal), 1)
        until(lambda: request.mirror.over, limit=60)
    assert "the executive ended its process with status 70" in str(request.mirror.error)
