import os

import numpy as np
import pytest
from arrays.numbering import backwards, filled, is_right, numbered
from hypothesis import given, settings
from hypothesis import strategies as st
from support import one_module, until

import diel_ipy as dl
from diel_ipy.layouts.help import Assembly, Relation
from diel_ipy.layouts.notation import Weighted

WORDS = st.sampled_from(["*", "block", "block", "cyclic", "cyclic(3)"])
DTYPES = ["f8", "i1", ">i4", "c16", "?", "M8[s]", "U3", [("x", "f4"), ("n", "i2")]]


@settings(max_examples=30)
@given(st.data())
def test_an_array_keeps_its_values_through_any_layouts(cluster, data):
    size, shape = (
        data.draw(st.integers(1, 4)),
        data.draw(st.lists(st.integers(0, 14), min_size=1, max_size=3)),
    )
    layout = st.tuples(*[WORDS] * len(shape)).map(",".join) | st.just("proxy")
    layout |= st.lists(st.integers(0, 3), min_size=size, max_size=size).filter(any).map(Weighted)
    layouts, dtype = (
        data.draw(st.lists(layout, min_size=3, max_size=3)),
        data.draw(st.sampled_from(DTYPES)),
    )

    def main(diel):
        a, right = filled(diel, shape, layouts[0], dtype), []
        for layout in layouts[::-1] * 2:
            a = a.redistribute(layout)
            right.append(is_right(a))
        return all(right), a.gather()

    right, wholes = zip(*cluster.run(one_module(main, size)).results["m"], strict=True)
    assert all(right) and all(whole is None for whole in wholes[1:])
    assert wholes[0].dtype == dtype and np.array_equal(wholes[0], numbered(shape, dtype))


def test_large_arrays_move_in_pieces_and_reuse_only_memory_that_was_let_go(cluster):
    def main(diel):
        a = filled(diel, (900, 1000))
        row = a.redistribute("*,block").local[5]
        before, places = row.copy(), set()
        for turn in range(4):
            a.local += 1
            b = a.redistribute("*,block")
            places.add(b.local.ctypes.data)
            assert np.array_equal(b.local, numbered(a.shape)[np.ix_(*b.indices)] + turn + 1)
        a.local -= 4
        assert a.redistribute(out=b) is b and is_right(b)
        return np.array_equal(row, before), len(places)

    run = cluster.run(one_module(main, 2))
    assert run.results["m"] == [(True, 2)] * 2
    assert all(0 <= traffic[3] - 6 * 450 * 500 * 8 < 2000 for traffic in run.traffic)


@settings(max_examples=25)
@given(st.data())
def test_an_exchange_fills_the_halo_and_leaves_the_outer_edge(cluster, data):
    size, depth = data.draw(st.sampled_from([1, 3, 4, 4])), data.draw(st.integers(1, 3))
    shape = data.draw(st.tuples(st.integers(1, 9), st.integers(1, 9)))
    uneven = Weighted([1, 0, 4, 1][:size])
    layout = data.draw(st.sampled_from(["block,block", "block", "*,block", uneven]))

    def main(diel):
        a = diel.array(shape, layout, halo=depth)
        a.padded[...] = -1
        for turn in range(2):
            a.local[...] = numbered(shape)[np.ix_(*a.indices)] + turn
            a.exchange()
        return a.padded, a.indices, a.halo

    for padded, indices, halo in cluster.run(one_module(main, size)).results["m"]:
        assert halo == (depth * (layout != "*,block"), depth * (",block" in layout))
        if all(map(len, indices)):
            whole = np.pad(numbered(shape) + 1, [(n, n) for n in halo], constant_values=-1)
            where = (slice(i[0], i[-1] + 1 + 2 * n) for i, n in zip(indices, halo, strict=True))
            assert np.array_equal(padded, whole[tuple(where)])


def test_rebalancing_follows_the_times_and_keeps_values_and_edge(ranks):
    def main(diel):
        a, b = filled(diel, (60, 2), halo=1), filled(diel, 60)
        a.padded[[0, -1]] = 7
        a.rebalance([1.0, 1.01, 1.0][diel.rank])
        unmoved = a.layout
        a.rebalance([1.0, 4.0, 4.0][diel.rank], also=[b])
        edge = a.padded[0 if diel.rank == 0 else -1, 0]
        return unmoved, len(a.local), len(b.local), is_right(a) and is_right(b), edge

    assert ranks(main, 3)[::2] == [("block", 40, 40, True, 7), ("block", 10, 10, True, 7)]


def test_a_halo_is_kept_on_the_axes_that_can_have_it(ranks):
    def main(diel):
        a = filled(diel, (12, 4), "block,cyclic", halo=(2, 0))
        a.rebalance(1.0 + diel.rank)
        b = filled(diel, (12, 4), halo=1)
        moved = [b.redistribute(layout).halo for layout in ("*,block", "cyclic,block", "proxy")]
        return a.halo, is_right(a), a.layout.startswith("weighted"), moved

    assert ranks(main, 4) == [((2, 0), True, True, [(0, 1), (0, 1), (0, 0)])] * 4


