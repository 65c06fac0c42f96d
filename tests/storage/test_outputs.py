"""`diel.write`, `diel.read` and `run.read`."""

import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl


def writing(value):
    return lambda diel: diel.write("x", value(diel))


def pipeline(write, read=lambda diel: diel.read("x"), *, size=1, readers=1, **group):
    """The reader is declared first, so only its input can make it wait."""
    flow = dl.Workflow()
    flow.module("reader", read, inputs=["x"])
    flow.module("writer", write, size=size, outputs=["x"])
    flow.group("reading", ["reader"], members=readers)
    flow.group("writing", ["writer"], **group)
    return flow


def files_of(run):
    return sorted(path.name for path in run.data_folder.rglob("*") if path.is_file())


def test_the_ranks_arrays_stack_and_lie_in_files_that_h5py_reads(cluster):
    def write(diel):
        rows = np.array([[n, -n] for n in diel.share(5)])
        diel.write("x", "replaced by the next call")
        diel.write("x", rows)
        rows[:] = 0

    run = cluster.run(pipeline(write, size=3))
    whole = [[n, -n] for n in range(5)]
    assert run.results["reader"][0].tolist() == run.read("x").tolist() == whole
    assert run.data_folder.parent == Path("diel-data").absolute()
    assert files_of(run) == [f"member-0.rank-{rank}.h5" for rank in range(3)]
    with h5py.File(run.data_folder / "x/writing/member-0.rank-1.h5") as file:
        assert file["value"][:].tolist() == whole[2:4]


def test_other_parts_are_listed_by_rank_and_a_single_part_is_itself(cluster):
    def from_one(diel):
        if diel.rank == 1:
            diel.write("x", {"a": None})

    assert cluster.run(pipeline(writing(lambda d: d.rank), size=2)).results["reader"] == [[0, 1]]
    assert cluster.run(pipeline(from_one, size=2)).results["reader"] == [{"a": None}]


def test_arrays_that_do_not_stack_are_explained_and_still_saved(cluster):
    with pytest.raises(dl.ModuleError, match=r"do not stack.*\(1, 1\).*\(1, 2\)") as raised:
        cluster.run(pipeline(writing(lambda diel: np.ones((1, diel.rank + 1))), size=2))
    raised.value.run.save("run.h5")
    assert [part.shape for part in dl.load_run("run.h5").read("x")] == [(1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("members", "readers", "read"),
    [(3, 3, [0, 10, 20]), (12, 1, [list(range(0, 120, 10))]), (1, 2, [0, 0]), (3, 2, None)],
)
def test_members_pair_up_or_else_a_reader_gets_them_all(cluster, members, readers, read):
    flow = pipeline(writing(lambda diel: 10 * diel.member), members=members, readers=readers)
    assert cluster.run(flow).results["reader"] == (read or [[0, 10, 20]] * 2)


def test_a_reader_can_choose_members(cluster):
    def read(diel):
        return diel.read("x", member=1), diel.read("x", member="all")

    run = cluster.run(pipeline(writing(lambda diel: diel.member), read, members=2, readers=2))
    assert run.results["reader"] == [(1, [0, 1])] * 2
    assert (run.read("x"), run.read("x", member=1)) == ([0, 1], 1)
    with pytest.raises(dl.DielError, match="from 0 to 1, or 'all', not 2"):
        run.read("x", member=2)


def test_an_ensemble_of_over_a_thousand_is_spread_over_folders(cluster):
    def write(diel):
        if diel.member % 500 == 0:
            diel.write("x", diel.member)

    run = cluster.run(pipeline(write, lambda diel: diel.read("x", member=1000), members=1001))
    assert run.results["reader"] == [1000]
    assert run.read("x")[499:501] == [dl.MISSING, 500]
    assert sorted(os.listdir(run.data_folder / "x/writing")) == ["from-0", "from-1000"]


def test_the_latest_iteration_wins_whole(cluster):
    def write(diel):
        if diel.iteration == 0 or (diel.iteration, diel.rank) == (1, 1):
            diel.write("x", np.array([diel.iteration]))

    run = cluster.run(pipeline(write, size=2, iterations=3))
    assert run.results["reader"][0].tolist() == [1]


def test_a_module_carries_on_from_its_own_last_iteration(cluster):
    flow = dl.Workflow()
    flow.module("start", writing(lambda diel: 1), outputs=["x"])
    step = writing(lambda diel: diel.read("x") * (2 + diel.member))
    flow.module("step", step, inputs=["x"], outputs=["x"])
    flow.group("loop", ["step"], iterations=3, members=2)
    flow.module("end", lambda diel: (diel.read("x"), diel.read("x", group="start")), inputs=["x"])
    assert cluster.run(flow).results["end"] == [([8, 27], 1)]


def test_writers_with_no_order_between_them_must_be_told_apart(cluster):
    flow = pipeline(writing(lambda diel: diel.group))
    flow.group("also", ["writer"])
    with pytest.raises(dl.ModuleError, match=r"both wrote 'x'.*\n.*group=") as raised:
        cluster.run(flow)
    assert raised.value.run.read("x", group="also") == "also"


def test_magics_declare_outputs_and_a_cells_object_reaches_the_reader(shell):
    shell.cell("%%diel module a --outputs mesh\nclass Mesh:\n    n = 4\ndiel.write('mesh', Mesh())")
    shell.cell("%%diel module b --inputs mesh\ndef main(diel):\n    return diel.read('mesh').n")
    run = shell.cell("%diel run b --quiet")
    assert (run.results["b"], run.read("mesh").n) == ([4], 4)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("diel.write('feild', 1)", "has no output 'feild'.\nDid you mean 'field'"),
        ("diel.read('field')", "has no input 'field'.\nDeclare it, as with --inputs field"),
        ("diel.write([1], 'field')", "name of the output comes first"),
        ("diel.write('field', (n for n in ()))", "a generator cannot be stored"),
    ],
)
def test_a_wrong_call_is_explained(cluster, code, words):
    with pytest.raises(dl.ModuleError, match=words):
        cluster.run(one_module(code, outputs=["field"]))


