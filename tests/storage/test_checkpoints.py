"""Checkpoints, on real workers."""

import collections
import fcntl
import os
import shutil
import signal
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_module, until

import diel_ipy as dl
from diel_ipy.cli import main
from diel_ipy.engine import tiles

FIXTURE = Path(__file__).with_name("checkpoint-1.h5")


def counting(diel, n=10, fail_at=None, shape=(7, 5), dtype="float64", layout="block", extra=0):
    """Return the steps that were taken, and the state, in which each step leaves its mark."""
    a, state, taken = diel.array(shape, layout, dtype), {"sum": 0}, []
    for step in diel.steps(n, carry=[a, state, *[{}] * extra]):
        if step == fail_at:
            raise RuntimeError("the power failed")
        a.local[...] = 2 * a.local + sum(np.ix_(*a.indices)) + diel.member + diel.iteration
        state["sum"] += step
        taken.append(step)
    whole = a.gather()
    return taken, state, None if whole is None else whole.tolist()


def counted(cluster, size=1, resume=False, checkpoint="s.h5", **values):
    flow = one_module(counting, size, settings=values)
    return cluster.run(flow, checkpoint=checkpoint, every=checkpoint and 3, resume=resume)


def interrupted(cluster, size=1, **values):
    with pytest.raises(dl.ModuleError, match="the power failed"):
        counted(cluster, size, **{"fail_at": 7, **values})


def step_in(path="s.h5"):
    with h5py.File(path) as file:
        return file.attrs["step"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((3, "block"), (2, "block")),
        ((4, "cyclic(2),block"), (3, "*,cyclic")),
        ((1, "block"), (4, "block,block")),
        ((3, dl.Weighted([3, 0, 1])), (2, "proxy")),
    ],
    ids=str,
)
def test_it_resumes_on_any_ranks_in_any_layout(cluster, before, after):
    _, *whole = counted(cluster, checkpoint=None).results["m"][0]
    interrupted(cluster, before[0], layout=before[1])
    run = counted(cluster, after[0], resume=True, layout=after[1])
    assert run.results["m"][0] == ([6, 7, 8, 9], *whole)
    assert all(result[:2] == ([6, 7, 8, 9], {"sum": 45}) for result in run.results["m"])
    assert "resuming at step 6 from s.h5" in run.output
    assert (os.listdir(), step_in()) == (["s.h5"], 10)


def test_a_loop_that_ran_out_can_be_made_longer_but_not_shorter(cluster):
    assert counted(cluster, resume=True, n=4).results["m"][0][0] == [0, 1, 2, 3]  # no file yet
    assert counted(cluster, resume=True, n=4).results["m"][0][:2] == ([], {"sum": 6})
    longer = counted(cluster, resume=True, n=5)
    assert longer.results["m"][0][0] == [4] and "written with n=4" in longer.output
    with pytest.raises(dl.ModuleError, match="is at step 5, but its loop ends at 2"):
        counted(cluster, resume=True, n=2)
    assert step_in() == 5


@settings(max_examples=12)
@given(st.data())
def test_any_array_comes_back_with_its_outer_edge(cluster, data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3).map(tuple))
    halo = data.draw(st.tuples(*[st.integers(0, 2)] * len(shape)))
    dtype = data.draw(st.sampled_from(["i1", ">f4", "c16", "M8[s]", "U3", "i2,f8"]))
    tile = data.draw(st.sampled_from([40, 200, 2**24]))
    outer = tiles.outer_shape(shape, halo)
    whole = np.arange(1, np.prod(outer) + 1).reshape(outer).astype(dtype)

    def module(diel, fill):
        from unittest import mock

        a = diel.array(shape, ",".join(["block"] * len(shape)), dtype, halo)
        starts = [index[0] if len(index) else 0 for index in a.indices]
        mine = whole[tuple(slice(s, s + n) for s, n in zip(starts, a.padded.shape, strict=True))]
        if fill and a.local.size:
            a.padded[...] = mine
        with mock.patch("diel_ipy.engine.tiles.TILE", tile):
            for _ in diel.steps(1, carry=[a]):
                pass
        return not a.local.size or np.array_equal(a.padded, mine)

    for fill in (True, False):
        flow = one_module(module, size := data.draw(st.integers(1, 4)), settings={"fill": fill})
        assert cluster.run(flow, checkpoint="s.h5", resume=not fill).results["m"] == [True] * size


def test_rank_0_never_holds_more_than_a_few_tiles(cluster):
    def module(diel):
        import tracemalloc
        from unittest import mock

        a = diel.array((2, 2**20), "*,block")  # even one row is many tiles
        with mock.patch("diel_ipy.engine.tiles.TILE", 2**19):
            __import__("diel_ipy.engine.checkpoints")
            tracemalloc.start()
            for _ in diel.steps(1, carry=[a]):
                a.local[...] = 5
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return peak < 2**22, bool((a.local == 5).all())

    for resume in (False, True):
        run = cluster.run(one_module(module, 2), checkpoint="s.h5", resume=resume)
        assert run.results["m"] == [(True, True)] * 2


