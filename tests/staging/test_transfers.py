"""The cache, a host's image and the kernel's two ends, joined directly."""

import contextlib
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diel_ipy.cluster.returned_files import ReturnedFiles
from diel_ipy.cluster.served_files import ServedFiles
from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.cache import Cache
from diel_ipy.engine.staging.courier import Courier
from diel_ipy.engine.staging.image import Image
from diel_ipy.executive import messages as m
from diel_ipy.workflow.job import Options

FROM = (1, ("site", 0), 0)


class Direct(Courier):
    """Calls the kernel's side itself, and counts what it is sent."""

    def __init__(self, folder):
        options = Options(str(folder), (), {}, 0, data_folder=f"{folder}/diel-data/run")
        self.served, self.returned = ServedFiles(options, threading.Event()), ReturnedFiles(options)
        self.pieces = []

    def check(self):
        pass

    def holding(self, lock):
        return contextlib.nullcontext()

    def _stream(self, kind, items, about):
        for item, size in items:
            if kind is m.AskPieces:
                self.pieces.append(size)
                yield None, *self.served.pieces(kind(*FROM, (item,)))
            else:
                yield (self.returned.change(kind(*FROM, (item,))),)

    def inputs(self, *patterns):
        return lambda: self.served.inputs(m.AskInputs(*FROM, patterns, (), ()))


@pytest.fixture
def bring(home, tmp_path):
    """Bring files to a new run on one host, and return its folder and the pieces' sizes."""

    def bring(*patterns, limit=2**30, courier=None):
        courier, cache = courier or Direct(home), Cache(tmp_path / "cache", limit)
        image = Image(Path(tempfile.mkdtemp(dir=tmp_path)), cache, str(home))
        image.bring(courier, courier.inputs(*patterns))
        return Path(image.folder), courier.pieces

    return bring


def test_equal_content_comes_once_in_bounded_pieces_and_keeps_each_mode(bring):
    data = os.urandom(2 * paths.PIECE + 5)
    for name, mode in (("a", 0o755), ("b", 0o440)):
        Path(name).write_bytes(data)
        os.chmod(name, mode)
    Path("empty").touch()
    folder, pieces = bring("*")
    assert pieces == [paths.PIECE, paths.PIECE, 5, 0]
    assert [(folder / name).read_bytes() for name in ("a", "b", "empty")] == [data, data, b""]
    assert [(folder / name).stat().st_mode & 0o777 for name in "ab"] == [0o755, 0o440]
    assert bring("*")[1] == []


def test_neither_a_changed_copy_nor_a_damaged_entry_reaches_the_next_run(bring, write, tmp_path):
    write({"a": "first"})
    (bring("a")[0] / "a").write_text("spoilt")
    folder, pieces = bring("a")
    assert ((folder / "a").read_text(), pieces) == ("first", [])
    (tmp_path / "cache" / paths.digest_of("a", bool)).write_text("rot")
    assert (bring("a")[0] / "a").read_text() == "first"


def test_the_cache_keeps_to_its_limit_and_drops_what_was_used_longest_ago(bring, write, tmp_path):
    write({name: name * 10_000 for name in "abcd"} | {"large": "x" * 50_000})
    for name in "abc":
        bring(name, limit=35_000)
    for age, name in enumerate("abc"):
        os.utime(tmp_path / "cache" / paths.digest_of(name, bool), (age, age))
    for name in ("a", "d", "large"):
        assert (bring(name, limit=35_000)[0] / name).read_text() == Path(name).read_text()
    kept = {path.name for path in (tmp_path / "cache").iterdir()} - {"lock", "bytes"}
    assert kept == {paths.digest_of(name, bool) for name in "acd"}


def test_a_file_that_is_edited_on_its_way_arrives_whole(bring, write, home):
    class Edited(Direct):
        def fetch(self, files):
            write({"a": "the later text"})
            return super().fetch(files)

    write({"a": "early"})
    assert (bring("a", courier=Edited(home))[0] / "a").read_text() == "the later text"


def test_a_folder_with_a_loop_of_links_and_a_pipe_comes_once(bring, write):
    write({"data/x": "1"})
    os.symlink(".", "data/again")
    os.mkfifo("data/pipe")
    assert os.listdir(bring("data")[0] / "data") == ["x"]


@pytest.mark.parametrize("action", ["keep", "log", "remove", "checkpoint"])
@pytest.mark.parametrize("name", ["../outside/x", "{outside}/x", "link/x", "../study-2/x"])
def test_the_kernel_changes_nothing_outside_the_runs_folder(home, tmp_path, name, action):
    (outside := tmp_path / "outside").mkdir()
    (outside / "x").write_text("mine")
    os.symlink(outside, "link")
    facts = m.FileFacts(os.path.join(home, name.format(outside=outside)), 0o100644)
    with pytest.raises(paths.StagingError, match="only into the run's own folder"):
        Direct(home).change([m.FileChange(action, facts)])
    assert contents(outside) == {"x": ("mine", False)}
    assert sorted(os.listdir(tmp_path)) == ["outside", "study"]


def test_a_file_that_came_in_part_leaves_the_earlier_one_and_no_draft(home, write):
    write({"out": "earlier"})
    courier = Direct(home)
    courier.change([m.FileChange("piece", m.FileFacts(f"{home}/out", 0o100644), 0, b"la")])
    courier.returned.close(complete=False)
    assert contents(home) == {"out": ("earlier", False)}


def contents(folder):
    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_text(), bool(path.stat().st_mode & 0o100))

    return {str(path.relative_to(folder)): content(path) for path in Path(folder).rglob("*")}


def edit(folder, name, what):
    path = Path(folder, name)
    if path.parent != Path(folder) and (path.parent.is_symlink() or not path.parent.is_dir()):
        edit(folder, path.parent.name, "folder")
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif what in ("link", "folder", "remove") or path.is_symlink():
        path.unlink(missing_ok=True)
    if what == "link":
        path.symlink_to("other")
    elif what == "folder":
        path.mkdir()
    elif what != "remove":
        path.write_text(what[0])
        path.chmod(0o755 if "x" in what else 0o644)


EDITS = st.tuples(
    st.sampled_from(["a", "b", "a/c", "a/d"]),
    st.sampled_from(["1", "2", "2x", "link", "folder", "remove"]),
)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 2), st.lists(EDITS, max_size=3)), max_size=6))
def test_a_splitdir_is_on_each_host_as_the_last_launch_left_it(launches):
    with tempfile.TemporaryDirectory() as top:
        home, model, split = Path(top, "home"), Path(top, "model"), f"{top}/home/case-0"
        model.mkdir()
        os.makedirs(split)
        courier = Direct(home)
        images = [Image(Path(top, n), Cache(Path(top, n), 2**20), str(home)) for n in "01"]
        for host, edits in launches:
            image = images[host] if host < 2 else None  # the third works in place
            if image:
                asked = m.AskSplitdir(*FROM, split, None)
                image.bring(courier, lambda asked=asked: courier.served.splitdir(asked), split)
            folder = image.here(split) if image else split
            assert contents(folder) == contents(model)
            for one in edits:
                edit(folder, *one)
                edit(model, *one)
            if image:
                image.send(courier, paths.walk(folder, follow=False), split)
            assert contents(split) == contents(model)
        for image in images:
            image.remove()
