"""Commands with an mpiexec of their own, on one host."""

import os
from pathlib import Path

import psutil
import pytest
from support import until

import diel_ipy as dl

pytestmark = pytest.mark.usefixtures("mpi_program")


def mpi(command, size=2, **declaration):
    flow = dl.Workflow()
    flow.module("m", command=command, size=size, mpiexec=True, **declaration)
    return flow


def pids():
    return [int(text.split()[1]) for p in Path().glob("rank-*.txt") if (text := p.read_text())]


def test_the_program_is_one_world_whose_first_rank_has_the_input(cluster):
    Path("in 0.txt").write_text("42\n")
    run = cluster.run(mpi("./sum", 3, stdin="in {rank}.txt"))
    assert sorted(run.output.splitlines()) == [
        f"m[0] | {rank} of 3: sum 3, input {-1 if rank else 42}" for rank in range(3)
    ]
    assert run.results["m"] == [None] * 3


def test_members_run_side_by_side_each_in_one_splitdir(cluster, write):
    write({"inputs/deck": "1"})
    flow = mpi("./sum", splitdir="case", template="inputs", stdin="deck")
    flow.group("g", ["m"], members=2)
    assert cluster.run(flow).output.count("0 of 2: sum 1, input 1") == 2
    assert sorted(map(str, Path().glob("member-*/*/rank-*"))) == [
        f"member-{member}/case-0/rank-{rank}.txt" for member in (0, 1) for rank in (0, 1)
    ]


def test_arguments_stay_text(cluster):
    run = cluster.run(mpi(["printf", "<%s>\\n", "a b; touch x", ":", "$HOME", "-n"], 1))
    assert run.output == "".join(f"m[0] | <{w}>\n" for w in ("a b; touch x", ":", "$HOME", "-n"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("./sum exit", r"(?s)`./sum exit` exited with status 4.*no convergence"),
        ("./sum abort", "exited with status 7"),
        ("./sum crash", r"ended by a signal \(Segmentation fault"),
        ("./nowhere", "nowhere.*No such file"),
    ],
)
def test_a_bad_end_of_any_rank_fails_the_module_and_leaves_no_process(cluster, command, message):
    with pytest.raises(dl.ModuleError, match=message):
        cluster.run(mpi(command))
    assert not any(map(psutil.pid_exists, pids()))


def test_an_exit_is_blamed_before_a_crash_that_was_heard_of_sooner(cluster):
    """The script records both itself, so that no delay can come between them."""
    script = (
        'for folder in "$0"/mpiexec-*; do echo 139 4 > "$folder/statuses"; done; exec sleep 600'
    )
    with pytest.raises(dl.ModuleError, match="exited with status 4"):
        cluster.run(mpi(["sh", "-c", script, str(cluster.start()._conductor.engines.folder)], 1))


def test_it_opens_no_port_and_a_stop_leaves_no_process_or_memory(cluster):
    workers = cluster.status().pids
    run = cluster.submit(mpi("./sum wait"))
    until(lambda: len(pids()) == 2)
    started = [one for pid in workers for one in psutil.Process(pid).children(recursive=True)]
    assert set(pids()) < {one.pid for one in started}
    assert [c for one in started for c in one.net_connections("inet")] == []
    maps = [m.path for m in psutil.Process(pids()[0]).memory_maps() if "/dev/shm/" in m.path]
    run.cancel()
    until(lambda: run.state == "cancelled")
    assert not any(one.is_running() for one in started)
    assert not any(map(os.path.exists, maps))
    assert cluster.status().pids == workers
