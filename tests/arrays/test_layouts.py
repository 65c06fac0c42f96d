import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diel_ipy.layouts.distribution import Tabled
from diel_ipy.layouts.help import Registry, Relation
from diel_ipy.layouts.indices import common, listed
from diel_ipy.layouts.notation import Weighted, parse
from diel_ipy.layouts.plans import Planner, Side


def distribute(layout, shape, size, **options):
    return Registry().distribute(layout, shape, size, **options)


def owned(distribution):
    return [[list(index) for index in distribution.box(r)] for r in range(distribution.size)]


def part_of(whole, box):
    return whole[np.ix_(*map(listed, box))]


@st.composite
def distributions(draw, shape):
    size = draw(st.integers(1, 6))
    kind = draw(st.sampled_from(["axes", "axes", "axes", "weighted", "proxy", "shuffled"]))
    if kind == "shuffled":
        rng = np.random.default_rng(draw(st.integers(0, 99)))
        rows = np.array_split(rng.permutation(shape[0]), size)
        rest = [rng.permutation(n) for n in shape[1:]]
        return Tabled("shuffled", lambda shape, size, rank: (rows[rank], *rest), shape, size)
    if kind == "weighted":
        weights = draw(st.lists(st.integers(0, 5), min_size=size, max_size=size).filter(any))
        kind = Weighted(weights, axis=draw(st.integers(0, len(shape) - 1)))
    elif kind == "axes":
        words = st.sampled_from(["*", "block", "cyclic", "cyclic(2)", "cyclic(3)", "cyclic(7)"])
        kind = ",".join(draw(words) for _ in shape)
    return distribute(kind, shape, size)


@settings(max_examples=250)
@given(st.data())
def test_a_plan_moves_any_layout_to_any_other_as_numpy_indexes_them(data):
    axes = data.draw(st.integers(1, 3))
    shape = tuple(data.draw(st.integers(0, [400, 60, 9][axes - 1])) for _ in range(axes))
    source, target = data.draw(distributions(shape)), data.draw(distributions(shape))
    assert source.fault == target.fault == ""
    whole = np.arange(np.prod(shape)).reshape(shape)
    most = data.draw(st.sampled_from([17, 200, 10**6]))
    planner, messages = Planner(Side.of(source), Side.of(target), most), {}
    for rank in range(source.size):
        local = part_of(whole, source.box(rank))
        for share in planner.outgoing(rank):
            for number, piece in enumerate(share.pieces):
                assert piece.take.size <= most
                messages[rank, share.peer, number] = message = np.full(piece.take.shape, -2)
                piece.take.pack(local, message)
    assert sum(message.size for message in messages.values()) == whole.size
    for rank in range(target.size):
        expected = part_of(whole, target.box(rank))
        local = np.full_like(expected, -1)
        for share in planner.incoming(rank):
            for number, piece in enumerate(share.pieces):
                piece.put.unpack(messages.pop((share.peer, rank, number)), local)
        assert np.array_equal(local, expected)
    assert not messages


@given(*[st.builds(range, st.integers(-9, 30), st.integers(0, 90), st.integers(1, 12))] * 2)
def test_two_ranges_meet_in_a_range(a, b):
    in_a, in_b = common(a, b)
    assert type(in_a) is type(in_b) is range
    assert [a[i] for i in in_a] == [b[i] for i in in_b] == sorted(set(a) & set(b))


def test_layouts_deal_indices_as_hpf_names_them():
    assert owned(distribute("block", (5,), 3)) == [[[0, 1]], [[2, 3]], [[4]]]
    assert owned(distribute("CYCLIC", (5,), 2)) == [[[0, 2, 4]], [[1, 3]]]
    assert owned(distribute("cyclic(2)", (7,), 2)) == [[[0, 1, 4, 5]], [[2, 3, 6]]]
    assert owned(distribute("*, block", (1, 2), 3)) == [[[0], [0]], [[0], [1]], [[0], []]]
    assert owned(distribute("proxy", (2,), 2)) == [[[0, 1]], [[]]]
    assert owned(distribute(Weighted([3, 0, 2]), (5,), 3)) == [[[0, 1, 2]], [[]], [[3, 4]]]


