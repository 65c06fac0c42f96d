"""The pure scheduler, driven with no process and no clock."""

from hypothesis import given, settings
from hypothesis import strategies as st

import diel_ipy as dl
from diel_ipy.executive.facts import Pilot
from diel_ipy.executive.pool import Pool
from diel_ipy.executive.scheduler import Scheduler


def plan_of(*groups):
    """Each group is (size, members, after, gpus); they are named g0, g1, ..."""
    flow = dl.Workflow()
    for n, (size, members, after, gpus) in enumerate(groups):
        flow.module(f"m{n}", source="", size=size, gpus=gpus)
        flow.group(f"g{n}", [f"m{n}"], members=members, after=[f"g{a}" for a in after])
    return flow.plan()


def scheduler_for(plan, workers, gpus=()):
    scheduler = Scheduler(Pool({("local", n): Pilot() for n in range(workers)}))
    scheduler.add(1, plan, gpus)
    return scheduler


def started(scheduler):
    return [(g, *share) for p in scheduler.place() for g, share in p.shares.items()]


@st.composite
def plans(draw):
    groups = []
    for n in range(draw(st.integers(1, 8))):
        after = draw(st.sets(st.integers(0, n - 1), max_size=3)) if n else ()
        groups.append(
            (draw(st.integers(1, 4)), draw(st.integers(1, 4)), after, draw(st.integers(0, 2)))
        )
    return plan_of(*groups)


@settings(max_examples=300)
@given(plans(), st.integers(4, 7), st.randoms(use_true_random=False), st.booleans())
def test_nothing_is_used_twice_order_is_kept_and_all_that_can_run_does(plan, size, random, failing):
    scheduler = scheduler_for(plan, size, ("a", "b", "c"))
    running, ended, failed = [], [0] * len(plan.groups), set()
    while True:
        for group, workers, gpus in started(scheduler):
            planned = plan.groups[group]
            assert (len(workers), len(gpus)) == (planned.width, planned.gpus)
            assert all(
                ended[b] == plan.groups[b].members and b not in failed for b in planned.after
            )
            running.append((group, workers, gpus))
        held = [thing for _, workers, gpus in running for thing in (*workers, *gpus)]
        assert len(held) == len(set(held))
        if not running:
            break
        group, workers, gpus = running.pop(random.randrange(len(running)))
        fails = failing and random.random() < 0.2
        scheduler.release(1, group, workers, gpus, fails)
        ended[group] += 1
        failed |= {group} if fails else set()
    for number, group in enumerate(plan.groups):
        blocked = any(before < number and plan.ordered(before, number) for before in failed)
        assert ended[number] == (0 if blocked else group.members)
    assert not scheduler.has_more(1)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.integers(1, 6))
def test_no_worker_idles_while_a_member_of_one_rank_is_ready(members, size):
    scheduler = scheduler_for(plan_of(*[(1, n, (), 0) for n in members]), size)
    assert len(started(scheduler)) == min(size, sum(members))


def test_the_longest_remaining_chain_goes_first():
    plan = plan_of((1, 1, (), 0), (1, 1, (), 0), (1, 1, [1], 0), (1, 1, [2], 0))
    assert [group for group, *_ in started(scheduler_for(plan, 1))] == [1]


def test_small_members_fill_a_gap_but_do_not_starve_a_large_group():
    # g0 and what follows it take one worker first. g2 needs all four, and g3 is many small ones.
    plan = plan_of((1, 1, (), 0), (1, 1, [0], 0), (4, 1, (), 0), (1, 1000, (), 0))
    scheduler = scheduler_for(plan, 4)
    first, *fillers = started(scheduler)
    assert [first[0], *(group for group, *_ in fillers)] == [0, 3, 3, 3]
    scheduler.release(1, *fillers.pop(), False)
    fillers += started(scheduler)
    assert len(fillers) == 3  # g0 still keeps g2 out, so the gap is filled again
    scheduler.release(1, *first, False)
    for filler in fillers:
        assert started(scheduler) == []
        scheduler.release(1, *filler, False)
    assert [group for group, *_ in started(scheduler)] == [2]


def test_an_ensemble_does_not_shut_out_a_later_run():
    scheduler = scheduler_for(plan_of((1, 1000, (), 0)), 2)
    one, _ = started(scheduler)
    scheduler.add(2, plan_of((1, 1, (), 0)), ())
    scheduler.release(1, *one, False)
    assert [placement.run for placement in scheduler.place()] == [2]
