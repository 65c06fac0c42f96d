"""`run.save` and `dl.load_run`."""

import os
import subprocess
import sys
import tracemalloc
from array import array
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Block, LaunchKey
from diel_ipy.records.hdf5 import saving
from diel_ipy.views import NAMES
from diel_ipy.views.board import Board

VERSION_1 = Path(__file__).with_name("version-1.h5")


def plate(diel):
    grid = np.full((len(diel.share(5)) + 2, 3), float(diel.rank))
    diel.boundary("edges").exchange(grid)
    diel.show("heat/surface", grid[1:-1], residual=0.5, step=7)
    diel.write("rows", grid[1:-1])
    diel.tuples.put("done", diel.rank, np.arange(2))
    print("rank", diel.rank)
    return grid[1:-1]


def study(diel, x, scale=1):
    return {"y": x * scale, "label": f"x={x}"}


def study_flow():
    flow = dl.Workflow(namespace={"offset": 10})
    flow.module("plate", plate, size=2, outputs=["rows"])
    flow.boundary("edges", chain="plate")
    flow.module("study", study, settings={"scale": 2})
    flow.module("cell", source="def main(diel):\n    return offset + diel.member\n")
    flow.group("sweep", ["study", "cell"], sweep={"x": [1.5, 2.5]}, after=["plate"])
    return flow


def reloaded(run, **options):
    run.save("run.h5")
    return dl.load_run("run.h5", **options)


def ended(flow, result, *events):
    """A run that no cluster ran: each member of its one module returned `result(member)`."""
    mirror, serialiser, *_ = prepare(flow, {}, None, None)
    for member in range(mirror.plan.groups[0].members):
        key = LaunchKey(mirror.number, 0, member, 0, 0)
        mirror.apply(m.Started(key, (("local", 0),), 0.0, ""))
        packed = (serialiser.pack(result(member)),)
        mirror.apply(m.Ended(key, ("Running", "Done", "Out"), (0.0,) * 3, packed, (), None))
    for event in events:
        mirror.apply(event(key))
    mirror.end()
    return dl.Run(mirror, serialiser, None)


@pytest.fixture
def small():
    return ended(one_module("pass"), lambda member: 1)


def test_a_loaded_run_is_the_run_that_was_saved_also_when_saved_again(cluster, check_same):
    run = loaded = cluster.run(study_flow())
    for _ in range(2):
        loaded = reloaded(loaded)
        for word in ("state", "seed", "seconds", "rings", "decisions", "traffic", "output"):
            assert getattr(loaded, word) == getattr(run, word) and getattr(run, word), word
        check_same(dict(loaded.results), dict(run.results))
        check_same(loaded.table(), run.table())
        check_same(loaded.tuples, run.tuples)
        check_same(loaded.field("heat/surface"), run.field("heat/surface"))
        check_same(loaded.read("rows"), run.read("rows"))
        assert repr(loaded) == repr(run)
        assert loaded.wait() is loaded
        assert "diel.write" in loaded.sources["plate"]
        ours, theirs = loaded.workflow, run.workflow
        assert (ours.groups, ours.boundaries) == (theirs.groups, theirs.boundaries)
        assert (ours.modules["cell"], ours.namespace) == (theirs.modules["cell"], {"offset": 10})
        frame, shown = (one.mirror.fields["heat/surface"] for one in (loaded, run))
        assert (frame.step, frame.numbers, frame.history) == (7, shown.numbers, shown.history)
    again = cluster.run(dl.load_run("run.h5", trust=True).workflow)
    assert again.results["study"] == run.results["study"]
    with pytest.raises(dl.ModuleError, match="trust=True"):
        cluster.run(loaded.workflow)


def test_the_views_tell_the_same_of_a_loaded_run(cluster):
    run = cluster.run(study_flow())
    loaded = reloaded(run)
    for name in NAMES:
        assert Board(loaded, [name]).text() == Board(run, [name]).text()
    assert Board(loaded).png().startswith(b"\x89PNG")