def test_objects_in_dicts_and_random_numbers_go_on_where_they_were(cluster):
    def module(diel, n):
        state = collections.defaultdict(list, third=Fraction(0), gone=1)
        drawn = None
        for _ in diel.steps(n, carry=[state]):
            state.pop("gone", None)
            state["third"] += Fraction(1, 3)
            state["draws"].append(drawn := diel.rng.random())
        return dict(state) if diel.rank == 0 else drawn

    flow = one_module(module, 2)
    whole = cluster.run(flow, settings={"n": 4}, seed=1).results
    cluster.run(flow, settings={"n": 2}, seed=1, checkpoint="s.h5")
    assert cluster.run(flow, settings={"n": 4}, checkpoint="s.h5", resume=True).results == whole


def test_members_iterations_modules_and_loops_each_have_their_own(cluster):
    def twice(diel, n):
        return counting(diel, n), counting(diel, n, shape=(2,))

    flow = dl.Workflow()
    flow.module("a", counting)
    flow.module("b", twice, size=2)
    flow.group("g", ["a", "b"], members=2, iterations=2)
    whole = cluster.run(flow, settings={"n": 3}).results
    cluster.run(flow, settings={"n": 2}, checkpoint="s.h5")
    assert len(os.listdir()) == 12
    resumed = cluster.run(flow, settings={"n": 3}, checkpoint="s.h5", resume=True).results
    assert resumed["a"] == [([2], *rest) for _, *rest in whole["a"]]
    assert resumed["b"] == [tuple(([2], *rest) for _, *rest in both) for both in whole["b"]]


def adding(diel, amount, n=4, fail_in=None):
    state = {"sum": 0}
    if fail_in == (diel.module, diel.iteration):
        raise RuntimeError("the power failed")
    for _ in diel.steps(n, carry=[state]):
        state["sum"] += amount
    return state["sum"]


def two_in_turn(**first):
    flow = dl.Workflow()
    flow.module("a", adding, **first)
    flow.module("b", adding)
    flow.group("first", ["a"], iterations=2)
    flow.group("second", ["b"], after=["first"])
    return flow


def test_files_that_a_fresh_start_did_not_get_to_are_not_resumed(cluster):
    def run(amount, fail_in=None, **options):
        values = {"amount": amount, "fail_in": fail_in}
        return cluster.run(two_in_turn(), settings=values, checkpoint="s.h5", **options)

    run(1)
    with pytest.raises(dl.ModuleError, match="the power failed"):
        run(10, fail_in=("a", 1))
    part = run(10, resume=True, only=["first"])
    assert part.results["a"] == [40, 40] and part.output.count("resuming at step 4") == 1
    assert "It has become s.a.iteration-1.earlier.h5." in "".join(part.notes)
    assert run(10, resume=True).results["b"] == [40]
    again = run(10, resume=True)
    assert again.output.count("resuming at step 4") == 3 and not again.notes


def test_a_fresh_start_outdates_what_comes_after_it_and_nothing_else(cluster):
    flow, saving = two_in_turn(), {"checkpoint": "s.h5"}
    flow.module("apart", adding)
    flow.group("many", ["apart"], members=2)
    cluster.run(flow, settings={"amount": 1}, **saving)
    cluster.run(flow, settings={"amount": 10}, only=["first"], **saving)
    run = cluster.run(flow, settings={"amount": 10}, resume=True, **saving)
    assert (run.results["b"], run.results["apart"]) == ([40], [4, 4])
    flow.group("many", ["apart"], members=1)
    cluster.run(flow, settings={"amount": 10}, only=["many"], **saving)
    flow.group("many", ["apart"], members=2)
    run = cluster.run(flow, settings={"amount": 10}, resume=True, **saving)
    assert run.results["apart"] == [40, 40] and run.output.count("resuming") == 4


def test_a_module_that_never_resumes_does_not_keep_a_later_one_from_it(cluster):
    flow = two_in_turn(checkpoint="a.h5")
    flow.module("b", adding, checkpoint="b.h5", resume=True)
    assert [cluster.run(flow, settings={"amount": n}).results["b"] for n in (1, 10)] == [[4], [4]]


