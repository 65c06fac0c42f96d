"""Arrays, transfers and boundaries of modules that are resized while messages are in flight."""

from contextlib import suppress

import h5py
import numpy as np
import pytest
from arrays.numbering import backwards, filled, is_right, numbered
from support import one_module, until

import diel_ipy as dl
from diel_ipy.layouts.notation import Weighted


def steps_until_told(diel, carry=()):
    """Take steps, and report each size, until the notebook says that it has seen enough."""
    seen = None
    for step in diel.steps(carry=carry):
        yield step
        if diel.rank == 0 and seen != diel.size:
            diel.tuples.put(diel.module, seen := diel.size)
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            return


def resized(cluster, flow, *sizes):
    """Run `flow`, taking its modules through the given sizes in turn."""
    run = cluster.submit(flow)
    for module, size in sizes:
        with suppress(dl.DielError):  # it has failed, as `wait` will say
            run.resize(module, size)

        def reached(module=module, size=size):
            reports = [found for found in run.tuples if found[0] == module]
            return run.state != "running" or reports[-1:] == [(module, size)]

        until(reached)
    with suppress(dl.DielError):
        run.put("enough")
    return run.wait(60)


def test_carried_arrays_of_every_layout_keep_their_values_and_outer_edge(cluster):
    def main(diel):
        diel.register_layout("mine", backwards)
        layouts = ["cyclic(2),cyclic", "proxy", "mine", Weighted([3, 1])]
        arrays = [diel.array((7, 5), layout) for layout in layouts]
        plate, rim = diel.array((3, 5), "block,block", halo=2), numbered((7, 9))

        def around():
            rows, columns = (slice(i[0], i[-1] + 5) if len(i) else None for i in plate.indices)
            return rim[rows, columns] if plate.local.size else plate.padded

        if not diel.is_dynamic:
            arrays = [filled(diel, (7, 5), layout) for layout in layouts]
            plate.padded[...] = around()
        for step in steps_until_told(diel, [plate, *arrays]):
            assert all(map(is_right, arrays)) and np.array_equal(plate.padded, around())
            plate.exchange()
            arrays[-1].rebalance(1.0 + (diel.rank + step) % 3)
        return diel.size

    run = resized(cluster, one_module(main, (1, 4)), ("m", 2), ("m", 4), ("m", 1), ("m", 3))
    assert run.results["m"] == [3, 3, 3]


@pytest.mark.parametrize("writes_first", [True, False])
def test_an_array_that_is_not_carried_can_be_filled_but_not_read(cluster, writes_first):
    def main(diel):
        scratch, other = diel.array(12), diel.array(12)
        for _ in steps_until_told(diel):
            if writes_first:
                scratch.local[...] = scratch.indices[0]
                np.add(scratch.local, 1, out=other.local)
            total = diel.allreduce((scratch.local + other.local).sum())
        return total

    flow, sizes = one_module(main, (1, 3)), (("m", 1), ("m", 2))
    if writes_first:
        assert resized(cluster, flow, *sizes).results["m"] == [144, 144]
    else:
        with pytest.raises(dl.ModuleError, match=r"lost its values.*carry=\[a\]"):
            resized(cluster, flow, *sizes)


SIZES = (("a", 1), ("b", 1), ("b", 3), ("b", 1), ("a", 3), ("a", 2), ("b", 2), ("a", 1))
AHEAD = 3


def test_transfers_in_flight_arrive_in_order_when_either_side_is_resized(cluster):
    def a(diel):
        if not diel.is_dynamic:
            for turn in range(AHEAD):
                diel.send_array(filled(diel, (9, 7), turn=turn), "b")
        for step in diel.steps():
            if diel.rank == 0:
                diel.tuples.take_all("a", int)
                diel.tuples.put("a", diel.size)
            diel.send_array(filled(diel, (9, 7), turn=step + AHEAD), "b")
            go = diel.array(1, "proxy")
            diel.recv_array(go, "b").wait()
            if diel.allreduce(go.local.sum()):
                return

    def b(diel):
        for step in steps_until_told(diel):
            array = diel.array((9, 7), "cyclic,block")
            diel.recv_array(array, "a").wait()
            assert is_right(array, step)
            diel.send_array(diel.array(1), "a")
        diel.send_array(filled(diel, 1, turn=1), "a")
        return step

    flow = dl.Workflow()
    flow.module("a", a, size=(1, 3))
    flow.module("b", b, size=(1, 3))
    assert len(resized(cluster, flow, *SIZES).results["b"]) == 2


def values_at(points, turn):
    return np.sqrt(np.array(points) + 1000.0 * turn + 1)  # never 0, which ends the test


def leader(diel):
    """Sends its values ahead, and gets back what `follower` had, until that sends zeros."""
    wall = diel.boundary("wall")
    for turn in () if diel.is_dynamic else range(AHEAD):
        wall.insert(values_at(wall.points, turn))
        wall.send()
    for step in diel.steps():
        if diel.rank == 0:
            diel.tuples.take_all("a", int)
            diel.tuples.put("a", diel.size)
        assert not step or np.array_equal(wall.copy(), -values_at(wall.points, step - 1))
        wall.insert(values_at(wall.points, step + AHEAD))
        wall.move()
        if diel.allreduce(bool(wall.points) and not wall.copy().any(), "max"):
            return step