def test_every_field_of_every_declaration_is_saved():
    flow = dl.Workflow(gpus=2)
    flow.module("m", command="cat {x}", size=2, settings={"x": 1}, stdin="in.txt", threads=2)
    flow.module("c", library="lib.so", args=[1, "a"], splitdir="out", template="t", gpus=1)
    flow.group("g", ["m", "c"], iterations=2)
    flow.boundary("edges", chain="m", periodic=True, dtype="int8", record="edges.h5")
    points = {"m[0]": (0, 6), "c": (4, 10)}
    flow.boundary("strip", length=10, points=points, movement=[("m[0]", "c")])
    run = ended(flow, lambda member: 1)
    loaded = reloaded(run)
    assert vars(loaded.workflow) == vars(run.workflow)
    assert loaded.mirror.plan.groups == run.mirror.plan.groups
    with h5py.File("run.h5") as file:
        for kind in ("modules", "groups", "boundaries"):
            declared = next(iter(getattr(flow, kind).values()))
            assert set(file["workflow"][kind]) == set(vars(declared))


def test_a_result_that_cannot_be_unpickled_here_is_saved_as_it_is():
    class Unwelcome:
        def __reduce__(self):
            return os.listdir, ("there",)

    run = ended(one_module("pass"), lambda member: Unwelcome())
    assert "FileNotFoundError" in repr(reloaded(run, trust=True).results["m"][0])
    os.mkdir("there")
    assert dl.load_run("run.h5", trust=True).results["m"] == [[]]


def test_plain_h5py_reads_the_documented_layout(cluster):
    run = cluster.run(study_flow())
    run.save("run.h5")
    with h5py.File("run.h5") as file:
        assert (file.attrs["format"], file.attrs["version"]) == ("diel-ipy run", 2)
        assert file["results/cell"][:].tolist() == [10, 11]
        assert file["results/study/y"][:].tolist() == [3.0, 5.0]
        assert file["results/plate/values"][:, 0].tolist() == [0, 0, 0, 1, 1]
        assert file["outputs/rows/plate"].shape == (1, 5, 3)
        assert file["rings/member"][:].tolist() == [ring.member for ring in run.rings]
        assert file["sources/cell"].asstr()[()] == run.sources["cell"]


def test_the_first_version_of_the_format_stays_readable(check_same):
    run = dl.load_run(VERSION_1)
    assert (run.state, run.error.module, run.seed) == ("failed", "study", 1)
    assert run.results["study"] == [{"y": 1.0, "n": 2**70}, dl.MISSING]
    assert [(row["x"], row["state"]) for row in run.table()[:2]] == [(1, "done"), (0, "failed")]
    assert run.inspect("study")["x"] == 0
    assert sorted(run.tuples) == [("done", 0), ("done", 1)]
    rows = np.array([[0.0, 0.0], [0.0, 0.0], [1.0, 1.0]])
    check_same(run.field("heat"), rows)
    check_same(run.read("rows"), rows)
    assert run.traffic[0].source == "plate[0]"
    assert "trust=True" in repr(run.results["plate"][1])
    third = dl.load_run(VERSION_1, trust=True).results["plate"]
    assert third == [Fraction(0, 3), Fraction(1, 3)]


def test_a_failed_run_keeps_its_error_its_variables_and_the_other_results(cluster):
    def divide(diel):
        divisor, loop = diel.member - 1, []
        loop.append(loop)
        return 1 / divisor

    flow = one_module(divide)
    flow.group("g", ["m"], members=3)
    with pytest.raises(dl.ModuleError) as raised:
        cluster.run(flow, keep_going=True)
    loaded = reloaded(raised.value.run)
    assert (loaded.state, loaded.results["m"]) == ("failed", [-1.0, dl.MISSING, 1.0])
    assert loaded.table() == raised.value.run.table()
    assert loaded.inspect("m")["divisor"] == 0
    with pytest.raises(dl.ModuleError) as again:
        loaded.wait()
    assert (str(again.value), again.value.module) == (str(raised.value), "m")
    assert again.value.run is loaded


