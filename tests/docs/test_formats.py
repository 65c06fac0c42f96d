"""The references of the file formats name all that the code reads and writes, and nothing else."""

import re
import sqlite3
from contextlib import closing
from dataclasses import fields
from fractions import Fraction

import h5py
import numpy as np
import pytest
from support import ROOT

import diel_ipy as dl
from diel_ipy.records.hdf5 import files
from diel_ipy.records.hdf5.columns import BINARIES, COLLECTIONS, NUMBERS, write_column
from diel_ipy.records.history import PastRun, database
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow.cfg import boundaries, loading, values


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def table(name, heading):
    """Return the rows of the table whose heading begins so: the first cell, and the rest."""
    [rows] = re.findall(rf"(?m)^\| {re.escape(heading)} .*\n\|[-|]+\n((?:\|.*\n)+)", page(name))
    return dict(row[2:].split(" | ", 1) for row in rows.splitlines())


def named(*texts):
    return set(re.findall(r"`([^`]+)`", " ".join(texts)))


def keys_in(text):
    return set(re.findall(r"(\w+) = ", text))


def test_the_tables_of_a_cfg_file_have_exactly_its_keys():
    top, module, group, forms = (
        table("cfg-files.md", heading)
        for heading in ("At the top", "In a module", "In a group", "Group")
    )
    sections = {f"workflow.{key}" for key in loading.WORKFLOW_KEYS}
    assert named(*top) == {*loading.TOP_KEYS, *sections} - {"workflow"}
    assert named(*module) == set(loading.MODULE_KEYS)
    assert named(*group) == set(loading.GROUP_KEYS)
    assert named(top["`boundaries` †"]) == set(boundaries.KEYS)
    assert keys_in(top["`movement`"]) == set(boundaries.MOVEMENT_KEYS)
    assert keys_in(module["`points`"]) == set(boundaries.POINTS_KEYS)
    assert named(module["`libtype`"]) == {f'"{word}"' for word in loading.LIBTYPES}
    assert keys_in(" ".join(forms)) == set(values.FORMS)


@pytest.fixture(scope="module")
def folder(cluster, tmp_path_factory):
    """It has a file of each of the HDF5 formats."""

    def main(diel):
        for _ in diel.steps(1, carry=[diel.array(2), {"n": 0}]):
            diel.move()
        diel.show("NAME", [0.0])
        diel.write("NAME", 0)

    flow = dl.Workflow()
    flow.module("MODULE", main, outputs=["NAME"], checkpoint="checkpoint.h5")
    flow.module("peer", source="diel.move()")
    flow.group("GROUP", ["MODULE"])
    flow.boundary("wall", length=1, between=("MODULE", "peer"), record="recording.h5")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(found := tmp_path_factory.mktemp("formats"))
        cluster.run(flow).save("run.h5")
    [output] = found.glob("diel-data/*/NAME/GROUP/member-0.rank-0.h5")
    output.rename(found / "output.h5")
    return found


def attributes(node):
    return set(node.attrs) - {"format", "version"}


def paragraph(start):
    [found] = re.findall(rf"(?s)(?<=\n\n){re.escape(start)}.*?\n\n", page("stored-data.md"))
    return found


def test_each_format_has_its_version():
    rows = table("stored-data.md", "File").values()
    assert set(rows) == {f'`"{kind}"` | {version} |' for kind, version in files.VERSIONS.items()}


def test_the_layout_of_a_saved_run_is_described(folder):
    rows = table("stored-data.md", "Path")
    with h5py.File(folder / "run.h5") as file:
        assert attributes(file) == named(paragraph("The root has the attributes"))
        assert [path for path in named(*rows) if path not in file] == []
        assert {path.partition("/")[0] for path in named(*rows)} == set(file)
        assert {f"workflow/{name}" for name in file["workflow"]} <= named(*rows)
        assert set(file["rings"]) == named(rows["`rings`"])
        assert set(file["fields/NAME"]) == named(rows["`fields/NAME`"])


def test_each_type_of_value_is_described(tmp_path):
    plain = [True, 1, 1.0, 1j, 2**70, "", "\0", None, dl.MISSING, range(1), Fraction(1, 3), {}]
    plain += [make() for make in (COLLECTIONS | BINARIES).values()]
    arrays = [np.zeros((1, 1)), np.zeros(1), np.zeros(2), np.zeros(1, object), np.array([""], "T")]
    with h5py.File(tmp_path / "values.h5", "w") as file:
        column = [*plain, *arrays, np.int8(1), np.str_(""), [{"key": 1}]]
        write_column(file, "column", column, Serialiser())
        kinds = set()
        file.visititems(lambda _, node: kinds.add(node.attrs.get("type")))
    assert named(*table("stored-data.md", "`type`")) == kinds - {None} >= set(NUMBERS)


def test_the_layouts_of_outputs_recordings_and_checkpoints_are_described(folder):
    with h5py.File(folder / "output.h5") as file:
        assert {*file, *attributes(file)} <= named(paragraph("A file holds one rank's"))
    with h5py.File(folder / "recording.h5") as file:
        pair = file["wall/MODULE[0] to peer[0]"]
        assert attributes(file) <= named(paragraph("Every send is recorded"))
        assert {*pair, *pair.attrs} == named(*table("stored-data.md", "In a pair's group"))
    with h5py.File(folder / "checkpoint.h5") as file:
        described = {
            path.partition("/")[0] for path in named(*table("stored-data.md", "In the file"))
        }
        assert {*file, *attributes(file)} <= described


def test_the_job_databases_schema_is_described(tmp_path):
    with database.writing(path := tmp_path / "history.sqlite"):
        pass
    with closing(sqlite3.connect(path)) as base:
        runs, rings = (
            {row[1] for row in base.execute(f"PRAGMA table_info({name})")}
            for name in ("runs", "rings")
        )
    past = named(*table("history.md", "On a past run"))
    assert past == {field.name for field in fields(PastRun)} - {"database"} | {"rings"}
    assert runs == past - {"rings"} | {"owner"}
    assert rings == named(table("history.md", "Table")["`rings`"])
    assert f"`PRAGMA user_version` is {database.VERSION}." in page("history.md")
