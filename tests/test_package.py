"""The public names, the command's set-up tools, and the fixture for users' own tests."""

import subprocess
import sys

import diel_ipy as dl
from diel_ipy.cli import main


def test_the_public_names():
    errors = {"DielError", "WorkflowError", "ModuleError", "DeadlockError", "WorkerLostError"}
    errors |= {"RunTimeoutError", "ClusterError"}
    assert errors | {"Cluster", "Workflow", "Run", "MISSING", "load_run", "history"} <= set(
        dl.__all__
    )
    assert all(getattr(dl, name) is not None for name in dl.__all__)
    assert all(issubclass(getattr(dl, name), dl.DielError) for name in errors)


def test_declaring_and_planning_import_nothing_heavy():
    code = (
        "import sys, diel_ipy as dl, diel_ipy.cli; f = dl.Workflow(); f.module('m', source='');"
        "f.plan(); dl.Cluster(); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded.isdisjoint({"mpi4py.MPI", "numpy", "ipyparallel", "IPython", "h5py", "lark"})


def test_the_command_and_the_magics_start_without_what_only_runs_need():
    code = "import sys, diel_ipy.cli; diel_ipy.cli.main(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "diel_ipy.magics" in loaded
    assert loaded.isdisjoint({"cloudpickle", "sqlite3", "zmq", "psutil", "diel_ipy.records"})


def test_doctor_passes_here(capsys):
    assert main(["doctor"]) == 0
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()] == [
        ["ok", name] for name in ("MPI", "launcher", "limits", "exchange", "widgets")
    ]


def test_doctor_says_how_to_mend_a_broken_mpi(capsys, monkeypatch):
    monkeypatch.setenv("MPI4PY_LIBMPI", "/nowhere/libmpi.so")
    assert main(["doctor"]) == 1
    out = capsys.readouterr().out
    assert "FAILED MPI" in out and "Unset any MPI4PY_* variable" in out


def test_a_wrong_command_exits_with_2(capsys):
    assert main(["docter"]) == 2
    assert "Did you mean 'doctor'" in capsys.readouterr().err


def test_users_tests_share_one_cluster_that_each_finds_idle(pytester):
    pytester.makeconftest('pytest_plugins = ["diel_ipy.testing"]')
    pytester.makeini("[pytest]\ndiel_workers = 1")
    pytester.makepyfile(
        """
        import os, diel_ipy as dl
        pids = []
        def pid(diel): return os.getpid()
        def test_one(diel_cluster):
            flow = dl.Workflow()
            flow.module("m", source="while True: pass")
            diel_cluster.submit(flow)
            pids.append(diel_cluster.status().pids[1])
        def test_two(diel_cluster):
            flow = dl.Workflow()
            flow.module("m", pid)
            assert diel_cluster.run(flow).results["m"] == pids
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2)
