import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_module

import diel_ipy as dl


def coupled(a, b, sizes=(1, 1), length=4, **boundary):
    flow = dl.Workflow()
    flow.module("a", a, size=sizes[0])
    flow.module("b", b, size=sizes[1])
    if "points" not in boundary:
        boundary["between"] = ("a", "b")
    flow.boundary("wall", length=length, **boundary)
    return flow


def chained(code, size, **boundary):
    flow = one_module(code, size)
    flow.boundary("edges", chain="m", **boundary)
    return flow


def swap(diel):
    wall = diel.boundary("wall")
    wall.insert(np.array(wall.points) + (1000 if diel.module == "a" else 2000))
    wall.move()
    return wall.copy()


@settings(max_examples=12)
@given(st.sampled_from([(1, 1), (1, 3), (3, 1), (2, 2)]), st.sampled_from([1, 2, 7, 1500, 300_000]))
def test_two_modules_of_any_sizes_swap_a_boundary(cluster, sizes, length):
    results = cluster.run(coupled(swap, swap, sizes, length)).results
    assert np.array_equal(np.concatenate(results["a"]), np.arange(length) + 2000)
    assert np.array_equal(np.concatenate(results["b"]), np.arange(length) + 1000)


def test_values_follow_the_declared_movement_and_fill_only_the_overlap(cluster):
    points = {"a[0]": (0, 6), "a[1]": (0, 10), "b": (4, 10)}
    flow = coupled(swap, swap, (2, 2), 10, points=points, movement=[("a[0]", "b")])
    run = cluster.run(flow)
    assert [list(values) for values in run.results["b"]] == [[1004, 1005, 2006], [2007, 2008, 2009]]
    assert list(run.results["a"][0]) == list(range(1000, 1006))
    assert [tuple(traffic) for traffic in run.traffic] == [("a[0]", "b[0]", 1, 16)]


@pytest.mark.parametrize("length", [4, 200_000])
def test_send_returns_at_once_with_the_values_as_they_were_and_in_order(cluster, length):
    def sender(diel):
        wall = diel.boundary("wall")
        for number in range(10):
            wall.insert(np.full(length, number))
            wall.send()
        diel.tuples.put("sent")

    def receiver(diel):
        diel.tuples.take("sent")
        wall, seen = diel.boundary("wall"), []
        for _ in range(10):
            wall.recv("a")
            seen.append(set(wall.copy()))
        return seen

    assert cluster.run(coupled(sender, receiver, length=length)).results["b"] == [
        [{number} for number in range(10)]
    ]


def test_a_large_send_arrives_while_the_sender_computes(cluster):
    def sender(diel):
        diel.boundary("wall").send()
        while not diel.tuples.read_all("arrived"):
            time.sleep(0.5)

    def receiver(diel):
        diel.boundary("wall").recv()
        diel.tuples.put("arrived")

    assert cluster.run(coupled(sender, receiver, length=5_000_000), timeout=20).state == "done"


def test_ssend_waits_for_the_receiver_and_irecv_changes_nothing_until_it_is_tested(cluster):
    def sender(diel):
        wall = diel.boundary("wall")
        wall.insert([1, 2, 3, 4])
        diel.tuples.take("posted")
        wall.ssend("b[0]")
        diel.tuples.put("sent")

    def receiver(diel):
        wall = diel.boundary("wall")
        request = wall.irecv()
        early = request.test()
        diel.tuples.put("posted")
        diel.tuples.take("sent")
        before = list(wall.copy())
        request.wait()
        return early, before, request.test(), list(wall.copy())

    assert cluster.run(coupled(sender, receiver)).results["b"] == [
        (False, [0] * 4, True, [1, 2, 3, 4])
    ]


def produce(diel):
    wall = diel.boundary("wall")
    wall.insert(np.full(len(wall.points), 10 * diel.member + diel.iteration))
    wall.send()


def consume(diel):
    wall = diel.boundary("wall")
    wall.recv()
    return set(wall.copy())


@pytest.mark.parametrize("length", [4, 200_000])
@pytest.mark.parametrize("order", ["side by side", "one group", "after"])
def test_member_k_hears_member_k_in_order_whenever_it_runs(cluster, order, length):
    flow = coupled(produce, consume, (2, 1), length)
    if order == "one group":
        flow.group("g", ["a", "b"], members=3, iterations=2)
    else:
        flow.group("g", ["a"], members=3, iterations=2)
        flow.group("h", ["b"], members=3, iterations=2, after=["g"] * (order == "after"))
    run = cluster.run(flow)
    assert run.results["b"] == [{0}, {1}, {10}, {11}, {20}, {21}]
    assert run.notes == []


def test_a_groups_workers_are_free_while_its_peer_runs_on(cluster):
    def slow(diel):
        diel.tuples.take("follower ran")
        return consume(diel)

    flow = coupled(produce, slow, (3, 1), 300_000)
    flow.module("follower", lambda diel: diel.tuples.put("follower ran"), size=3)
    flow.group("follower", ["follower"], after=["a"])
    assert cluster.run(flow).results["b"] == [{0}]


