import numpy as np
import pytest
from arrays.numbering import backwards, filled, is_right
from hypothesis import given, settings
from hypothesis import strategies as st
from support import until

import diel_ipy as dl
from diel_ipy.layouts.help import Assembly


def pair(a, b, sizes=(1, 1), order=None, **group):
    flow = dl.Workflow()
    flow.module("a", a, size=sizes[0])
    flow.module("b", b, size=sizes[1])
    if order == "group":
        flow.group("both", ["a", "b"], **group)
    else:
        flow.group("first", ["a"], **group)
        flow.group("second", ["b"], after=["first"] if order else [], **group)
    return flow


def nothing(diel):
    pass


@settings(max_examples=25)
@given(st.data())
def test_arrays_of_any_layouts_arrive_in_order_as_they_were_sent(cluster, data):
    order = data.draw(st.sampled_from([None, None, "group", "after"]))
    sizes = data.draw(st.sampled_from([(1, 3), (3, 1), (2, 2)] + [(4, 3), (3, 4)] * bool(order)))
    shape = data.draw(st.lists(st.integers(0, 13), min_size=1, max_size=3))
    dtype = data.draw(st.sampled_from(["f8", "i1", "M8[s]", [("x", "f4"), ("n", "i2")]]))
    words = st.sampled_from(["*", "block", "cyclic", "cyclic(3)"])
    layout = st.tuples(*[words] * len(shape)).map(",".join) | st.sampled_from(["proxy", "mine"])
    sent, received = (data.draw(st.lists(layout, min_size=3, max_size=3)) for _ in "ab")

    def a(diel):
        diel.register_layout("mine", backwards)
        for turn, layout in enumerate(sent):
            array = filled(diel, shape, layout, dtype, turn=turn)
            request = diel.send_array(array, to="b")
            array.local[...] = np.zeros((), dtype)
            request.wait()

    def b(diel):
        diel.register_layout("mine", backwards)
        arrays = [diel.array(shape, layout, dtype) for layout in received]
        for request in [diel.recv_array(array, source="a") for array in arrays][::-1]:
            request.wait()
        return [is_right(array, turn) for turn, array in enumerate(arrays)]

    run = cluster.run(pair(a, b, sizes, order))
    assert run.results["b"] == [[True] * 3] * sizes[1]
    assert not run.notes


def test_large_parts_go_straight_from_rank_to_rank_and_are_counted(cluster):
    def a(diel):
        diel.send_array(filled(diel, (1200, 1000)), "b")

    def b(diel):
        array = diel.array((1200, 1000), "*,block", halo=1)
        request = diel.recv_array(array, "a")
        while not request.test():
            pass
        return is_right(array)

    run = cluster.run(pair(a, b, (2, 2)))
    assert all(run.results["b"])
    expected = [(f"a[{i}]", f"b[{j}]", 1, 600 * 500 * 8) for i in (0, 1) for j in (0, 1)]
    assert sorted(map(tuple, run.traffic)) == expected


def test_order_holds_across_iterations_and_member_k_talks_to_member_k(cluster):
    def a(diel):
        for turn in range(2) if diel.iteration != 1 else ():
            diel.send_array(filled(diel, 9, turn=100 * diel.member + diel.iteration + turn), "b")

    def b(diel):
        array, firsts = diel.array(9, "proxy"), []
        for _ in range(1 + (diel.iteration == 2)):
            diel.recv_array(array, "a").wait()
            firsts.append(array.local[0])
        return firsts

    run = cluster.run(pair(a, b, (2, 1), "group", iterations=3, members=3))
    assert sum(run.results["b"], []) == [100 * k + turn for k in range(3) for turn in range(4)]  # noqa: RUF017


def test_only_the_master_rank_need_call_for_a_proxy(cluster):
    def a(diel):
        if diel.rank == 0:
            diel.tuples.take("rank 1 has sent")
            diel.send_array(filled(diel, 8, "proxy", turn=1), "b")
        diel.send_array(filled(diel, 8, turn=2), "b")
        if diel.rank == 1:
            diel.tuples.put("rank 1 has sent")

    def b(diel):
        spread, whole = diel.array(8, "cyclic"), diel.array(8, "proxy")
        diel.recv_array(spread, "a").wait()
        if diel.rank == 0:
            diel.recv_array(whole, "a").wait()
        return is_right(spread, 1) and is_right(whole, 2)

    assert all(cluster.run(pair(a, b, (2, 2))).results["b"])


