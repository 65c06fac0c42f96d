"""Growth keeps no workers from a group that the module may wait for."""

import pickle
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import Executive
from diel_ipy.executive.facts import Pilot
from diel_ipy.workflow.listening import may_listen

LISTENS, ALONE = "diel.tuples.take('x')", "diel.barrier()"


class Driven:
    """An executive whose launches end when told to, and never reach a step."""

    def __init__(self, groups, workers, elastic=True):
        flow = dl.Workflow()
        for n, (source, least, most, members, after) in enumerate(groups):
            flow.module(f"m{n}", source=source, size=(least, most) if elastic and most else least)
            flow.group(f"g{n}", [f"m{n}"], members=members, after=[f"g{a}" for a in after])
        self.executive = Executive({("local", n): Pilot() for n in range(workers)})
        self.rings, self.now = {}, 0.0
        self._tell(None, prepare(flow, {}, None, None).submit)

    def end(self, group, member, seconds=0.0):
        self.now += seconds
        key, ring = self.rings.pop((group, member))
        words = pickle.dumps(None), None, None, None, None, {}, "", None
        for worker in ring:
            self._tell(worker, m.Finished(key, (), *words, tidy=True))

    def _tell(self, worker, event):
        for _, order in self.executive.handle(worker, event, self.now):
            if isinstance(order, m.Launch):
                self.rings[order.key.group, order.key.member] = order.key, order.ring


@st.composite
def workflows(draw):
    groups = []
    for n in range(draw(st.integers(2, 6))):
        after = draw(st.sets(st.integers(0, n - 1), max_size=2)) if n else ()
        size = draw(st.integers(1, 3)), draw(st.sampled_from([None, 4, 12]))
        groups.append((LISTENS, *size, draw(st.integers(1, 2)), after))
    return groups


@settings(max_examples=150)
@given(workflows(), st.integers(3, 12), st.randoms(use_true_random=False))
def test_all_starts_that_would_have_started_at_the_smallest_sizes(groups, workers, random):
    grown, fixed = Driven(groups, workers), Driven(groups, workers, elastic=False)
    while fixed.rings:
        assert grown.rings.keys() == fixed.rings.keys()
        ending = *random.choice(sorted(fixed.rings)), random.choice([0.0, 1.0])
        grown.end(*ending)
        fixed.end(*ending)
    assert not grown.executive.runs


@pytest.mark.parametrize(
    ("source", "after", "size"), [(ALONE, [1], 7), (LISTENS, [1], 4), (LISTENS, [0, 1], 7)]
)
def test_only_what_may_be_needed_is_left_idle(source, after, size):
    driven = Driven([(source, 1, 8, 1, ()), ("", 1, None, 1, ()), ("", 2, None, 2, after)], 8)
    assert len(driven.rings[0, 0][1]) == size


def takes():
    return diel.tuples.take("x")  # noqa: F821


@pytest.mark.parametrize(
    ("code", "listens"),
    [
        ("for _ in diel.steps(): diel.barrier(); diel.tuples.put(diel.rank)", False),
        ("def main(d): return [d.allreduce(n) for n in range(3)]", False),
        (lambda d: d.array(3).exchange(), False),
        ("diel.barrier('all')", True),
        ("diel.recv_array(a, 'b')", True),
        ("space = diel.tuples", True),
        ("import solver; solver.run(diel)", True),
        ("def main(d): import solver; solver.run(d)", True),
        ("from solver import main", True),
        ("takes()", True),
        (lambda diel: takes(), True),
        (partial(lambda diel, n: n, n=1), True),
    ],
)
def test_code_counts_as_waiting_for_others_unless_it_plainly_does_not(code, listens):
    flow = dl.Workflow()
    flow.module("m", size=(1, 2), **{"source" if isinstance(code, str) else "function": code})
    assert may_listen(flow.modules["m"], {"takes": takes}) == listens


def test_a_module_that_waits_for_a_later_group_leaves_it_room_and_then_grows(cluster):
    def main(diel):
        for _ in diel.steps():
            diel.tuples.read("late")
            if diel.size == 4:
                return diel.rank

    flow = dl.Workflow()
    flow.module("m", main, size=(1, 4), advice={"serial": 0.0})
    flow.module("early", lambda diel: None)
    flow.module("late", lambda diel: diel.tuples.put("late"), size=3)
    flow.group("second", ["late"], after=["early"])
    run = cluster.run(flow)
    assert run.results["m"] == [0, 1, 2, 3]
    assert any("may yet need the idle workers" in decision.reason for decision in run.decisions)
