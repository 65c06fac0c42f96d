"""`diel lab` keeps the user's copies of the course up to date, and loses none of their work."""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from diel_ipy.cli import main
from diel_ipy.cli.lab import copy_course


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture
def ours(tmp_path):
    write(tmp_path / "ours", {"a.ipynb": "a1", "b.ipynb": "b1", "solutions/a.py": "s1"})
    return tmp_path / "ours"


@pytest.fixture
def theirs(tmp_path, ours):
    copy_course(ours, tmp_path / "theirs")
    return tmp_path / "theirs"


@pytest.fixture
def started(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "execve", lambda _, *call: calls.append(call))
    return calls


def test_the_command_copies_the_course_and_spares_an_edited_notebook(tmp_path, started, capsys):
    first = min((ROOT / "notebooks").glob("*.ipynb"))
    main(["lab", str(tmp_path)])
    assert (tmp_path / first.name).read_bytes() == first.read_bytes()
    (tmp_path / first.name).write_text("my work")
    before = contents(tmp_path)
    main(["lab", str(tmp_path)])
    assert contents(tmp_path) == before and not capsys.readouterr().out
    command, environment = started[0]
    assert command[:3] == [sys.executable, "-m", "jupyterlab"]
    assert os.get_exec_path(environment)[0] == sysconfig.get_path("scripts")


def test_a_newer_version_replaces_untouched_files_and_stands_beside_edited_ones(ours, theirs):
    write(theirs, {"a.ipynb": "mine"})
    newer = {"b.ipynb": "b2", "c.ipynb": "c2", "solutions/a.py": "s2"}
    write(ours, {"a.ipynb": "a2", **newer})
    assert copy_course(ours, theirs) == {Path("a.ipynb"): Path("a.new.ipynb")}
    assert contents(theirs) == {"a.ipynb": "mine", "a.new.ipynb": "a2", **newer}

    (theirs / "a.new.ipynb").unlink()
    assert copy_course(ours, theirs) == {}
    assert contents(theirs) == {"a.ipynb": "mine", **newer}


def test_deleting_a_notebook_brings_the_original_back(ours, theirs):
    (theirs / "a.ipynb").unlink()
    copy_course(ours, theirs)
    assert contents(theirs) == contents(ours)


@pytest.mark.parametrize("record", ["", "[]", '{"a.ipynb": null}'])
def test_a_damaged_record_costs_no_work(ours, theirs, record):
    write(theirs, {"a.ipynb": "mine", ".diel-copies.json": record})
    copy_course(ours, theirs)
    assert contents(theirs) == {**contents(ours), "a.ipynb": "mine", "a.new.ipynb": "a1"}


def test_a_link_is_neither_replaced_nor_written_through(ours, theirs, tmp_path):
    (theirs / "a.ipynb").rename(tmp_path / "moved")
    (theirs / "a.ipynb").symlink_to(tmp_path / "moved")
    write(ours, {"a.ipynb": "a2"})
    copy_course(ours, theirs)
    assert (theirs / "a.ipynb").is_symlink() and (tmp_path / "moved").read_text() == "a1"


def test_the_courses_own_folder_is_left_alone_and_its_litter_is_not_copied(ours, theirs):
    write(ours, {".ipynb_checkpoints/a.ipynb": "old", "solutions/__pycache__/a.pyc": ""})
    before = contents(theirs), set(ours.rglob("*"))
    copy_course(ours, ours)
    copy_course(ours, theirs)
    assert (contents(theirs), set(ours.rglob("*"))) == before


@given(st.lists(st.sampled_from(["upgrade", "a.ipynb", "a.new.ipynb", "a.new.new.ipynb"])))
def test_no_order_of_edits_and_upgrades_loses_an_edit_or_withholds_a_version(events):
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs, edits = Path(scratch, "ours"), Path(scratch, "theirs"), {}
        for number, event in enumerate(["upgrade", *events]):
            if event == "upgrade":
                write(ours, {"a.ipynb": f"version {number}"})
            else:
                edits[event] = f"edit {number}"
                write(theirs, edits)
            copy_course(ours, theirs)
            assert edits.items() <= contents(theirs).items()
            assert event != "upgrade" or f"version {number}" in contents(theirs).values()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [("file", "diel lab FOLDER"), ("file/inside", "diel lab FOLDER"), ("--port 70000", "65535")],
)
def test_a_wrong_folder_or_port_is_refused(
    tmp_path, monkeypatch, started, capsys, words, complaint
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"file": "mine"})
    assert main(["lab", *words.split()]) == 2
    assert complaint in capsys.readouterr().err
    assert not started and contents(tmp_path) == {"file": "mine"}
