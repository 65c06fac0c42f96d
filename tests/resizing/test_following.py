"""What must follow a resize or a resume, beyond the values of carried arrays."""

import time

import pytest
from resizing.sizing import finish, size_of, take_through
from support import one_module, until

import diel_ipy as dl


def by_names(diel, n):
    a, b, state = diel.array(8), diel.array(8), {"steps": 0}
    for _ in diel.steps(n, carry=[a, b, state]):
        b.local[...] = a.local + 1
        a, b, state = b, a, {"steps": state["steps"] + 1}
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            break
    return state["steps"], a.gather()


def by_one_name(diel, n):
    a, b, state = diel.array(8), diel.array(8), {"steps": 0}
    for step in diel.steps(n, carry=(a, state)):
        b.local[...] = a.local + 1
        a, b, state["steps"] = b, a, step + 1
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            break
    return state["steps"], a.gather()


def by_a_list(diel, n):
    pair, steps = [diel.array(8), diel.array(8)], n
    for step in diel.steps(n, carry=pair):
        pair[1].local[...] = pair[0].local + 1
        pair, steps = pair[::-1], step + 1
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            break
    return steps, pair[0].gather()


class Model:
    def __init__(self, diel):
        self.u, self.v = diel.array(8), diel.array(8)

    def advance(self):
        self.v.local[...] = self.u.local + 1
        self.u, self.v = self.v, self.u

    def fields(self):
        return self.u, self.v


def by_attributes(diel, n):
    model, steps = Model(diel), n
    for step in diel.steps(n, carry=[model.u]):
        model.advance()
        steps = step + 1
        if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
            break
    return steps, model.u.gather()


def by_a_method(diel, n):
    model = Model(diel)
    for _ in diel.steps(n, carry=model.fields()):
        model.advance()
    return n, model.u.gather()


def by_keys(diel, n):
    fields = {"old": diel.array(8), "new": diel.array(8)}
    for a in fields.values():
        a.local[...] = 0
    for _ in diel.steps(n, carry=[fields["old"], fields["new"]]):
        fields["new"].local[...] = fields["old"].local + 1
        fields = {"old": fields["new"], "new": fields["old"]}
        for a in fields.values():
            a.exchange()
    return n, fields["old"].gather()


@pytest.mark.parametrize("swaps", [by_names, by_one_name, by_a_list, by_attributes])
def test_what_is_carried_follows_its_variable_through_resizes(cluster, swaps):
    run = cluster.submit(one_module(swaps, (1, 4), settings={"n": None}))
    take_through(run, 1)
    run.pause()
    for size in (2, 3, 4):  # at steps that are odd and even
        run.resize("m", size)
        run.step()
    run.resume()
    take_through(run, 4)
    results = finish(run)
    steps, whole = results[0]
    assert whole.tolist() == [steps] * 8
    assert [count for count, _ in results] == [steps] * 4


@pytest.mark.parametrize(
    "swaps", [by_names, by_one_name, by_a_list, by_attributes, by_a_method, by_keys]
)
def test_a_checkpoint_holds_what_the_variables_now_name(cluster, tmp_path, swaps):
    saving = {"checkpoint": str(tmp_path / "state.h5"), "resume": True}
    for n in (3, 8):
        run = cluster.run(one_module(swaps, 2, settings={"n": n}, **saving))
        steps, whole = run.results["m"][0]
        assert (steps, whole.tolist()) == (n, [n] * 8)


def test_a_swap_that_cannot_be_followed_is_an_error(cluster, tmp_path):
    def loop(diel, fields):
        yield from diel.steps(3, carry=fields)

    def main(diel):
        model = Model(diel)
        for _ in loop(diel, model.fields()):
            model.advance()

    with pytest.raises(dl.ModuleError, match=r"model\.u and model\.v have traded arrays"):
        cluster.run(one_module(main, checkpoint=str(tmp_path / "state.h5")))


def test_a_cell_s_variables_are_followed_too(cluster, tmp_path):
    source = """
a, b = diel.array(4), diel.array(4)
for step in diel.steps(diel.settings["n"], carry=[a, b]):
    b.local[...] = a.local + 1
    a, b = b, a
assert a.local.tolist() == [diel.settings["n"]] * 4
"""
    for n in (3, 4):
        flow = dl.Workflow()
        file = str(tmp_path / "state.h5")
        flow.module("m", source=source, settings={"n": n}, checkpoint=file, resume=True)
        assert cluster.run(flow).state == "done"


def test_an_array_in_a_carried_dict_is_refused_before_any_resize(cluster):
    def main(diel):
        for _ in diel.steps(1, carry=[{"u": diel.array(4)}]):
            pass

    with pytest.raises(dl.ModuleError, match="cannot hold the distributed array 'u'"):
        cluster.run(one_module(main, (1, 2)))


def test_slices_from_before_a_rebalancing_are_read_only_wherever_they_are_kept(ranks):
    class Slotted:
        __slots__ = ("edge", "unset")

    def main(diel):
        a, other, holder = diel.array((8, 2), halo=1), diel.array(8), Slotted()
        row, copy, apart, holder.edge = a.local[0], a.local.copy(), other.local[1:], a.padded[-1]
        nested = {"sides": [a.padded.T[1]]}
        enclosed = (lambda column: lambda: column)(a.local[:, 0])
        a.rebalance(1.0 + 2 * diel.rank)
        kept = row, holder.edge, nested["sides"][0], enclosed(), copy, apart, a.local
        return [values.flags.writeable for values in kept]

    assert ranks(main, 2) == [[False] * 4 + [True] * 3] * 2


