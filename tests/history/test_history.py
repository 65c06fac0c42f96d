"""The job database."""

import gc
import os
import sqlite3
import subprocess
import sys
import weakref
from contextlib import closing

import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cli import main
from diel_ipy.cluster.request import prepare
from diel_ipy.records.history import database

# Runs that are made of events alone, so that there can be many, in many processes.
STAGE = """
import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey

def staged(members=1, ended=None, name="m"):
    flow = dl.Workflow()
    flow.module(name, source="")
    flow.group("g", [name], members=members)
    mirror = prepare(flow, {}, None, None).mirror
    for member in range(members):
        key = LaunchKey(mirror.number, 0, member, 0, 0)
        mirror.apply(m.Started(key, (("local", 0),), mirror.began, ""))
        if ended is None or member < ended:
            finish(mirror, member)
    if ended is None:
        mirror.end()
    return mirror

def finish(mirror, member):
    key, times = LaunchKey(mirror.number, 0, member, 0, 0), (mirror.began + 1,) * 3
    mirror.apply(m.Ended(key, ("Running", "Done", "Out"), times, (), (), None))
"""
exec(STAGE, stage := {})
staged, finish = stage["staged"], stage["finish"]


@pytest.fixture(autouse=True)
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("DIEL_HISTORY", str(place := tmp_path / "new" / "history.sqlite"))
    return place


def python(code, **options):
    return subprocess.Popen([sys.executable, "-c", STAGE + code], text=True, **options)


def sql(path, query):
    with closing(sqlite3.connect(path, isolation_level=None)) as base:
        return base.execute(query).fetchall()


def test_it_has_runs_with_their_rings_state_times_and_outcomes(cluster):
    good = cluster.run(one_module("pass", 2), seed=7)
    with pytest.raises(dl.ModuleError) as failure:
        cluster.run(one_module("1 / 0"))
    slow = cluster.submit(one_module("for _ in diel.steps(): pass"))
    until(lambda: [run.state for run in dl.history()][2:] == ["running"])
    slow.cancel()
    runs = dl.history()
    assert [run.state for run in runs] == ["done", "failed", "cancelled"]
    assert [run.rings for run in runs] == [good.rings, failure.value.run.rings, slow.rings]
    assert (runs[0].number, runs[0].seed, runs[0].seconds) == (good.number, 7, good.seconds)
    assert runs[1].error == f"ModuleError: {failure.value}"


def test_the_magic_and_the_command_print_it(shell, capsys):
    assert main(["history"]) == 0
    assert capsys.readouterr().out == "No runs have been recorded.\n"
    staged(30, name="sweep")
    staged(name="later")
    shell.cell("%diel history --last 1")
    _, row = capsys.readouterr().out.splitlines()
    assert (row.split()[0], row.split()[3], row.split()[-2:]) == ("2", "done", ["1/1", "later"])
    assert main(["history", "1"]) == 0
    out = capsys.readouterr().out
    assert "Running 1.000, Done 1.000, Out 1.000" in out and "and 10 more" in out
    assert main(["history", "3"]) == main(["history", "x"]) == 2
    assert "It has 2 runs, with ids from 1 to 2" in capsys.readouterr().err


def test_a_ring_is_written_again_as_it_goes_on():
    mirror = staged(3, ended=1)
    assert [ring.outcome for ring in dl.history(1).rings] == ["done", "running", "running"]
    finish(mirror, 2)
    assert [ring.outcome for ring in dl.history(1).rings] == ["done", "running", "done"]
    mirror.end()


def test_a_run_whose_process_was_killed_shows_as_killed(path):
    with python("mirror = staged(5, ended=3); input()", stdin=subprocess.PIPE) as kernel:
        until(lambda: [run.done for run in dl.history()] == [3], 90)
        assert dl.history(1).state == "running"
        kernel.kill()
    run = dl.history(1)
    assert run.state == "killed" and repr(run).count("killed") == 3


def test_processes_that_write_at_once_and_exit_at_once_lose_nothing():
    code = "for n in range(20):\n    staged(10)\n    if n % 4 == 0: dl.history()\n"
    kernels = [python(code + "going = staged(2, ended=1)") for _ in range(3)]
    assert [kernel.wait() for kernel in kernels] == [0, 0, 0]
    runs = dl.history(last=100)
    assert len({(run.pid, run.number) for run in runs}) == len(runs) == 63
    outcomes = sorted((run.state, len(run.rings)) for run in runs)
    assert outcomes == [("cancelled", 2)] * 3 + [("done", 10)] * 60


def test_a_large_ensemble_is_written_whole():
    mirror = staged(25_000)
    assert dl.history(1).rings == list(mirror.rings.values())


def test_its_size_is_bounded(path, monkeypatch):
    monkeypatch.setattr(database, "MOST_RUNS", 5)
    monkeypatch.setattr(database, "MOST_BYTES", 300_000)
    for _ in range(12):
        staged(1000)
        runs = dl.history()
    assert [run.id for run in runs] == [8, 9, 10, 11, 12]
    assert len(runs[-1].rings) == 1000 and "no longer has 1,000 of its rings" in repr(runs[0])
    assert path.stat().st_size < 450_000


def test_runs_wait_while_it_is_locked(path, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0.01)
    staged()
    dl.history()
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        staged(2)
        with pytest.warns(UserWarning, match="1 run could not be recorded.*locked"):
            assert len(dl.history()) == 1
    assert [len(run.rings) for run in dl.history()] == [1, 2]


def damage(path):
    path.write_bytes(b"not a database" * 100)


def renew(path):
    sql(path, "PRAGMA user_version = 2")


def replace(path):
    path.unlink()
    sql(path, "CREATE TABLE mine (x)")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [(damage, "is damaged"), (renew, "has version 2"), (replace, "another program's")],
)
def test_a_file_that_cannot_be_used_is_left_alone_and_the_run_goes_on(
    cluster, path, spoil, complaint
):
    staged()
    dl.history()
    spoil(path)
    before = path.read_bytes()
    assert cluster.run(one_module(lambda diel: 5)).results == {"m": [5]}
    with pytest.raises(dl.DielError, match=complaint):
        dl.history()
    assert path.read_bytes() == before
    path.unlink()
    assert [run.state for run in dl.history()] == ["done"]


def test_a_process_that_could_not_write_says_so_once_and_ends_well(path):
    path.parent.write_text("a file, where the folder should be")
    kernel = python("staged(); staged()", stderr=subprocess.PIPE)
    said = kernel.communicate()[1]
    assert kernel.returncode == 0 and said.count("2 runs could not be recorded") == 1


def test_it_is_in_the_users_data_folder_and_private(tmp_path):
    environment = {**os.environ, "XDG_DATA_HOME": str(tmp_path), "HOME": str(tmp_path)}
    del environment["DIEL_HISTORY"]
    assert python("staged()", env=environment).wait() == 0
    [found] = tmp_path.rglob("diel-ipy/history.sqlite")
    assert found.stat().st_mode & 0o077 == 0
    assert sql(found, "SELECT state FROM runs") == [("done",)]


def test_it_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("DIEL_HISTORY", "off")
    assert staged().recorders == []
    with pytest.raises(dl.DielError, match="is 'off'"):
        dl.history()


def test_it_keeps_no_run_alive_and_has_none_that_was_never_submitted():
    ended = weakref.ref(staged())
    prepare(one_module(""), {}, None, None)
    assert len(dl.history()) == 1
    gc.collect()
    assert ended() is None
