"""Rings on pilots of several hosts and sites, with no process and no clock."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st
from support import one_module

from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import Executive
from diel_ipy.executive.facts import Activity, Pilot
from diel_ipy.executive.meetings import FORMING, GO, WITHDRAWN
from diel_ipy.executive.pool import Pool
from diel_ipy.executive.scheduler import misfit
from diel_ipy.workflow.elasticity import Needs


def site(name, *hosts, **facts):
    places = [f"{name}-{host}" for host, workers in enumerate(hosts) for _ in range(workers)]
    return {(name, n): Pilot(host, **facts) for n, host in enumerate(places)}


def hosts_of(pool, ring):
    return sorted(Counter(pool.pilots[worker].host for worker in ring).values())


def submit(executive, flow, now=0.0):
    return executive.handle(None, prepare(flow, {}, None, None).submit, now)


def only(kind, instructions):
    return [(worker, message) for worker, message in instructions if type(message) is kind]


def test_a_ring_is_packed_on_the_host_that_it_fills_best():
    pool = Pool(site("a", 4, 2, 3))
    assert pool.take(2, Needs()) == (("a", 4), ("a", 5))
    assert hosts_of(pool, pool.take(6, Needs())) == [2, 4]


def test_a_ring_grows_on_its_own_hosts_unless_it_is_to_spread():
    for spread, wanted in ((False, [3]), (True, [1, 1, 1])):
        pool = Pool(site("a", 4, 4, 4))
        ring = pool.take(1, Needs())
        assert hosts_of(pool, ring + pool.extend(ring, 2, Needs(), "a", spread)) == wanted


@given(
    st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=3), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 5), st.none() | st.integers(1, 3))),
)
def test_rings_keep_to_one_site_and_to_their_needs(sites, wishes):
    pilots = {w: p for n, h in enumerate(sites) for w, p in site(f"s{n}", *h, memory=8).items()}
    pool, used, rings = Pool(pilots), Counter(), []
    for width, memory, crowd in wishes:
        rings.append(ring := pool.take(width, Needs(memory=memory, ranks_per_host=crowd)))
        assert len(ring) in (0, width) and len({name for name, _ in ring}) <= 1
        assert max(hosts_of(pool, ring), default=0) <= (crowd or width)
        used.update(pilots[worker].host for worker in ring for _ in range(memory))
    taken = [worker for ring in rings for worker in ring]
    assert len(set(taken)) == len(taken) == len(pilots) - pool.free
    assert max(used.values(), default=0) <= 8
    pool.give_back(taken)
    assert pool.take(1, Needs(memory=8))


def test_needs_that_no_site_meets_are_explained():
    pilots = site("a", 2, mpi="MPICH 5") | site("b", 2, mpi="Open MPI 5", ends_at=1000.0)
    for size, needs, fits in [
        (2, {"mpi": "openmpi"}, True),
        (3, {}, False),
        (1, {"site": "b", "seconds": 900}, True),
        (1, {"site": "b", "seconds": 1100}, False),
        (2, {"ranks_per_host": 1}, False),
    ]:
        said = misfit(one_module("", size, needs=needs).plan(), pilots, 0.0)
        assert said == "" if fits else "no site has what group 'm' needs" in said


def test_a_site_leaves_when_too_little_of_its_time_is_left():
    executive = Executive(site("local", 1))
    executive.handle(None, m.SiteJoined("b", site("b", 2, ends_at=3600.0)), 0.0)
    assert not only(m.SiteLeft, executive.tick(3500.0))
    assert [left.site for _, left in only(m.SiteLeft, executive.tick(3545.0))] == ["b"]
    submit(executive, one_module("", 2), 3546.0)
    assert only(m.Hopeless, executive.tick(3547.0))


def test_a_batch_takes_no_further_group_to_a_site_that_could_not_be_given_it():
    flow = one_module("", needs={"seconds": 600})
    flow.group("brief", ["m"], iterations=99)
    flow.group("next", ["m"], after=["brief"])
    for news, now, goes_on in [
        (m.SitesComing({}), 0.0, True),
        (m.SiteLeaving("a"), 0.0, False),
        (m.SitesComing({}), 500.0, False),
    ]:
        executive = Executive(site("a", 1, ends_at=1000.0))
        [(worker, order)] = only(m.Launch, submit(executive, flow))
        executive.handle(None, news, now)
        for _ in range(20):
            told = (b"",), None, None, None, Activity(0.0, 0.0, {}, ()), {}, ""
            finished = m.Finished(order.key, (), *told, m.Closed(order.key), silent=True)
            [(_, order)] = only(m.Launch, executive.handle(worker, finished, now))
        assert bool(order.sequels) == goes_on


def test_a_ring_that_is_not_complete_frees_its_pilots_and_is_tried_three_times():
    executive, absent = Executive(site("local", 4)), []
    orders = only(m.Launch, submit(executive, one_module("", 2)))
    for attempt in (1, 2, 3):
        (came, order), (away, _) = orders
        assert away not in absent
        absent.append(away)
        assert not executive.handle(came, m.Attend(order.key, 7, FORMING), 40.0 * attempt - 39)
        assert not only(m.Withdrawn, executive.tick(40.0 * attempt - 11))
        told = executive.tick(40.0 * attempt)
        assert (came, m.Reply(7, [WITHDRAWN])) in told
        assert only(m.Withdrawn, told)[0][1].final == (attempt == 3)
        orders = only(m.Launch, told)
    assert not orders and only(m.RunOver, told)


def test_a_latecomer_is_turned_away_and_then_used_again():
    executive = Executive(site("local", 2))
    (first, order), (late, _) = only(m.Launch, submit(executive, one_module("", 2)))
    executive.handle(first, m.Attend(order.key, 1, FORMING), 0.0)
    executive.tick(31.0)
    told = executive.handle(late, m.Attend(order.key, 1, FORMING), 32.0)
    assert told[0] == (late, m.Reply(1, [WITHDRAWN])) and len(only(m.Launch, told)) == 2
    executive.handle(late, m.Attend(order.key, 2, FORMING), 32.0)
    told = executive.handle(first, m.Attend(order.key, 2, FORMING), 32.0)
    assert [reply.found for _, reply in told] == [[GO], [GO]]


def test_losing_a_site_ends_only_the_runs_that_were_on_it():
    executive = Executive(site("local", 1) | site("b", 1))
    runs = [only(m.Launch, submit(executive, one_module("")))[0][1].key.run for _ in range(2)]
    told = executive.handle(None, m.SiteLost("b", "it was killed"), 1.0)
    assert [event.run for _, event in only(m.RunLost, told) + only(m.RunOver, told)] == runs[1:] * 2
    assert list(executive.runs) == runs[:1]


def test_a_run_hopes_only_for_coming_sites_that_meet_its_needs():
    executive = Executive(site("local", 1))
    submit(executive, one_module("", 2, needs={"mpi": "Open MPI 5"}))
    for now, (coming, awaited) in enumerate(
        [
            (site("small", 1) | site("other", 2, mpi="mpich"), []),
            (site("small", 1) | site("right", 2, mpi="openmpi"), [("right",)]),
            (site("unknown", 1, 1), [("unknown",)]),
            ({}, []),
        ]
    ):
        executive.handle(None, m.SitesComing(coming), now)
        told = executive.tick(now + 0.5)
        assert [event.sites for _, event in only(m.AwaitsSites, told)] == awaited
        assert bool(only(m.Hopeless, told)) != bool(awaited)