def test_a_sender_runs_ahead_to_its_limit_and_then_waits_visibly(cluster):
    def a(diel):
        for turn in range(6):
            diel.send_array(filled(diel, 125_000, turn=turn), "b", limit=3_000_000)
            diel.tuples.put("sent", turn)

    def b(diel):
        diel.tuples.read("go")
        array, right = diel.array(125_000), []
        for turn in range(6):
            diel.recv_array(array, "a").wait()
            right.append(is_right(array, turn))
        return all(right)

    run = cluster.submit(pair(a, b, (1, 2)))
    text = "send_array to 'b', with 3.05 MB not yet received (the limit is 3 MB)"
    until(lambda: any(at.wait and at.wait.text == text for at in run.mirror.snapshot.positions))
    assert run.tuples == [("sent", 0), ("sent", 1), ("sent", 2)]
    run.put("go")
    assert all(run.wait().results["b"])


def test_a_sender_at_its_limit_whose_receiver_comes_later_is_a_deadlock(cluster):
    def a(diel):
        while True:
            diel.send_array(diel.array(10), "b", limit=100_000)

    with pytest.raises(dl.DeadlockError, match=r"(?s)waits in send_array.*diel.send_array.*limit"):
        cluster.run(pair(a, nothing, (1, 1), "group"))


@pytest.mark.parametrize("case", ["finished", "later", "one rank", "each other"])
def test_a_receiver_that_nothing_will_be_sent_to_is_a_deadlock(cluster, case):
    def a(diel):
        diel.recv_array(diel.array(4), "b").wait()

    def b(diel):
        if case == "one rank" and diel.rank == 0:
            diel.send_array(diel.array(4), "a")
        if case == "each other":
            diel.recv_array(diel.array(4), "a").wait()

    with pytest.raises(dl.DeadlockError, match=r"a\[0\] waits in recv_array from 'b'.*diel.recv_"):
        cluster.run(pair(a, b, (1, 2), "after" if case == "later" else None))


def turns(first, size, members=1, after=False):
    """Two modules that do not fit at once, of which `first` is declared first and so starts."""
    flow = dl.Workflow()
    flow.module("a", lambda diel: diel.send_array(filled(diel, 9), "b") and None, size=size)
    flow.module("b", lambda diel: diel.recv_array(diel.array(9), "a").wait(), size=size)
    for name in sorted("ab", key=lambda name: name != first):
        flow.group(
            f"g{name}", [name], members=members, after=[f"g{first}"] * (after and name != first)
        )
    return flow


@pytest.mark.parametrize(("size", "members", "needed"), [(3, 1, 6), (1, 6, 7)])
def test_on_too_few_workers_the_sender_must_go_first_and_is_told_so(cluster, size, members, needed):
    assert not cluster.run(turns("a", size, members)).notes
    said = rf"(?s)roup 'ga' cannot get workers.*--workers {needed}\..*'gb' come after 'ga'"
    with pytest.raises(dl.DeadlockError, match=said):
        cluster.run(turns("b", size, members))


def test_a_receiver_that_is_ordered_before_its_sender_is_told_to_turn_round(cluster):
    with pytest.raises(dl.DeadlockError, match=r"when 'b' ends.*'gb' come after 'ga'"):
        cluster.run(flow := turns("b", 1, after=True))
    flow.remove("ga", "gb")
    flow.group("both", ["b", "a"])
    with pytest.raises(dl.DeadlockError, match="Put it first in group 'both'"):
        cluster.run(flow)


def test_a_slow_sender_is_no_deadlock_and_what_is_not_received_is_noted(cluster):
    def a(diel):
        import time

        time.sleep(1.2)
        for _ in range(3):
            diel.send_array(diel.array(4), "b")

    run = cluster.run(pair(a, lambda diel: diel.recv_array(diel.array(4), "a").wait(), (2, 2)))
    assert any("2 messages" in note and "send_array" in note for note in run.notes), run.notes

    def kept(diel):
        from diel_ipy.engine.arrays.depot import depot_of

        return len(depot_of(diel._seat.worker)._items)

    assert cluster.run(pair(kept, kept, (2, 2))).results["a"] == [0, 0]