def test_two_modules_cannot_name_one_file(cluster):
    flow = one_module(counting, checkpoint="s.h5")
    flow.module("other", counting, checkpoint="./s.h5")
    with pytest.raises(dl.WorkflowError, match="'m' and 'other' both have the checkpoint"):
        cluster.run(flow)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"shape": (7, 6)}, r"carry\[0\] is an array of shape \(7, 6\).*has .* shape \(7, 5\)"),
        ({"dtype": "float32"}, "dtype float32, and the file has .* dtype float64"),
        ({"extra": 1}, "it holds 2 things .*, and the loop carries 3"),
    ],
)
def test_one_that_does_not_fit_is_refused_and_kept(cluster, values, complaint):
    shutil.copyfile(FIXTURE, "s.h5")
    with pytest.raises(dl.ModuleError, match=complaint):
        counted(cluster, 2, resume=True, **values)
    assert Path("s.h5").read_bytes() == FIXTURE.read_bytes()


def test_that_of_another_module_or_point_of_a_sweep_is_refused(cluster):
    flow = one_module(counting)
    flow.group("g", ["m"], sweep={"n": [2]})
    cluster.run(flow, checkpoint="s.h5")
    flow.group("g", ["m"], sweep={"n": [3]})
    with pytest.raises(dl.ModuleError, match="member with n=2, and this one has 3"):
        cluster.run(flow, checkpoint="s.h5", resume=True)
    (flow := dl.Workflow()).module("other", counting)
    with pytest.raises(dl.ModuleError, match="it is of module 'm'"):
        cluster.run(flow, checkpoint="s.h5", resume=True)


def test_version_1_is_read_by_us_and_by_plain_h5py(cluster):
    shutil.copyfile(FIXTURE, "s.h5")
    with h5py.File("s.h5") as file:
        assert (file.attrs["format"], file.attrs["version"]) == ("diel-ipy checkpoint", 1)
        assert (file.attrs["step"], file["carry/1/sum"][()]) == (6, 15)
        assert file["carry/0"][:].tolist() == (63 * np.indices((7, 5)).sum(axis=0)).tolist()
    taken, state, whole = counted(cluster, 2, resume=True).results["m"][0]
    assert (taken, state, whole[6][4]) == ([6, 7, 8, 9], {"sum": 45}, 10230)


def flipped(path):
    with h5py.File(path) as file:
        at = file["carry/0"].id.get_offset() + 20
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.write_text("my thesis"), "not an HDF5 file"),
        (lambda path: h5py.File(path, "w").close(), "another program's HDF5 file"),
        (lambda path: shutil.copyfile(FIXTURE.with_name("version-1.h5"), path), "diel-ipy run"),
        (lambda path: os.truncate(path, 3000), "damaged or cut short"),
        (newer, "format version 2"),
        (flipped, "checksum is wrong"),
    ],
)
def test_a_foreign_or_damaged_file_is_refused_and_kept(cluster, spoil, complaint):
    spoil(path := Path(shutil.copyfile(FIXTURE, "s.h5")))
    before = path.read_bytes()
    for resume in (True,) if spoil is flipped else (True, False):
        with pytest.raises(dl.DielError, match=complaint):
            counted(cluster, 2, resume=resume)
    assert (os.listdir(), path.read_bytes()) == (["s.h5"], before)


def test_forgetting_to_resume_loses_nothing(cluster):
    shutil.copyfile(FIXTURE, "s.h5")
    interrupted(cluster, fail_at=2)
    assert os.listdir() == ["s.h5"] and step_in() == 6
    assert "becomes s.earlier.h5" in counted(cluster).output
    assert Path("s.earlier.h5").read_bytes() == FIXTURE.read_bytes() and step_in() == 10


def test_a_missing_folder_is_refused_and_a_run_that_saves_nothing_says_so(cluster):
    with pytest.raises(dl.WorkflowError, match="its folder does not exist"):
        counted(cluster, checkpoint="nowhere/s.h5")
    [note] = cluster.run(one_module("for _ in diel.steps(5): pass"), checkpoint="s.h5").notes
    assert note.startswith("no checkpoint was written")


def test_a_write_that_fails_leaves_the_last_one(cluster):
    def module(diel):
        state = {}
        for step in diel.steps(5, carry=[state]):
            state["bad"] = (n for n in ()) if step == 2 else None

    with pytest.raises(dl.ModuleError, match="generator cannot be stored"):
        cluster.run(one_module(module, 2), checkpoint="s.h5", every=1)
    assert os.listdir() == ["s.h5"] and step_in() == 2
    with open(".s.h5.partial", "w") as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        with pytest.raises(dl.ModuleError, match="another run is writing it"):
            counted(cluster)


