"""The resource manager's choices and models, with no process and no clock."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diel_ipy as dl
from diel_ipy.executive.allotment import Claim, allot
from diel_ipy.executive.facts import Change, Progress
from diel_ipy.executive.scheduler import Demand
from diel_ipy.executive.speedups import amdahl, model_of
from diel_ipy.executive.stretch import Stretch
from diel_ipy.workflow.elasticity import Elasticity, Needs

PAPER = {1: 1, 2: 1.43, 8: 6.4, 24: 15.1}


def claim(size, most=16, timings=(), pinned=None, calm=False, remaining=None, cost=0.0, **advice):
    elasticity = Elasticity.of(1, most, advice)
    model, least = model_of(elasticity, dict(timings)), elasticity.smallest
    return Claim(elasticity, model, size, least, most, pinned, calm, remaining, cost)


def sizes(claims, free, demand=None):
    return [verdict.size for verdict in allot(claims, free, demand)]


def test_the_papers_table_stays_within_its_bounds():
    speedup = claim(1, speedups=PAPER).model.speedup
    assert [speedup(size) for size in PAPER] == pytest.approx(list(PAPER.values()))
    assert speedup(5) == pytest.approx((1.43 + 6.4) / 2)
    assert speedup(32) == speedup(10_000) == 15.1


@given(st.floats(0, 1), st.sets(st.integers(1, 64), min_size=2, max_size=5))
def test_a_fit_finds_amdahls_law_beyond_what_was_measured(serial, measured):
    fitted = claim(1, timings={n: 3 / amdahl(serial, n) for n in measured}).model.speedup
    for size in (1, *measured, 128):
        assert fitted(size) == pytest.approx(amdahl(serial, size), rel=1e-6)


def test_idle_workers_go_where_they_gain_most():
    assert sizes([claim(1, serial=0.5), claim(1, serial=0.01)], 6) == [1, 7]
    assert sizes([claim(1, serial=0.1), claim(1, serial=0.1)], 6) == [4, 4]


def test_a_dip_in_a_table_is_stepped_over_or_not_entered():
    table = {1: 1, 2: 0.9, 3: 0.9, 4: 3.5}
    assert [sizes([claim(1, speedups=table)], free) for free in (2, 3)] == [[1], [4]]


def test_a_move_that_costs_more_than_it_saves_is_not_made():
    (verdict,) = allot([claim(1, serial=0.0, remaining=1.0, cost=2.0)], 3, None)
    assert verdict.text() == "it stays at 1 rank, as growing to 4 would save 0.75 s and cost 2 s"
    assert sizes([claim(1, serial=0.0, remaining=10.0, cost=2.0)], 3) == [4]


def test_constraints_bind_and_preferences_lean():
    assert sizes([claim(1, serial=0.0, power_of_two=True)], 6) == [4]
    assert sizes([claim(2, serial=0.0, even=True)], 5) == [6]
    assert sizes([claim(1, serial=0.0, sweet_spot=3)], 9) == [3]
    assert sizes([claim(1, serial=0.0, prefer="power_of_two")], 8) == [8]
    assert sizes([claim(1, serial=0.0, prefer="power_of_two")], 12) == [13]
    assert sizes([claim(1, serial=0.0)._replace(ceiling=5)], 12) == [5]


def test_those_that_lose_least_give_way_and_only_if_that_helps():
    claims = [claim(4, serial=0.0), claim(4, serial=0.5)]
    assert sizes(claims, 0, Demand(2, 2, "g")) == [4, 2]
    assert sizes(claims, 1, Demand(1, 1000, "g")) == [1, 1]
    assert sizes(claims, 0, Demand(7, 7, "g")) == [4, 4]


def test_a_size_that_is_asked_for_takes_from_the_others():
    assert sizes([claim(2, pinned=5), claim(4, serial=0.0)], 0) == [5, 1]


def test_a_latecomer_gets_its_share_but_a_small_gain_moves_nothing():
    assert sizes([claim(7, serial=0.3), claim(1, serial=0.3)], 0) == [4, 4]
    assert sizes([claim(5, serial=0.3), claim(3, serial=0.3)], 0) == [5, 3]


def test_a_ring_that_became_slower_goes_back_and_stays():
    timings = {2: 0.5, 4: 0.9}
    assert sizes([claim(4, timings=timings)], 0) == [2]
    assert sizes([claim(2, timings=timings)], 2) == [2]


@st.composite
def claims(draw):
    advice = draw(st.sampled_from([{}, {"even": True}, {"power_of_two": True}, {"prefer": "even"}]))
    table = st.dictionaries(st.integers(1, 12), st.floats(0.5, 9), min_size=1, max_size=4)
    advice |= draw(
        st.fixed_dictionaries({"serial": st.floats(0, 1)})
        | st.fixed_dictionaries({"speedups": table})
    )
    new = claim(1, draw(st.integers(2, 12)), **advice)
    return new._replace(size=draw(st.sampled_from(new.choices(1, 12))))


@settings(max_examples=300)
@given(st.lists(claims(), min_size=1, max_size=4), st.integers(0, 12))
def test_sizes_are_allowed_fit_the_site_and_come_to_rest(rings, free):
    workers, seen = free + sum(ring.size for ring in rings), []
    while (now := [ring.size for ring in rings]) not in seen:
        seen.append(now)
        chosen = sizes(rings, workers - sum(now))
        assert sum(chosen) <= workers
        assert all(ring.elasticity.allows(n) for ring, n in zip(rings, chosen, strict=True))
        rings = [ring._replace(size=n) for ring, n in zip(rings, chosen, strict=True)]
    assert now == seen[-1]


def test_a_ring_that_is_pushed_to_and_fro_rests_ever_longer():
    stretch, now, rests = Stretch(Elasticity(1, 4), Needs()), 0.0, []
    for epoch in range(1, 6):
        stretch.begin(Change(epoch, 1, (), 0, 0), now)
        stretch.settle(grew=epoch % 2 == 0, now=now)
        rests.append(stretch.calm_until - now)
        now = stretch.calm_until
    assert rests == [1, 2, 4, 8, 16]
    assert sizes([claim(1, calm=True)], 3) == [1]


def test_step_times_leave_out_the_first_step_and_other_sizes():
    stretch = Stretch(Elasticity(1, 4), Needs())
    for progress in [(0, 1, 0.0, 100), (0, 2, 9.0, 99), (7, 50, 9.1, 0), (0, 12, 10.0, 89)]:
        stretch.measure(2, Progress(*progress))
    assert stretch.timings == {2: pytest.approx(0.1)}
    assert stretch.remaining == pytest.approx(8.9)


@pytest.mark.parametrize(
    ("advice", "said"),
    [
        ({"sweetspot": 2}, "Did you mean 'sweet_spot'"),
        ({"sweet_spot": 3, "even": True}, "its constraints do not allow"),
        ({"serial": 2}, "from 0 to 1"),
        ({"serial": 0.1, "speedups": {1: 1}}, "two models"),
        ({"speedups": {2: -1}}, "must be a number"),
        ({"mapping": "scattered"}, "'packed' or 'spread'"),
    ],
)
def test_wrong_advice_is_refused_when_it_is_declared(advice, said):
    with pytest.raises(dl.WorkflowError, match=said):
        dl.Workflow().module("m", source="", size=(1, 4), advice=advice)
