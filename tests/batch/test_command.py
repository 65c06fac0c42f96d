"""`diel run` as a process: by itself, and under both of MPICH's launchers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import LESSON, shared, until

import diel_ipy as dl
from diel_ipy.cli import main

BIN = Path(sys.executable).parent
GFORKER, HYDRA = "mpiexec.gforker", "mpiexec"

WORKFLOW = """\
import ctypes, os, pathlib, subprocess, sys, time
import diel_ipy as dl

print("reading")

def work(diel, how="well"):
    print("hé")
    if how == "raise" and diel.rank:
        raise ValueError("no good")
    if how == "deadlock":
        diel.comm.recv(source=1 - diel.rank)
    if how == "crash" and diel.rank:
        ctypes.string_at(0)
    if how == "stuck":
        ctypes.PyDLL(None).system(b"sleep 600")
    if how in ("crash", "sleep"):
        pathlib.Path(f"started-{diel.rank}").touch()
        subprocess.run(["sleep", "600"])
    import numpy, threadpoolctl
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return max(threads, default=1), sorted({"IPython", "ipyparallel"} & set(sys.modules))

workflow = dl.Workflow()
workflow.module("work", work, size=2)
"""


class Command:
    """Its processes are known by their temporary folder."""

    def __init__(self, launcher, words, temporary, ranks=3):
        self._temporary = temporary
        environment = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
        environment.update(TMPDIR=str(temporary), UCX_TLS="self,sysv")
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        start = [BIN / launcher, "-n", str(ranks)] if launcher else []
        self.process = subprocess.Popen(
            [*start, BIN / "diel", "run", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def finish(self):
        self.out, self.err = self.process.communicate(timeout=90)
        self.status = self.process.returncode
        until(lambda: not self.processes() and not any(self._temporary.glob("diel-*")))
        return self

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("TMPDIR") == str(self._temporary)
        ]


@pytest.fixture(autouse=True)
def _with_a_workflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("flow.py").write_text(WORKFLOW)


@pytest.fixture
def start(tmp_path_factory):
    started = []

    def start(launcher, *words, **more):
        started.append(Command(launcher, words, tmp_path_factory.mktemp("t"), **more))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.wait()


def test_notebook_command_and_mpiexec_give_the_same_results(shell, start):
    shell.cell(LESSON[1].replace("--size 4", "--size 2 --set n=8"))
    shell.cell("import numpy as np\nweights = np.arange(500.0)")
    shell.cell(
        "%%diel module draw\ndef main(diel, k): return k * weights.sum() + diel.rng.random()"
    )
    shell.cell("%diel boundary edges --chain plate\n%diel group g draw --sweep k=1,2 --after plate")
    run = shell.cell("%diel save saved\n%diel run --seed 5 --quiet")
    results = {"draw": run.results["draw"], "plate": [b.tolist() for b in run.results["plate"]]}
    for launcher in (None, GFORKER, HYDRA):
        command = start(launcher, "saved/workflow.cfg", "--json", "--seed", "5").finish()
        assert command.status == 0, command.err
        assert json.loads(command.out) == {"state": "done", "results": results}


def test_a_job_reads_the_file_once_and_runs_on_one_thread_without_jupyter(start):
    Path("flow.py").write_text(
        WORKFLOW + "assert not {'IPython', 'ipyparallel'} & set(sys.modules)"
    )
    command = start(GFORKER, "flow.py", "--json").finish()
    assert json.loads(command.out)["results"] == {"work": [[1, []], [1, []]]}
    assert sorted(command.err.splitlines()) == ["reading", *(rf"work[{r}] | h\xe9" for r in (0, 1))]


def test_the_papers_listing_and_programs_cfg_run_under_mpiexec(start):
    listing = "\n".join(shared("papers/opendiel.txt").read_text().split("```")[1:4:2])
    Path("paper.cfg").write_text(listing.replace("(* Optional Arguments Here *)", "()"))
    Path("mods.py").write_text("".join(f"def mod{n}(diel): return {n}\n" for n in range(6)))
    command = start(GFORKER, "paper.cfg", "--modules", "mods.py").finish()
    assert (command.status, command.err) == (0, "")
    assert all(f"mod{n} returned [{n}]" in command.out for n in range(6))
    assert start(GFORKER, shared("data/workflows/programs.cfg"), ranks=2).finish().status == 0
    assert Path("second.txt").read_text() == "2 0,1\n"


@pytest.mark.parametrize(
    ("launcher", "options", "said"),
    [
        (
            None,
            "how=raise",
            "ModuleError: work[1] failed with ValueError: no good\n  flow.py, line 9",
        ),
        (GFORKER, "how=raise", "ModuleError: work[1] failed with ValueError: no good\n  flow.py"),
        (HYDRA, "how=deadlock", "DeadlockError: no rank of 'work' can go on."),
        (GFORKER, "how=sleep --timeout 0.5", "RunTimeoutError: the run was stopped after"),
        (GFORKER, "how=stuck --timeout 2", "work[0] was running    flow.py, line 15"),
        (GFORKER, "how=crash", "SIGSEGV (Segmentation fault).\n  flow.py, line 13"),
        (HYDRA, "how=crash", "WorkerLostError: work[1] was killed by signal 11"),
    ],
)
def test_a_failure_is_explained_once_and_ends_the_job(start, launcher, options, said):
    words = ("flow.py", "--json", "--save", "run.h5", "--set", *options.split())
    command = start(launcher, *words).finish()
    assert (command.status, command.err.count(said)) == (1, 1), command.err
    assert not any(word in command.err for word in ("Traceback", "restarted", "Abort"))
    report = json.loads(command.out)
    assert said in report.pop("error")
    assert report == {"state": "failed", "results": {"work": [None, None]}}
    assert dl.load_run("run.h5").state == "failed"


@pytest.mark.parametrize(
    ("launcher", "ranks", "word", "said"),
    [
        (HYDRA, 3, "absent.cfg", "cannot read absent.cfg"),
        (GFORKER, 3, "--jsn", "Did you mean '--json'?"),
        (GFORKER, 2, "flow.py", "Start it with mpiexec -n 3."),
        (GFORKER, 1, "flow.py", "Start it with mpiexec -n 3."),
    ],
)
def test_a_job_that_cannot_start_says_why_once(start, launcher, ranks, word, said):
    command = start(launcher, word, ranks=ranks).finish()
    assert (command.status, command.err.count(said)) == (2, 1), command.err


@pytest.mark.parametrize("launcher", [None, GFORKER, HYDRA])
def test_ctrl_c_cancels_the_run(start, launcher):
    command = start(launcher, "flow.py", "--set", "how=sleep")
    until(lambda: len(list(Path().glob("started-*"))) == 2, 60)
    command.process.send_signal(signal.SIGINT)
    assert (command.finish().status, command.err) == (130, "Interrupted: the run was cancelled.\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_a_killed_mpiexec(start, number):
    command = start(GFORKER, "flow.py", "--set", "how=sleep")
    until(lambda: len(list(Path().glob("started-*"))) == 2, 60)
    assert len(command.processes()) > 3
    command.process.send_signal(number)
    assert command.finish().status != 0
    assert command.processes() == []


def test_a_crash_on_another_host_is_told_from_there(start, monkeypatch):
    monkeypatch.setenv("MPIR_CVAR_NOLOCAL", "1")  # MPICH takes each rank for a host
    command = start(GFORKER, "flow.py", "--set", "how=crash").finish()
    assert (command.status, command.err.count("worker 1 was killed by signal 11")) == (1, 1)
    assert "flow.py, line 13" in command.err


def test_a_crash_of_rank_0_is_told(start):
    Path("flow.py").write_text("import ctypes\nctypes.string_at(0)")
    command = start(GFORKER, "flow.py", ranks=2).finish()
    assert (command.status, command.err.count("the executive was killed by signal 11")) == (1, 1)


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("x = (", "", "flow.py, line 1: syntax error"),
        ("\nimport absent", "", "flow.py, line 2: ModuleNotFoundError"),
        ("import diel_ipy\nflow = diel_ipy.Workflow()", "", "workflow = flow"),
        ("workflow = 3", "", "must be a dl.Workflow"),
        (WORKFLOW + "workflow.group('g', ['wrok'])", "", "line 25: group 'g' runs 'wrok'"),
        (WORKFLOW, "--workers 1", "needs 2 workers"),
        (WORKFLOW, "--workers two", "--workers"),
        (WORKFLOW, "--set hwo=1", "Did you mean 'how'?"),
        (WORKFLOW, "--save absent/run.h5", "cannot save"),
        (WORKFLOW, "--save flow.py", "not a saved run"),
        (WORKFLOW + "workflow.module('g', work, gpus=2)", "--gpus 1", "needs 2 GPUs"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_wrong_file_or_option_has_status_2(capsys, text, options, said):
    Path("flow.py").write_text(text)
    assert main(["run", "flow.py", "--json", *options.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, said in err) == ("", True), err


def test_plan_under_mpiexec_is_drawn_once_even_if_the_file_starts_mpi(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "self,sysv")
    Path("flow.py").write_text(f"from mpi4py import MPI\n{WORKFLOW}")
    words = [BIN / GFORKER, "-n", "2", BIN / "diel", "plan", "flow.py"]
    assert subprocess.check_output(words, text=True, timeout=60).count("2 workers") == 1


def test_plan_runs_none_of_the_code_that_a_cfg_file_names(capsys):
    Path("mods.py").write_text("raise SystemExit\ndef f(diel): pass")
    Path("study.cfg").write_text('modules = ({ function = "f"; size = 3 })')
    assert main(["plan", "study.cfg", "--modules", "mods.py"]) == 0
    assert "3 workers" in capsys.readouterr().out