def test_ranks_fill_the_squarest_grid_unless_one_is_given():
    assert distribute("block,block", (9, 9), 6).grid == (3, 2)
    assert distribute("block,cyclic,block", (9, 9, 9), 12).grid == (3, 2, 2)
    assert distribute("block,*,block onto 1x*", (9, 9, 9), 6).grid == (1, 1, 6)
    assert distribute("block,weighted(1,2,3)", (9, 9), 6).grid == (2, 3)
    assert distribute("block,block", (4, 4), 4).box(1) == (range(2), range(2, 4))


@pytest.mark.parametrize("source", ["block", "cyclic", "cyclic(4)", "weighted(3,1,2)"])
@pytest.mark.parametrize("target", ["block", "cyclic", "cyclic(6)", "proxy"])
def test_plans_of_regular_layouts_hold_no_index_lists(source, target):
    sides = (Side.of(distribute(*given)) for given in ((source, (9001,), 3), (target, (9001,), 2)))
    shares = Planner(*sides, 10**6).incoming(0)
    assert shares and len(pickle.dumps(shares)) < 2500
    assert all(p.take.lists is p.put.lists is None for share in shares for p in share.pieces)


def test_weights_and_grids_give_way_when_a_module_is_resized():
    assert distribute(Weighted([3, 1]), (9,), 3, elastic=True).name == "weighted(3,1,2)"
    assert distribute(Weighted([3, 1, 2]), (9,), 2, elastic=True).name == "weighted(3,1)"
    assert distribute(Weighted([0, 1]), (9,), 1, elastic=True).name == "block"
    assert distribute("block,block onto 2x2", (9, 9), 3, elastic=True).grid == (3, 1)


def test_rebalancing_gives_faster_ranks_more():
    layout = distribute("block", (90,), 3).rebalanced([1.0, 2.0, 2.0])
    assert [len(box[0]) for box in owned(distribute(str(layout), (90,), 3))] == [45, 23, 22]
    assert str(distribute(Weighted([1, 0]), (8,), 2).rebalanced([1.0, 0.0])) == "weighted(1,1)"


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        ("blok", "Did you mean 'block'"),
        ("", "is no layout"),
        ("cyclic(0)", "1 or more"),
        ("block(2)", "only cyclic"),
        ("block,block,block", "more axes than the shape"),
        ("block,block onto 2", "for each distributed axis"),
        ("block,block onto 3x*", "a multiple of 3 ranks, but the module has 4"),
        ("weighted(1,2)", "for 2 ranks, but the module has 4"),
        ("weighted(1,-2,1,1)", "none negative"),
    ],
)
def test_a_wrong_layout_is_explained(layout, complaint):
    with pytest.raises(ValueError, match=complaint):
        distribute(layout, (4, 4), 4)


def test_a_weighted_layout_survives_text_and_pickling():
    layout = pickle.loads(pickle.dumps(Weighted(np.array([0.1, 2e-9, 3]), axis=1)))
    assert parse(layout).axes[1].weights == layout.weights == (0.1, 2e-9, 3.0)


@settings(max_examples=150)
@given(st.lists(st.tuples(*[st.lists(st.integers(0, 2), max_size=3)] * 2), min_size=1, max_size=3))
def test_a_custom_layout_is_faulted_exactly_if_it_misses_or_repeats(boxes):
    counts = np.zeros((3, 3), int)
    for rows, columns in boxes:
        np.add.at(counts, np.ix_(np.array(rows, int), np.array(columns, int)), 1)
    fault = Tabled("mine", lambda shape, size, rank: boxes[rank], (3, 3), len(boxes)).fault
    assert bool(fault) == (counts != 1).any()
    assert not fault or (counts == 0 if fault.startswith("misses") else counts > 1).any()


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (Relation(slice(0, 2), slice(1, 3)), "different elements"),
        (Relation([0, 0, 1, 2], [0, 0, 1, 2]), "repeats an element"),
        (Relation(slice(0, 2), slice(0, 2)), "moves 2 of the 4"),
        (Relation([7], [7]), "outside an axis"),
    ],
)
def test_wrong_help_is_refused(answer, complaint):
    side = Side.of(distribute("block", (4,), 1))
    with pytest.raises(ValueError, match=complaint):
        Planner(side, side, 99, lambda source, target, hint: answer).incoming(0)