def test_a_run_saves_once_it_is_cancelled_and_not_before(cluster):
    run = cluster.submit(one_module("diel.tuples.put(1)\ndiel.tuples.take('never')"))
    until(lambda: run.tuples)
    with pytest.raises(dl.DielError, match=r"still running.*wait\(\) or cancel\(\)"):
        run.save("run.h5")
    run.cancel()
    loaded = reloaded(run)
    assert (loaded.state, loaded.results["m"], loaded.tuples) == ("cancelled", [dl.MISSING], [(1,)])


def test_notes_and_a_thinned_frame_are_kept():
    def frame(key):
        packed = saving.notebook_serialiser().pack(np.ones((2, 2)))
        return m.Frame(key, "f", (Block(0, 3, (4, 4), None, packed, (2, 2), {}, {}),), False)

    run = ended(one_module("pass"), lambda member: 1, frame)
    run.mirror.note("a note")
    loaded = reloaded(run)
    assert (loaded.notes, loaded.output) == (["a note"], run.output)
    kept = loaded.mirror.fields["f"]
    assert (kept.step, kept.shape, kept.parts[0].values.shape) == (3, (4, 4), (2, 2))


def test_a_frame_that_was_not_whole_does_not_load_as_whole():
    def frame(key):
        packed = saving.notebook_serialiser().pack(np.ones(2))
        return m.Frame(key, "f", (Block(0, 1, (2,), None, packed, (1,), {}, {}),), False)

    run = ended(one_module("pass"), lambda member: 1, frame)
    run.mirror.whole_fields.pop("f").whole = False
    with pytest.raises(dl.DielError, match="no whole frame"):
        reloaded(reloaded(run)).field("f")


def test_no_code_from_the_file_runs_without_trust():
    class Marker:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    run = ended(one_module("open('ran', 'w')"), lambda member: None)
    run._results.restore({next(run._results.keys()): (Marker(),)}, {})
    loaded = reloaded(run)
    assert "trust=True" in repr((loaded, loaded.table(), loaded.tuples, loaded.sources))
    loaded.save("copy.h5")
    assert sorted(os.listdir()) == ["copy.h5", "run.h5"]
    with pytest.raises(dl.DielError, match="True or False"):
        dl.load_run("copy.h5", trust="no")
    dl.load_run("copy.h5", trust=True)
    assert os.path.isdir("unpickled")


def test_a_trusted_object_has_the_notebooks_class_which_is_left_as_it_was(shell):
    shell.cell(
        "import dataclasses\n@dataclasses.dataclass\nclass Point:\n    x: int\n    unit = 'm'"
    )
    shell.cell("%%diel module m\ndef main(diel):\n    return Point(3)")
    shell.cell("run = %diel run --quiet\nrun.save('run.h5')\nPoint.unit = 'km'")
    shell.cell("import diel_ipy as dl\nloaded = dl.load_run('run.h5', trust=True)")
    assert shell.cell("loaded.results['m'] == [Point(3)], Point.unit") == (True, "km")
    assert shell.cell("del Point\ndl.load_run('run.h5', trust=True).results['m'][0].unit") == "m"


@pytest.mark.parametrize("way", ["link", "soft link", "storage", "virtual"])
def test_a_file_that_leads_to_another_is_refused(small, way):
    small.save("run.h5")
    with h5py.File("other.h5", "w") as other:
        other["x"] = [5]
    with h5py.File("run.h5", "a") as file:
        del file["results/m"]
        if way == "link":
            file["results/m"] = h5py.ExternalLink("other.h5", "x")
        elif way == "soft link":
            file["results/m"] = h5py.SoftLink("/rings/member")
        elif way == "storage":
            file.create_dataset("results/m", (1,), "i8", external=[("other.h5", 0, 8)])
        else:
            layout = h5py.VirtualLayout((1,), "i8")
            layout[:] = h5py.VirtualSource("other.h5", "x", (1,))
            file.create_virtual_dataset("results/m", layout)
    with pytest.raises(dl.DielError, match="outside itself, at 'results/m'"):
        dl.load_run("run.h5")


