"""A boundary's `record`."""

import os
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.records.hdf5 import recording


def send_twice(diel, base=0):
    wall = diel.boundary("wall")
    for n in range(2):
        wall.insert(np.full(len(wall.points), base + 100 * diel.member + 10 * diel.iteration + n))
        wall.send()


def receive_twice(diel):
    diel.recv()
    diel.recv()


def coupled(send=send_twice, size=1, **boundary):
    flow = dl.Workflow()
    flow.module("fluid", send, size=size)
    flow.module("solid", receive_twice)
    flow.boundary("wall", length=5, between=("fluid", "solid"), record="wall.h5", **boundary)
    return flow


def first_values(path="wall.h5"):
    with h5py.File(path) as file:
        return file["wall/fluid[0] to solid[0]/values"][:, 0].tolist()


def test_each_send_of_each_rank_is_recorded_in_order(cluster):
    flow = coupled(size=2, dtype="int32")
    flow.group("a", ["fluid"], members=2, iterations=2)
    flow.group("b", ["solid"], members=2, iterations=2)
    cluster.run(flow)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["wall.h5"]
    with h5py.File("wall.h5") as file:
        assert list(file["wall"]) == ["fluid[0] to solid[0]", "fluid[1] to solid[0]"]
        link = file["wall/fluid[1] to solid[0]"]
        assert (link.attrs["sender"], link.attrs["receiver"]) == ("fluid[1]", "solid[0]")
        assert (link.attrs["points"].tolist(), link["values"].dtype) == ([3, 5], "int32")
        assert link["values"][:].tolist() == [[n, n] for n in (0, 1, 10, 11, 100, 101, 110, 111)]
        assert link["member"][:].tolist() == [0] * 4 + [1] * 4
        assert link["iteration"][:].tolist() == [0, 0, 1, 1] * 2
        assert link["order"][:].tolist() == [0, 1] * 4
        assert set(link["group"].asstr()) == {"a"}


def test_sends_that_are_kept_for_a_later_module_are_recorded(cluster):
    flow = coupled()
    flow.group("later", ["solid"], after=["fluid"])
    cluster.run(flow)
    assert first_values() == [0, 1]


def test_chains_record_each_seam_and_depth_and_can_share_a_file(shell):
    shell.cell(
        "%%diel module m --size 2\nimport numpy as np\n"
        "grid = np.arange(12.0).reshape(6, 2) + 100 * diel.rank\n"
        "diel.boundary('ring').exchange(grid.copy())\n"
        "diel.boundary('ring').exchange(grid, depth=2)"
    )
    shell.cell("%diel boundary ring --chain m --periodic --record seams.h5")
    shell.cell("%diel boundary unused --chain m --record ./seams.h5")
    shell.cell("%diel run --quiet")
    with h5py.File("seams.h5") as file:
        assert (len(file["ring"]), len(file["unused"])) == (8, 0)
        assert file["ring/m[0] to m[1] up/values"][:].tolist() == [[2, 3]]
        assert file["ring/m[1] to m[0] down/values"][:].tolist() == [[108, 109]]
        assert file["ring/m[0] to m[1] down, 4 values/values"][:].tolist() == [[4, 5, 6, 7]]


def test_what_was_sent_before_a_failure_is_kept(cluster):
    def send_and_fail(diel):
        send_twice(diel)
        raise ValueError

    with pytest.raises(dl.ModuleError):
        cluster.run(coupled(send_and_fail))
    assert first_values() == [0, 1]


def test_earlier_recordings_are_kept_under_numbers_that_are_free(cluster):
    Path("wall.1.h5").write_text("mine")
    cluster.run(coupled())
    runs = [cluster.submit(coupled(), settings={"base": base}) for base in (10, 20)]
    notes = sorted(note for run in runs for note in run.wait().notes)
    assert notes == [
        f"the earlier recording in wall.h5 has been kept as wall.{n}.h5." for n in "23"
    ]
    assert (Path("wall.1.h5").read_text(), first_values("wall.2.h5")) == ("mine", [0, 1])
    assert sorted([first_values(), first_values("wall.3.h5")]) == [[10, 11], [20, 21]]


def test_a_users_file_or_a_missing_folder_is_refused_before_the_run(cluster):
    with h5py.File("wall.h5", "w") as file:
        file["mine"] = 1
    with pytest.raises(dl.WorkflowError, match="is not an earlier recording"):
        cluster.run(coupled())
    flow = one_module("pass")
    flow.boundary("edges", chain="m", record="absent/edges.h5")
    with pytest.raises(dl.WorkflowError, match="its folder does not exist"):
        cluster.run(flow)


def test_a_file_that_appears_during_the_run_is_left_alone(cluster):
    def send(diel):
        send_twice(diel)
        Path("wall.h5").write_text("mine")

    assert "recording is wall.1.h5" in cluster.run(coupled(send)).notes[0]
    assert (Path("wall.h5").read_text(), first_values("wall.1.h5")) == ("mine", [0, 1])


@pytest.mark.parametrize("lost", [3, 60])
def test_a_send_that_was_logged_in_part_is_left_out(cluster, lost):
    def send(diel):
        send_twice(diel)
        diel.tuples.put("sent")
        diel.tuples.take("never")

    run = cluster.submit(coupled(send))
    until(lambda: run.tuples)
    log = max(run.data_folder.glob(".sends/*"), key=os.path.getsize)
    os.truncate(log, log.stat().st_size - lost)
    run.cancel()
    assert first_values() == [0]


def test_the_logs_are_kept_if_the_file_cannot_be_written(cluster):
    os.mkdir("out")
    flow = one_module("import os\ndiel.boundary('b').up.insert([1])\ndiel.move()\nos.rmdir('out')")
    flow.boundary("b", chain="m", periodic=True, record="out/b.h5")
    run = cluster.run(flow)
    assert "could not be written" in run.notes[0]
    assert [log.stat().st_size > 0 for log in run.data_folder.glob(".sends/*")] == [True]


def test_a_large_recording_holds_up_neither_a_stop_nor_the_next_run(cluster, monkeypatch):
    gather, may_gather = recording.gather, threading.Event()
    monkeypatch.setattr(recording, "LARGE", 0)
    monkeypatch.setattr(recording, "gather", lambda mirror: may_gather.wait(60) and gather(mirror))

    def send_and_stay(diel):
        send_twice(diel)
        diel.tuples.put("sent")
        for _ in diel.steps():
            pass

    run = cluster.submit(coupled(send_and_stay))
    until(lambda: run.tuples)
    run.cancel()
    assert cluster.run(one_module(lambda diel: 1)).results == {"m": [1]}
    assert not os.path.exists("wall.h5")
    may_gather.set()
    run.wait()
    assert first_values() == [0, 1]
