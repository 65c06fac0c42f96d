"""Existing programs, compiled libraries, GPUs and folders."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import one_module, program

import diel_ipy as dl


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(words, **declaration):
    flow = dl.Workflow()
    flow.module("m", command=words, **declaration)
    return flow


def test_placeholders_are_filled_in_after_the_line_is_split(cluster):
    line = "printf '<%s>' {member}-{rank} {text} {x:.2f} $HOME '{{rank}} ${x} { }'"
    flow = command(line, size=2, settings={"text": "a b; touch hacked", "x": 1})
    flow.group("g", ["m"], members=2)
    assert sorted(cluster.run(flow).output.splitlines()) == [
        f"m[{r}] (member {m}) | <{m}-{r}><a b; touch hacked><1.00><$HOME><{{rank}} ${{x}} {{ }}>"
        for r in (0, 1)
        for m in (0, 1)
    ]
    assert os.listdir() == []


def test_a_script_that_reopens_its_streams_or_leaves_a_child_loses_nothing(cluster):
    flow = command(["sh", "-c", "sleep 600 & for n in 1 2 3; do echo $n > /dev/stderr; done"])
    assert cluster.run(flow).output == "m[0] | 1\nm[0] | 2\nm[0] | 3\n"


def test_an_unknown_placeholder_is_found_before_the_run(cluster):
    with pytest.raises(dl.WorkflowError, match="Did you mean 'member'"):
        cluster.run(command("echo {membr}"))


def test_a_file_can_be_standard_input_and_without_one_it_is_empty(cluster):
    Path("in-0.txt").write_text("from the file\n")
    flow = command("cat", stdin="in-{rank}.txt", splitdir="work")
    assert cluster.run(flow).output == "m[0] | from the file\n"
    assert cluster.run(command("cat")).output == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sh", "-c", "seq 100 >&2; exit 3"], r"(?s)exited with status 3.*\n  99\n  100$"),
        (["sh", "-c", "kill -SEGV $$"], "Segmentation fault"),
        (["./nowhere"], "nowhere.*No such file"),
    ],
)
def test_a_program_that_fails_is_a_module_error(cluster, words, message):
    with pytest.raises(dl.ModuleError, match=message):
        cluster.run(command(words))


def test_a_time_out_ends_a_program_and_its_children(cluster):
    pids = cluster.start().status().pids
    with pytest.raises(dl.RunTimeoutError):
        cluster.run(
            command(["sh", "-c", "trap '' TERM; sleep 600 & echo $! > pid; wait"]), timeout=1
        )
    assert not os.path.exists(f"/proc/{int(Path('pid').read_text())}")
    assert cluster.status().pids == pids


def test_a_program_gets_its_threads_and_may_use_mpi_by_itself(cluster):
    code = "import os; from mpi4py import MPI;"
    code += "print(MPI.COMM_WORLD.size, os.environ['MKL_NUM_THREADS'])"
    assert cluster.run(command([sys.executable, "-c", code], threads=3)).output == "m[0] | 1 3\n"


def test_gpus_are_counted_and_never_shared(cluster, monkeypatch):
    def hold(diel):
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        for gpu in gpus:
            diel.tuples.take("free", gpu, timeout=0)
        for gpu in gpus:
            diel.tuples.put("free", gpu)
        return len(gpus)

    flow = one_module(hold, gpus=2)
    flow.module("small", hold, gpus=1)
    flow.module("none", lambda diel: os.environ["CUDA_VISIBLE_DEVICES"])
    flow.group("g", ["m"], members=20)
    flow.group("h", ["small"], members=20)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    run = cluster.run(flow, tuples=[("free", gpu) for gpu in "457"])
    assert run.results == {"m": [2] * 20, "small": [1] * 20, "none": [""]}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4")
    with pytest.raises(dl.WorkflowError, match="needs 2 GPUs, but 1 can be used"):
        cluster.run(flow)


LIBRARY = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
static int calls;
int total(int argc, char **argv, MPI_Comm comm) {
    int rank, mine = atoi(argv[1]), sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, comm);
    if (rank == 0) printf("%s %d, call %d\n", argv[0], sum, ++calls);
    return argc - 2;
}
"""