def test_each_kind_of_wrong_file_is_named(small):
    for name in ("newer.h5", "gutted.h5", "whole.h5"):
        small.save(name)
    with h5py.File("newer.h5", "a") as newer, h5py.File("gutted.h5", "a") as gutted:
        newer.attrs["version"] = 3
        del gutted["rings"]
    h5py.File("foreign.h5", "w").close()
    Path("cut.h5").write_bytes(Path("whole.h5").read_bytes()[:5000])
    Path("text.h5").write_text("hello")
    Path("empty.h5").touch()
    for name, words in {
        "newer.h5": "format version 3.*\n.*upgrade",
        "gutted.h5": "damaged",
        "foreign.h5": "another program's HDF5 file",
        "cut.h5": "cut short",
        "text.h5": "not an HDF5 file",
        "empty.h5": "not an HDF5 file",
        "absent.h5": "does not exist",
        ".": "not a file",
    }.items():
        with pytest.raises(dl.DielError, match=words):
            dl.load_run(name)


def test_saving_replaces_no_file_but_a_saved_run(small):
    Path("notes.txt").write_text("mine")
    with h5py.File("mine.h5", "w") as file:
        file["x"] = 1
    os.mkdir("folder")
    before = Path("mine.h5").read_bytes()
    for name in ("notes.txt", "mine.h5", "folder"):
        with pytest.raises(dl.DielError, match="is not a saved run"):
            small.save(name)
    with pytest.raises(dl.DielError, match="there is no folder"):
        small.save("absent/run.h5")
    assert (Path("notes.txt").read_text(), Path("mine.h5").read_bytes()) == ("mine", before)
    assert sorted(os.listdir()) == ["folder", "mine.h5", "notes.txt"]


def test_a_save_that_is_interrupted_leaves_the_earlier_file_and_nothing_else(small, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    small.save("run.h5")
    before = Path("run.h5").read_bytes()
    monkeypatch.setattr(saving, "write_column", interrupt)
    with pytest.raises(KeyboardInterrupt):
        small.save("run.h5")
    assert (os.listdir(), Path("run.h5").read_bytes()) == (["run.h5"], before)


def test_running_out_of_room_at_any_point_is_one_clear_error():
    script = f"""
import resource, diel_ipy as dl
run = dl.load_run({str(VERSION_1)!r})
run.save("run.h5")
for room in range(10, 60_000, 3000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, 10**6))
    try:
        run.save("run.h5")
    except dl.DielError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "the run cannot be saved as 'run.h5': File too large.\n" * 20
    assert (os.listdir(), dl.load_run("run.h5").seed) == (["run.h5"], 1)


def test_the_number_of_hdf5_objects_does_not_grow_with_the_members():
    def objects(members):
        flow, names = one_module("pass"), []
        flow.group("g", ["m"], members=members)
        run = ended(flow, lambda k: {"k": k, "path": np.arange(k % 4), "at": array("i", [k])})
        assert reloaded(run, trust=True).results["m"][-1]["at"][0] == members - 1
        with h5py.File("run.h5") as file:
            file.visit(names.append)
        return names

    assert objects(3000) == objects(5)


def test_a_large_result_is_not_copied_on_its_way_out_or_in():
    block = np.ones(2**23)
    run = ended(one_module("pass"), lambda member: block)
    tracemalloc.start()
    try:
        run.save("run.h5")
        saving_peak = tracemalloc.get_traced_memory()[1]
        loaded = dl.load_run("run.h5")
        loading_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loaded.results["m"][0].sum() == 2**23
    assert saving_peak < block.nbytes / 4
    assert loading_peak < block.nbytes * 1.25