def test_rebalancing_measures_work_and_not_waiting(ranks):
    def main(diel):
        import time

        diel.barrier()
        a = diel.array(1000)
        time.sleep(0.5 * diel.rank)
        diel.barrier()
        return len(a.rebalance().local)

    fast, slow = ranks(main, 2)
    assert fast > slow and fast + slow == 1000


def test_users_register_layouts_and_help_which_is_asked_once(ranks):
    def main(diel):
        hints, packed = [], []

        def relation(source, target, hint):
            hints.append(hint)
            _, take, put = np.intersect1d(source.indices[0], target.indices[0], return_indices=True)
            return Relation(take[::-1], put[::-1])

        def assembly(source, target, hint):
            def pack(local, message):
                packed.append(target.rank)
                message[...] = local[np.isin(source.indices[0], target.indices[0])]

            return Assembly(pack)

        diel.register_layout("backwards", backwards)
        diel.register_help("block,*", "backwards", relation)
        diel.register_help("block", "cyclic", assembly)
        a = filled(diel, (11, 3))
        right = [is_right(a.redistribute("backwards", hint="h")) for _ in range(3)]
        return all(right), hints, is_right(a.redistribute("cyclic")), sorted(packed)

    assert ranks(main, 2) == [(True, ["h"] * 4, True, [0, 1])] * 2


def test_ranks_that_differ_get_an_error_and_no_wrong_result(ranks):
    with pytest.raises(dl.ModuleError, match=r"rank 0 has float64 \(4,\).*\n.*rank 1 has .*\(5,\)"):
        ranks(lambda diel: diel.array(4 + diel.rank).gather(), 2)

    def later(diel):
        a = filled(diel, (4, 4))
        for layout in ("cyclic", "*,block", ["cyclic", "*,block"][diel.rank]):
            a.redistribute(layout)

    with pytest.raises(dl.DeadlockError, match=r"m\[1\] waits in redistribute of .* to '\*,block'"):
        ranks(later, 2)


def test_a_cancelled_exchange_leaves_nothing_for_the_next_run(cluster, ranks):
    def main(diel):
        a = filled(diel, (400, 20_000), halo=2)
        a.exchange()
        diel.tuples.put("going", os.getpid())
        while True:
            a.exchange()

    run = cluster.submit(one_module(main, 3))
    until(lambda: len(run.tuples) == 3)
    pids = {pid for _, pid in run.tuples}
    run.cancel()
    until(lambda: run.state == "cancelled")
    assert all(ranks(lambda diel: is_right(filled(diel, (9, 9)).redistribute("*,cyclic")), 4))
    assert pids < set(ranks(lambda diel: os.getpid(), 4)), "the engines had to be replaced"


@pytest.mark.parametrize("layout", ["block", "block,block", "*,block", "cyclic(2),cyclic", "proxy"])
def test_show_and_write_take_an_array_of_any_layout(cluster, layout):
    def main(diel):
        for shape in ((3, 7), (600, 530)):
            a = filled(diel, shape, layout)
            diel.show(f"rows{shape[0]}", a)
        diel.write("whole", a)

    flow = one_module(main, 4, outputs=["whole"])
    flow.module("reader", lambda diel: diel.read("whole"), inputs=["whole"])
    run = cluster.run(flow)
    assert np.array_equal(run.field("rows3"), numbered((3, 7)))
    assert np.array_equal(run.field("rows600"), numbered((600, 530)))
    assert np.array_equal(run.results["reader"][0], numbered((600, 530)))


def test_swapping_trades_contents_without_a_copy(ranks):
    def main(diel):
        a, b = filled(diel, (4, 2), halo=1), diel.array((4, 2), halo=1)
        memory = a.padded
        a.swap(b)
        return b.padded is memory and is_right(b) and not a.local.any()

    assert all(ranks(main, 2))
    with pytest.raises(dl.ModuleError, match="cannot swap"):
        ranks(lambda diel: diel.array(4).swap(diel.array(4, halo=1)))


def test_bad_input_is_explained(ranks):
    def main(diel):
        diel.register_layout("gappy", lambda shape, size, rank: range(1, shape[0]))
        a, complaints = diel.array((4, 4)), []
        for attempt in (
            lambda: diel.array(4, dtype=object),
            lambda: diel.array(-1),
            lambda: diel.array(4.5),
            lambda: diel.array(4, "cyclic", halo=1),
            lambda: diel.array(4, [1, 2]),
            lambda: a.redistribute("gappy"),
            lambda: a.redistribute(["block"]),
            lambda: a.redistribute(out=diel.array(3)),
            lambda: a.redistribute("cyclic", hint=[1]),
            lambda: a.redistribute("cyclic").rebalance(),
            lambda: diel.register_layout("block", print),
            lambda: np.asarray(a),
        ):
            try:
                attempt()
            except (TypeError, ValueError) as error:
                complaints.append(str(error))
        return complaints

    expected = (
        *("fixed size", "no negative length", "a shape is", "block and weighted axes"),
        *(
            "a layout is text",
            "'block' to layout 'gappy' in module 'm': 'gappy' misses element [0, 0]",
        ),
        *("a layout is text", "out should be", "a hint is", "has none", "built-in", "a.gather()"),
    )
    for words, complaint in zip(expected, ranks(main)[0], strict=True):
        assert words in complaint