def test_a_function_in_a_shared_library_gets_its_arguments_and_communicator(cluster):
    Path("total.c").write_text(LIBRARY)
    include = Path(sysconfig.get_path("data"), "include")
    build = [program("cc"), "-shared", "-fPIC", f"-I{include}", "total.c", "-o", "libtotal.so"]
    subprocess.run([*build, f"-L{include.parent / 'lib'}", "-l:libmpi.so.12"], check=True)
    flow = dl.Workflow()
    flow.module("total", library="libtotal.so", size=3, args=["{n}"], settings={"n": 5})
    flow.module("beside", source="")
    for _ in range(2):
        assert cluster.run(flow).output == "total[0] | total 15, call 1\n"
    flow.module("total", library="libtotal.so", args=[1, 2])
    with pytest.raises(dl.ModuleError, match=r"total in libtotal\.so returned 1"):
        cluster.run(flow)
    flow.module("total", library="libtotal.so", symbol="totl")
    with pytest.raises(dl.ModuleError, match="has no function 'totl'"):
        cluster.run(flow)


@pytest.mark.parametrize(
    ("declaration", "members", "expected"),
    [
        ({}, 1, [".", "."]),
        ({"splitdir": "w"}, 1, ["w-0", "w-1"]),
        ({"splitdir": "w", "parallel": True}, 1, ["w-0", "w-0"]),
        ({"splitdir": "a/w"}, 2, [f"a/member-{m}/w-{r}" for m in (0, 1) for r in (0, 1)]),
    ],
)
def test_the_folder_that_each_rank_works_in(cluster, declaration, members, expected):
    flow = one_module(lambda diel: os.getcwd(), 2, **declaration)
    flow.group("g", ["m"], members=members)
    assert [os.path.relpath(folder) for folder in cluster.run(flow).results["m"]] == expected


def test_a_members_modules_share_its_folder_and_find_a_program_beside_the_notebook(cluster):
    Path("solver").write_text("#!/bin/sh\necho $1 > out.txt\n")
    Path("solver").chmod(0o755)
    flow = command("./solver {x}", splitdir="case")
    flow.module("read", lambda diel: int(Path("out.txt").read_text()), splitdir="case")
    flow.group("g", ["m", "read"], sweep={"x": [5, 6, 7]})
    assert cluster.run(flow).results["read"] == [5, 6, 7]


def test_a_template_renews_our_own_copies_and_never_a_users_file(cluster):
    Path("template/inner").mkdir(parents=True)
    names = ("inner/ours", "edited", "theirs")
    Path("w-0").mkdir()
    Path("w-0/theirs").write_text("mine")

    def read(diel):
        return [Path(name).read_text() for name in names]

    flow = one_module(read, 2, splitdir="w", parallel=True, template="template")
    for name in names:
        Path("template", name).write_text("first")
    assert cluster.run(flow).results["m"] == [["first", "first", "mine"]] * 2
    Path("w-0/edited").write_text("edited")
    for name in names:
        Path("template", name).write_text("second")
    assert cluster.run(flow).results["m"] == [["second", "edited", "mine"]] * 2


def test_a_deleted_working_folder_is_explained(cluster, tmp_path):
    tmp_path.rmdir()
    with pytest.raises(dl.WorkflowError, match="working folder has been deleted"):
        cluster.run(one_module("pass"))


def test_a_line_that_a_program_writes_in_pieces_is_not_broken_by_other_ranks(cluster):
    flow = dl.Workflow()
    script = "printf 'one '; sleep 0.2; echo line; printf unfinished"
    flow.module("m", command=["sh", "-c", script], size=3)
    output = cluster.run(flow).output
    assert (output.count("| one line\n"), output.count("| unfinished")) == (3, 3)