def test_an_output_that_was_never_written_is_explained_and_no_earlier_runs_is_read(cluster):
    cluster.run(pipeline(writing(lambda diel: 1)))
    with pytest.raises(dl.ModuleError, match=r"'x' has not been written\. .* by 'writer'"):
        cluster.run(pipeline(lambda diel: None))
    with pytest.raises(dl.ModuleError, match="'x' has not been written by member 1"):
        cluster.run(pipeline(lambda diel: diel.member or diel.write("x", 0), members=2))


def test_overlapping_runs_each_read_their_own(cluster):
    def write(diel):
        diel.write("x", diel.tuples.take("mine", int)[1])

    runs = [cluster.submit(pipeline(write)) for _ in range(2)]
    for number, run in enumerate(runs):
        run.put("mine", number)
    assert [run.wait().results["reader"] for run in runs] == [[0], [1]]


def test_a_failed_launch_leaves_nothing_even_from_its_ranks_that_finished(cluster):
    def write(diel):
        diel.write("x", np.array([diel.iteration]))
        diel.barrier()
        assert (diel.member, diel.iteration, diel.rank) not in [(1, 0, 1), (2, 1, 1)]

    with pytest.raises(dl.ModuleError) as raised:
        cluster.run(pipeline(write, size=2, members=3, iterations=2), keep_going=True)
    run = raised.value.run
    first, second, third = run.read("x")
    assert (first.tolist(), second, third.tolist()) == ([1, 1], dl.MISSING, [0, 0])
    assert files_of(run) == [f"member-{k}.rank-{rank}.h5" for k in (0, 2) for rank in (0, 1)]


def test_a_killed_launch_leaves_no_output_and_keeps_the_sends_that_it_recorded(cluster):
    def die(diel):
        diel.write("x", 1)
        diel.boundary("edges").exchange(np.full((3, 2), diel.rank + 1.0))
        diel.barrier()
        if diel.rank:
            os.kill(os.getpid(), signal.SIGKILL)

    flow = one_module(die, 2, outputs=["x"])
    flow.boundary("edges", chain="m", record="edges.h5")
    with pytest.raises(dl.WorkerLostError) as raised:
        cluster.run(flow)
    run = raised.value.run
    assert all(name.endswith(".partial") for name in files_of(run))
    with pytest.raises(dl.DielError, match="has not been written"):
        run.read("x")
    with h5py.File("edges.h5") as file:
        assert file["edges/m[1] to m[0] up/values"][:].tolist() == [[2, 2]]
    run.save("run.h5")
    assert isinstance(dl.load_run("run.h5").error, dl.WorkerLostError)
    until(lambda: cluster.status().state == "running", 120)


def test_a_saved_run_has_its_outputs_after_their_folder_is_gone(cluster):
    run = cluster.run(pipeline(writing(lambda diel: diel.member), members=2))
    run.save("run.h5")
    shutil.rmtree("diel-data")
    assert dl.load_run("run.h5").read("x") == [0, 1]
    with pytest.raises(dl.DielError, match="files have been removed"):
        run.read("x")
    with pytest.raises(dl.DielError, match="Did you mean 'x'"):
        run.read("X")


def test_a_run_that_writes_nothing_makes_no_folder(cluster):
    assert cluster.run(one_module("pass")).data_folder is None
    assert os.listdir() == []


def test_saving_again_never_loses_outputs_whose_files_were_removed(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = cluster.run(one_module("diel.write('o', 7)", outputs=["o"]))
    run.save("o.h5")
    shutil.rmtree(run.data_folder)
    with pytest.raises(dl.DielError, match="saving again would lose it"):
        run.save("o.h5")
    assert dl.load_run("o.h5").read("o") == 7