@pytest.mark.parametrize("sliced", [False, True])
def test_writing_to_the_memory_from_before_a_resize_is_an_error(cluster, sliced):
    def main(diel):
        a = diel.array(8)
        values = a.local[1:] if sliced else a.local
        for _ in diel.steps(carry=[a]):
            values += 1
            diel.barrier()

    run = cluster.submit(one_module(main, (1, 4)), timeout=60)
    until(lambda: run.rings)
    run.resize("m", 2, wait=False)
    with pytest.raises(dl.ModuleError, match=r"(?s)read-only.*Read a\.local and a\.padded in each"):
        run.wait()


def test_a_rank_that_joins_learns_the_weights_of_an_array_that_is_not_carried(cluster):
    def main(diel):
        plain, a, b = diel.array(24), diel.array(24), diel.array(24)
        for step in diel.steps(carry=[a]):
            b.local[...] = a.local + 1
            a.swap(b)
            if step == 0:
                a.rebalance(1.0 + 3 * diel.rank, also=[b])
                diel.tuples.put("weighed")
            if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
                return step + 1, a.gather(), plain.layout

    run = cluster.submit(one_module(main, (2, 4)))
    until(lambda: run.tuples)
    take_through(run, 2, 3)
    results = finish(run)
    assert results[0][1].tolist() == [results[0][0]] * 24
    assert [layout for *_, layout in results] == ["block"] * 3


def test_a_rank_that_joins_may_look_up_methods_early_and_ends_with_the_others(cluster):
    def main(diel):
        total = diel.comm.allreduce
        for step in diel.steps(1 if diel.is_dynamic else 10**9):
            assert total(1) == diel.size
            if total(diel.rank == 0 and bool(diel.tuples.read_all("enough"))):
                return step

    run = cluster.submit(one_module(main, (1, 4)))
    take_through(run, 1, 3, 4)
    assert len(set(finish(run))) == 1


def test_a_rank_that_joins_a_resumed_run_draws_new_numbers(cluster, tmp_path):
    def main(diel):
        drawn = []
        for _ in diel.steps(carry=[{}]):
            drawn = drawn or [diel.rng.random()]
            diel.tuples.put("step") if diel.size == 2 and diel.is_dynamic else None
            if diel.allreduce(diel.rank == 0 and bool(diel.tuples.read_all("enough")), "max"):
                return drawn[0]

    firsts = []
    for _ in range(2):
        flow = one_module(main, (1, 4), checkpoint=str(tmp_path / "s.h5"), every=1, resume=True)
        run = cluster.submit(flow, seed=1)
        take_through(run, 4, 1, 2)
        until(lambda: size_of(run) and len(run.tuples) > 1)  # noqa: B023
        firsts.append(finish(run)[1])
    assert firsts[0] != firsts[1]


def test_a_rank_that_joins_a_later_loop_is_told_how_to_communicate_between_loops(cluster):
    def main(diel):
        for _ in diel.steps(1):
            pass
        diel.barrier()
        diel.tuples.put("second")
        for _ in diel.steps():
            diel.barrier()

    run = cluster.submit(one_module(main, (1, 4), advice={"sweet_spot": 1}), timeout=60)
    until(lambda: run.tuples)
    run.resize("m", 2, wait=False)
    with pytest.raises(dl.ModuleError, match="put both inside one loop"):
        run.wait()


@pytest.mark.parametrize(
    ("given", "said"),
    [({"n": 2.5}, "'float' object"), ({"carry": None}, "arrays and dicts, not a NoneType")],
)
def test_wrong_arguments_of_steps_are_refused(cluster, given, said):
    with pytest.raises(dl.ModuleError, match=said):
        cluster.run(one_module(lambda diel: diel.steps(**given), (1, 2)))


def test_a_later_loop_does_not_resume_from_before_an_earlier_one_went_on(cluster, tmp_path):
    def main(diel, n):
        a = diel.array(2)
        for _ in diel.steps(n, carry=[a]):
            a.local += 1
        for _ in diel.steps(3, carry=[a]):
            a.local *= 2
        return a.local[0]

    saving = {"checkpoint": str(tmp_path / "state.h5"), "resume": True}
    runs = [cluster.run(one_module(main, 1, settings={"n": n}, **saving)) for n in (2, 5, 5)]
    assert [run.results["m"] for run in runs] == [[16], [40], [40]]
    assert "an earlier loop has gone on" in runs[1].output
    assert runs[2].output.count("resuming at step") == 2


def test_a_shrink_just_after_a_long_wait_for_a_rank_that_retires(cluster):
    def main(diel):
        for _ in diel.steps():
            if diel.size == 1:
                time.sleep(1)  # while the executive looks for deadlocks
                return "shrunk"
            if diel.rank == diel.size - 1:
                diel.tuples.put("late")
                time.sleep(1)
            diel.barrier()

    run = cluster.submit(one_module(main, (1, 4)))
    until(lambda: run.tuples)
    run.resize("m", 1, wait=False)
    assert run.wait().results["m"] == ["shrunk"]


def test_the_first_size_is_explained_after_the_start(cluster):
    start, size = cluster.run(one_module(lambda diel: None, (1, 3))).decisions
    assert (start.action, size.numbers["new_size"]) == ("start", 3)
    assert size.reason.startswith("it starts on 3 ranks, not 1, as the idle workers")


def test_a_deadlock_in_a_circle_speaks_of_more_than_two(ranks):
    with pytest.raises(dl.DeadlockError, match="Each waits for another to send first"):
        ranks(lambda diel: diel.comm.recv(source=(diel.rank + 1) % 3), 3)