def follower(diel):
    wall = diel.boundary("wall")
    for step in steps_until_told(diel):
        assert not step or np.array_equal(wall.copy(), -values_at(wall.points, step - 1))
        wall.irecv("a").wait() if step % 2 else wall.recv()
        assert np.array_equal(wall.copy(), values_at(wall.points, step))
        wall.insert(-wall.copy())
        wall.ssend() if step % 3 else diel.send()
    wall.insert(np.zeros(len(wall.points)))
    wall.send()
    return step + 1


@pytest.mark.parametrize(
    ("sizes", "length", "changes"),
    [
        (((1, 3), (1, 3)), 11, SIZES),
        (((1, 3), (1, 3)), 2, SIZES[:5]),
        ((2, (1, 2)), 11, [("b", 1), ("b", 2), ("b", 1)]),
        (((1, 2), 2), 11, [("a", 1), ("a", 2), ("a", 1)]),
    ],
)
def test_a_boundary_keeps_its_values_and_messages_across_resizes(cluster, sizes, length, changes):
    flow = dl.Workflow()
    flow.module("a", leader, size=sizes[0])
    flow.module("b", follower, size=sizes[1])
    flow.boundary("wall", length=length, between=("a", "b"))
    run = resized(cluster, flow, *changes)
    assert len({*run.results["a"], *run.results["b"]}) == 1


def test_values_and_messages_pass_to_a_later_launch_of_another_size(cluster, tmp_path):
    def a(diel):
        wall = diel.boundary("wall")
        if diel.iteration == 0:
            wall.insert(np.array(wall.points) + 1.0)
        if diel.iteration == 1:
            for _ in steps_until_told(diel):
                pass
        wall.send("b[1]" if diel.iteration == 2 else None)

    def b(diel):
        wall = diel.boundary("wall")
        wall.insert(np.zeros(len(wall.points)))
        if diel.iteration < 2 or diel.rank == 1:
            wall.recv()
        return list(wall.copy())

    flow, path = dl.Workflow(), tmp_path / "wall.h5"
    flow.module("a", a, size=(1, 4))
    flow.module("b", b, size=2)
    flow.group("both", ["a", "b"], iterations=3)
    flow.boundary("wall", length=8, points={"a": (0, 6), "b": (2, 8)}, record=path)
    run = resized(cluster, flow, ("a", 3), ("a", 1))
    assert run.results["b"] == [[3, 4, 5], [6, 0, 0]] * 2 + [[0, 0, 0], [6, 0, 0]]
    assert not run.notes
    with h5py.File(path) as file:
        assert file["wall/a[0] to b[1]/values"][-1].tolist() == [6]
        for link in file["wall"].values():
            assert (link["values"][:] == np.arange(*link.attrs["points"]) + 1).all()


def test_one_rank_of_a_module_that_resizes_cannot_be_named(cluster):
    flow = dl.Workflow()
    flow.module("a", lambda diel: diel.send("b[0]"))
    flow.module("b", lambda diel: None, size=(1, 2))
    flow.boundary("wall", length=4, between=("a", "b"))
    with pytest.raises(dl.ModuleError, match="Name the whole module"):
        cluster.run(flow)


def coupled(a, b):
    flow = dl.Workflow()
    flow.module("a", a, size=(1, 2))
    flow.module("b", b)
    flow.boundary("wall", length=4, between=("a", "b"))
    return flow


@pytest.mark.parametrize("call", ["recv_array", "irecv"])
def test_a_resize_waits_for_a_receive_that_is_live(cluster, call):
    def a(diel):
        array, wall, request = diel.array(4), diel.boundary("wall"), None
        if not diel.is_dynamic:
            request = wall.irecv() if call == "irecv" else diel.recv_array(array, "b")
        for _ in steps_until_told(diel, [array]):
            if request and diel.allreduce(request.test(), "min"):
                request = None
        return list(wall.copy() if call == "irecv" else array.local)

    def b(diel):
        diel.tuples.take("send")
        diel.boundary("wall").insert(numbered(4))
        diel.send() if call == "irecv" else diel.send_array(filled(diel, 4), "a")

    run = cluster.submit(coupled(a, b))
    until(lambda: ("a", 2) in run.tuples)
    run.resize("a", 1, wait=False)
    until(lambda: any("resize waits" in decision.reason for decision in run.decisions))
    assert ("a", 1) not in run.tuples
    run.put("send")
    until(lambda: ("a", 1) in run.tuples)
    run.put("enough")
    assert run.wait().results["a"] == [[0, 1, 2, 3]]


def test_ranks_that_have_sent_unequally_cannot_be_resized(cluster):
    def a(diel):
        if diel.rank == 1:
            diel.send()
        for _ in steps_until_told(diel):
            pass

    with pytest.raises(dl.ModuleError, match=r"a\[1\] has sent to b\[0\] 1 times"):
        resized(cluster, coupled(a, lambda diel: None), ("a", 2), ("a", 1))


@pytest.mark.parametrize(
    ("call", "advice"), [("ssend", "An ssend waits until"), ("recv", "sends nothing more")]
)
def test_a_deadlock_over_such_a_boundary_is_found(cluster, call, advice):
    def both(diel):
        getattr(diel.boundary("wall"), call)()

    said = rf"(?s)b\[0\] waits in {call} on 'wall' (to|from) a.*{advice}"
    with pytest.raises(dl.DeadlockError, match=said):
        cluster.run(coupled(both, both))