def test_diel_move_covers_every_boundary(cluster):
    def both(diel):
        for name in ("wall", "roof"):
            diel.boundary(name).insert([diel.module == "a"] * 4)
        diel.move()
        return [diel.boundary(name).copy().tolist() for name in ("wall", "roof")]

    flow = coupled(both, both)
    flow.boundary("roof", length=4, dtype="int32", between=("b", "a"))
    assert cluster.run(flow).results == {"a": [[[0] * 4] * 2], "b": [[[1] * 4] * 2]}


def test_a_rank_with_no_peer_returns_at_once(cluster):
    flow = coupled(swap, swap, (2, 1), points={"a": (0, 4), "b": (0, 1)})
    assert list(cluster.run(flow).results["a"][1]) == [1002, 1003]


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("size", "depth", "dtype", "width"),
    [
        (1, 1, float, 3),
        (2, 1, float, 3),
        (4, 2, float, 40_000),
        (3, 1, "uint8", 3),
        (2, 2, "float32", 3),
    ],
)
def test_exchange_fills_the_ghost_rows(cluster, periodic, size, depth, dtype, width):
    def code(diel):
        grid = np.full((2 + 2 * depth, width), 99, dtype, order="F" if size == 3 else "C")
        grid[depth:-depth] = np.array(diel.share(2 * size))[:, None]
        diel.boundary("edges").exchange(grid, depth)
        return [set(row) for row in grid.tolist()]

    def row(index):
        return {index % (2 * size) if periodic or 0 <= index < 2 * size else 99}

    expected = [[row(i) for i in range(2 * r - depth, 2 * r + 2 + depth)] for r in range(size)]
    assert cluster.run(chained(code, size, periodic=periodic)).results["m"] == expected


def test_the_long_form_of_an_exchange(cluster):
    def code(diel):
        edges, grid = diel.boundary("edges"), np.full((4, 2), -1.0)
        grid[1], grid[2] = 2 * diel.rank, 2 * diel.rank + 1
        edges.up.insert(grid[1])
        edges.down.insert(grid[-2])
        edges.move()
        edges.up.copy(out=grid[0])
        edges.down.copy(out=grid[-1])
        return list(grid[:, 0])

    assert cluster.run(chained(code, 3)).results["m"] == [
        [-1, 0, 1, 2],
        [1, 2, 3, 4],
        [3, 4, 5, -1],
    ]


@pytest.mark.parametrize(
    ("call", "dtype", "message"),
    [
        ("wall.insert([1, 2, 3])", "float64", "has 4 points .* given 3 values"),
        ("wall.insert(1.0)", "float64", "given 1 values"),
        ("wall.insert([1.5] * 4)", "int64", "would change the value 1.5"),
        ("wall.insert([300] * 4)", "uint8", "would change the value 300"),
        ("wall.insert([-1] * 4)", "uint64", "would change the value -1"),
        ("wall.insert([1j] * 4)", "float64", "would change the value 1j"),
        ("wall.insert([2**53 + 1] * 4)", "float64", "would change"),
        ("wall.insert([1e300] * 4)", "float32", "would change"),
        ("wall.insert([float('nan')] * 4)", "int32", "would change the value nan"),
        ("wall.insert(list('abcd'))", "float64", "cannot take"),
        ("wall.insert([.5] * 4); wall.copy(np.zeros(4, int))", "float64", "would change"),
        ("wall.exchange(np.zeros(4))", "float64", "Declare it with --chain"),
        ("wall.send('bb')", "float64", "Did you mean 'b'"),
        ("wall.send('b[3]')", "float64", r"shares no points .* with b\[3\]"),
        ("diel.boundary('wal')", "float64", "Did you mean 'wall'"),
    ],
)
def test_a_wrong_call_is_an_error_and_never_a_silent_cast(cluster, call, dtype, message):
    def code(diel):
        exec(call, {"wall": diel.boundary("wall"), "diel": diel, "np": np})

    with pytest.raises(dl.ModuleError, match=message):
        cluster.run(coupled(code, lambda diel: None, dtype=dtype))


def test_an_ssend_to_a_later_module_is_an_error(cluster):
    flow = coupled(lambda diel: diel.boundary("wall").ssend(), consume)
    flow.group("g", ["a", "b"])
    with pytest.raises(dl.ModuleError, match="does not run at the same time"):
        cluster.run(flow)


def test_two_senders_may_not_write_the_same_points(cluster):
    points = {"a[0]": (0, 3), "a[1]": (2, 4), "b": (0, 4)}
    with pytest.raises(dl.ModuleError, match=r"a\[0\] and a\[1\] would both write"):
        cluster.run(coupled(produce, consume, (2, 1), points=points))


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("np.ones((3, 2 + diel.rank))", "ghost rows of"),
        ("np.ones((2, 2))", "needs 3 rows"),
        ("np.full((3, 2), 1j)", "would change"),
    ],
)
def test_a_grid_that_does_not_fit_the_chain_is_an_error(cluster, grid, message):
    with pytest.raises(dl.ModuleError, match=message):
        cluster.run(chained(f"import numpy as np; diel.boundary('edges').exchange({grid})", 2))