@pytest.mark.parametrize(
    ("sent", "received", "complaint"),
    [
        ((4,), (5,), r"'a' sends .* shape \(4,\).* 'b' receives .* shape \(5,\)"),
        ((4, "block", "i4"), (4, "block", "f4"), "'a' sends .* int32.* 'b' receives .* float32"),
        ((4, "twice"), (4,), r"from 'a' to 'b': layout 'twice' repeats element \[0\]"),
        ((4,), (4, "twice"), r"from 'a' to 'b': layout 'twice' repeats element \[0\]"),
        ("by rank", (4,), r"all ranks of 'a' must send alike"),
        ((4,), "by rank", r"all ranks of 'b' must receive alike"),
    ],
)
def test_sides_that_do_not_fit_are_both_named(cluster, sent, received, complaint):
    def make(diel, given):
        diel.register_layout("twice", lambda shape, size, rank: slice(None))
        return diel.array(*((4, ["block", "cyclic"][diel.rank]) if given == "by rank" else given))

    def a(diel):
        diel.send_array(make(diel, sent), "b")

    def b(diel):
        diel.recv_array(make(diel, received), "a").wait()

    with pytest.raises(dl.ModuleError, match=complaint):
        cluster.run(pair(a, b, (2, 2)))


def test_the_receivers_help_gets_the_senders_hint_once_for_each_plan(cluster):
    def a(diel):
        for turn in range(3):
            diel.send_array(filled(diel, 700_000, turn=turn), "b", hint=("tiles", 4))

    def b(diel):
        hints, array = [], diel.array(700_000, "cyclic")

        def help(source, target, hint):
            hints.append(hint)

            def unpack(message, local):
                local[source.rank * len(message) :][: len(message)] = message

            return Assembly(unpack=unpack)

        diel.register_help("block", "cyclic", help)
        for request in [diel.recv_array(array, "a") for _ in range(3)]:
            request.wait()
        return is_right(array, 2), hints

    assert cluster.run(pair(a, b, (2, 1))).results["b"] == [(True, [("tiles", 4)] * 2)]


def test_a_wrong_peer_or_array_is_explained(cluster):
    def busy(diel):
        diel.recv_array(array := diel.array(4), "b")
        array.gather()

    for a, complaint in (
        (lambda diel: diel.send_array(diel.array(4), "B"), "Did you mean 'b'"),
        (lambda diel: diel.send_array(np.zeros(4), "b"), "from diel.array, not a ndarray"),
        (busy, "still filling this array"),
    ):
        with pytest.raises(dl.ModuleError, match=complaint):
            cluster.run(pair(a, nothing))


def test_transfers_that_are_cut_off_leave_nothing_for_the_next_run(cluster):
    def a(diel):
        array = filled(diel, 2_000_000, turn=diel.settings.get("turn", 0))
        for _ in diel.steps(diel.settings.get("n")):
            diel.send_array(array, "b", limit=30_000_000)

    def b(diel):
        array = diel.array(2_000_000, "cyclic")
        for step in diel.steps(diel.settings.get("n")):
            diel.recv_array(array, "a").wait()
            if step == 1:
                diel.tuples.put("going")
        return is_right(array, 5)

    run = cluster.submit(pair(a, b, (2, 2)))
    until(lambda: run.tuples)
    run.cancel()
    until(lambda: run.state == "cancelled")
    flow = dl.Workflow()
    for name, code in (("a", a), ("b", b)):
        flow.module(
            name,
            lambda diel, code=code, **settings: code(diel),
            size=2,
            settings={"n": 1, "turn": 5},
        )
    assert all(cluster.run(flow).results["b"])


def test_a_transfer_holds_one_copy_on_the_senders_side_and_none_on_the_receivers(cluster):
    def peak(diel, array, move):
        import tracemalloc

        tracemalloc.start()
        move()
        diel.barrier("all")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most / array.local.nbytes

    def a(diel):
        array = diel.array((3000, 3000))
        return peak(diel, array, lambda: diel.send_array(array, "b"))

    def b(diel):
        array = diel.array((3000, 3000), "cyclic(5),cyclic(3)")
        return peak(diel, array, lambda: diel.recv_array(array, "a").wait())

    results = cluster.run(pair(a, b, (1, 2))).results
    assert 1 <= results["a"][0] < 1.4 and max(results["b"]) < 0.5


def test_a_receive_that_is_not_waited_for_is_named_in_the_note(cluster):
    def hasty(diel):
        diel.recv_array(diel.array(4), source="late")

    flow = dl.Workflow()
    flow.module("hasty", hasty)
    flow.module("late", lambda diel: diel.send_array(diel.array(4), to="hasty") and None)
    flow.group("first", ["hasty"])
    flow.group("second", ["late"], after=["first"])
    assert "recv_array was not waited for" in "".join(cluster.run(flow).notes)