def test_it_resumes_after_a_kill_during_a_write():
    class Fuse:
        """Kills the rank that pickles it, which is after the array has gone to the file."""

        def __reduce__(self):
            os.kill(os.getpid(), signal.SIGKILL)

    def module(diel, fatal):
        a, state = diel.array(1000), {}
        for step in diel.steps(6, carry=[a, state]):
            a.local += 1
            state["fuse"] = Fuse() if step == fatal else None
        return step, a.local.tolist()

    with dl.Cluster(2) as own:
        flow = one_module(module, 2, checkpoint="s.h5", every=2, resume=True)
        with pytest.raises(dl.WorkerLostError):
            own.run(flow, settings={"fatal": 3})
        assert sorted(os.listdir()) == [".s.h5.partial", "s.h5"] and step_in() == 2
        assert own.run(flow, settings={"fatal": None}).results["m"] == [(5, [6] * 500)] * 2
    assert os.listdir() == ["s.h5"]


@pytest.mark.parametrize("lost", [2, 6])
def test_coupled_modules_resume_from_the_same_moment(cluster, lost):
    def side(diel, fail):
        class Late:
            """Fails this side's save, once the other side has finished its own."""

            def __reduce__(self):
                diel.tuples.take("saved")
                raise RuntimeError("the power failed")

        wall, state = diel.boundary("wall"), {"x": float(len(diel.module))}
        for step in diel.steps(8, carry=[state]):
            if fail and step == lost:
                diel.tuples.put("saved")
            wall.insert([state["x"] + step])
            wall.move()
            state["x"] += wall.copy()[0]
            state["late"] = Late() if fail and (diel.module, step + 1) == ("bb", lost) else None
        return state["x"]

    flow = dl.Workflow()
    for name in ("a", "bb"):
        flow.module(name, side, settings={"fail": False})
    flow.boundary("wall", length=1, between=("a", "bb"))
    with pytest.raises(dl.ModuleError, match="the power failed"):
        cluster.run(flow, checkpoint="s.h5", every=2, settings={"fail": True})
    assert step_in("s.a.h5") == lost
    resumed = cluster.run(flow, checkpoint="s.h5", every=2, resume=True)
    assert resumed.results == cluster.run(flow).results and resumed.notes == []


CELL = "state = {'sum': 0}\nfor step in diel.steps(n, carry=[state]):\n    print('step', step)\n"


def test_a_cell_a_declared_module_and_the_command_take_the_options(shell, capsys):
    shell.cell("n = 2")
    shell.cell(f"%%diel run --size 1:2 --checkpoint cell.h5 --every 1 --quiet\n{CELL}")
    assert step_in("cell.h5") == 2
    shell.cell(f"%%diel module m --checkpoint s.h5\n{CELL}")
    shell.cell("%diel run --quiet")
    shell.cell("n = 3")
    assert "step 1" not in shell.cell("%diel run --resume --quiet").output
    shell.cell("n = 4")
    shell.cell("%diel save study")
    capsys.readouterr()
    assert main(["run", "study", "--resume", "--quiet", "--workers", "1"]) == 0
    out = capsys.readouterr().out
    assert "step 3" in out and "step 2" not in out and step_in() == 4


def test_an_object_of_a_cells_class_gets_the_class_as_it_is_now(cluster):
    cell = """
        class Tally:
            count = 0
            def add(self): self.count += {}
        def main(diel, n):
            state = dict(tally=Tally())
            for _ in diel.steps(n, carry=[state]):
                state["tally"].add()
            return state["tally"].count, type(state["tally"]) is Tally
    """
    options = {"checkpoint": "s.h5", "resume": True}
    cluster.run(one_module(cell.format(1), 2), settings={"n": 2}, **options)
    run = cluster.run(one_module(cell.format(10), 2), settings={"n": 3}, **options)
    assert run.results["m"] == [(12, True)] * 2


def test_a_disk_without_room_is_named_and_leaves_the_last_one(cluster):
    def module(diel):
        import resource

        before, a = resource.getrlimit(resource.RLIMIT_FSIZE), diel.array(100_000)
        try:
            for step in diel.steps(5, carry=[a]):
                if step == 2:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, before[1]))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    with pytest.raises(dl.ModuleError, match=r"File too large.\n.*still there"):
        cluster.run(one_module(module, 2), checkpoint="s.h5", every=1)
    assert os.listdir() == ["s.h5"] and step_in() == 2


def test_a_stop_during_a_write_leaves_a_whole_one_and_no_draft(cluster):
    def module(diel):
        a = diel.array(400_000, "cyclic")
        for step in diel.steps(carry=[a]):
            a.local[...] = step + 1

    run = cluster.submit(one_module(module, 3), checkpoint="s.h5", every=1)
    until(lambda: os.path.exists("s.h5") and os.path.exists(".s.h5.partial"))
    run.cancel()
    with h5py.File("s.h5") as file:
        assert set(file["carry/0"][:]) == {file.attrs["step"]}
    assert os.listdir() == ["s.h5"] and run.notes == []
