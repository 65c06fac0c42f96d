"""Adding, removing and losing sites."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.executive.messages import Part


def held(cluster, site, size=1):
    """Start a run that is on `site` until it is given ("go",)."""

    def main(diel):
        diel.tuples.put("up")
        return diel.tuples.read("go")

    run = cluster.submit(one_module(main, size, needs={"site": site}))
    until(lambda: len(run.tuples) == size, limit=120)
    return run


def finish(run):
    run.put("go")
    return run.wait().state


def gone(pids):
    return not any(map(psutil.pid_exists, pids))


def test_a_site_added_during_a_run_takes_members_that_wait(sites):
    def main(diel):
        diel.tuples.put("up")
        diel.tuples.read("go")

    sites.remove_site("third")
    flow = one_module(main)
    flow.group("g", ["m"], members=5)
    run = sites.submit(flow)
    until(lambda: len(run.tuples) == 4)
    assert sites.add_site("third", workers=1).state == "running"
    until(lambda: len(run.tuples) == 5)
    assert finish(run) == "done"
    assert sorted(ring.site for ring in run.rings) == ["local"] * 2 + ["second"] * 2 + ["third"]


def test_a_removed_site_finishes_its_rings_first(sites):
    run, pids = held(sites, "third"), sites.sites["third"].pids
    sites.remove_site("third")
    until(lambda: sites.sites["third"].state == "leaving")
    assert finish(run) == "done"
    until(lambda: "third" not in sites.sites and gone(pids))


def test_a_site_removed_by_force_fails_its_runs_and_those_that_need_it(sites):
    run, pids = held(sites, "third"), sites.sites["third"].pids
    queued = sites.submit(one_module("pass", needs={"site": "third"}))
    sites.remove_site("third", force=True)
    assert gone(pids)
    with pytest.raises(dl.WorkerLostError, match="site 'third' was removed"):
        run.wait()
    with pytest.raises(dl.ClusterError, match="no site has what"):
        queued.wait()


def test_wrong_sites_are_refused(sites):
    for name, workers, message in (("local", 1, "first site"), ("x", 0, "workers"), (3, 1, "site")):
        with pytest.raises(dl.WorkflowError, match=message):
            sites.add_site(name, workers)
    with pytest.raises(dl.ClusterError, match="already"):
        sites.add_site("second", 1)
    with pytest.raises(dl.ClusterError, match="Did you mean 'second'"):
        sites.remove_site("secnod")
    with pytest.raises(dl.ClusterError, match="There is room for"):
        sites.add_site("huge", 50_000)
    assert sorted(site.name for site in sites.status().sites) == ["local", "second", "third"]


def test_a_crash_fails_only_the_runs_on_its_site(sites):
    def crash(diel):
        import ctypes

        diel.recv()
        print("last words")
        ctypes.string_at(0)

    def peer(diel):
        diel.send()
        diel.recv()

    flow = dl.Workflow()
    flow.module("crash", crash, needs={"site": "second"})
    flow.module("peer", peer, needs={"site": "local"})
    flow.boundary("wall", length=3, between=("crash", "peer"))
    spared, bystander = [held(sites, "local"), held(sites, "third")], held(sites, "second")
    home, lost = sites.status().pids, sites.sites["second"].pids
    with pytest.raises(
        dl.WorkerLostError, match=r"(?s)crash\[0\], on site 'second',.*SIGSEGV"
    ) as e:
        sites.run(flow)
    assert "string_at(0)" in str(e.value) and "last words" in str(e.value.run.output)
    with pytest.raises(dl.WorkerLostError, match=r"lost its workers: in run \d+, crash\[0\]"):
        bystander.wait()
    assert list(map(finish, spared)) == ["done", "done"]
    assert "second" not in sites.sites and "Site 'second' is lost" in repr(sites.status())
    assert sites.run(one_module(lambda diel: diel.allreduce(1), 2)).results["m"] == [2, 2]
    assert sites.status().pids == home and until(lambda: gone(lost))


def test_a_killed_agent_is_named(sites):
    run = held(sites, "third")
    os.kill(sites.sites["third"].pids[0], signal.SIGKILL)
    with pytest.raises(
        dl.WorkerLostError, match="the agent of site 'third' was killed by signal 9"
    ):
        run.wait()


def test_ranks_that_will_not_stop_cost_their_own_site_alone(sites):
    def main(diel):
        diel.tuples.put("up")
        sum(range(10**12))

    spared, pids = held(sites, "local"), sites.sites["third"].pids
    run = sites.submit(one_module(main, needs={"site": "third"}))
    until(lambda: run.tuples)
    worker = psutil.Process(pids[1])
    before = worker.cpu_times().user
    until(lambda: worker.cpu_times().user > before + 0.2)  # `put` could still be stopped
    run.cancel()
    assert run.state == "cancelled"
    assert "m[0] did not stop in time, so site 'third' is being restarted." in run.notes
    assert sites.run(one_module(lambda diel: 1, needs={"site": "third"})).results["m"] == [1]
    assert gone(pids) and finish(spared) == "done"


def test_a_site_that_is_left_unsafe_is_restarted_by_itself(sites):
    def main(diel):
        if diel.rank:
            diel.comm.Ibarrier()

    home, pids = sites.status().pids, sites.sites["second"].pids
    run = sites.run(one_module(main, 2, needs={"site": "second"}))
    assert any("the engines of site 'second' will be restarted" in note for note in run.notes)
    run = sites.run(one_module(lambda diel: os.getpid(), needs={"site": "second"}))
    assert run.results["m"][0] not in pids and sites.status().pids == home


def test_an_idle_site_outlives_the_executive_and_a_busy_one_is_restarted(sites):
    sites.run(one_module("pass", needs={"site": "second"}))
    run, before = held(sites, "third"), sites.sites
    os.kill(before["local"].pids[0], signal.SIGKILL)
    with pytest.raises(dl.WorkerLostError, match="the executive was killed"):
        run.wait()
    pid = {
        name: sites.run(one_module(lambda diel: os.getpid(), needs={"site": name})).results["m"][0]
        for name in ("second", "third")
    }
    assert pid["second"] in before["second"].pids and gone(before["third"].pids)


def test_a_site_ends_with_its_wall_time(sites):
    sites.add_site("brief", 1, walltime=5)
    assert 0 < sites.sites["brief"].seconds_left <= 5
    run = sites.submit(one_module("diel.tuples.take('go')", needs={"site": "brief"}))
    with pytest.raises(dl.WorkerLostError, match="the wall time of site 'brief' is over"):
        until(lambda: run.state != "running")
        run.wait()
    sites.remove_site("brief")


def test_stopping_the_cluster_ends_every_site_even_one_that_is_starting():
    before = set(psutil.Process().children(recursive=True))
    with dl.Cluster(1, bind=True) as cluster:
        cluster.add_site("second", 1, bind=True)
        cpus = [set(pilot.details["affinity"]) for pilot in cluster.pilots.values()]
        assert not cpus[0] & cpus[1] or cluster.pilots["local", 0].cores == 1
        assert cluster.add_site("late", 1, wait=False).state == "starting"
    assert set(psutil.Process().children(recursive=True)) <= before
    assert cluster.sites == {}


def test_a_run_on_a_site_whose_agent_has_frozen_can_still_be_cancelled(sites):
    spared, run, pids = held(sites, "local"), held(sites, "third"), sites.sites["third"].pids
    os.kill(pids[0], signal.SIGSTOP)
    run.cancel()
    assert run.state == "cancelled" and finish(spared) == "done"
    until(lambda: gone(pids))


def test_a_broken_link_costs_the_later_of_its_two_sites(sites):
    spared, run = held(sites, "local"), held(sites, "third")
    booking = sites._conductor._bookings.get(spared.mirror.number)
    with sites._conductor.changed:
        booking.commands.append(Part("third"))  # the home site hangs up, and tells nobody
    with pytest.raises(dl.WorkerLostError, match="link from site 'third' to site 'local' broke"):
        run.wait(30)
    assert finish(spared) == "done" and "third" not in sites.sites


def test_a_home_site_whose_time_is_over_rests_until_the_next_run():
    with dl.Cluster(1, walltime=3) as cluster:
        pids = cluster.status().pids
        until(lambda: cluster.status().state == "stopped" and gone(pids))
        assert "wall time" in repr(cluster.status())
        assert cluster.run(one_module(lambda diel: 1)).results["m"] == [1]


KERNEL = """
import time, diel_ipy as dl
cluster = dl.Cluster(1).start()
cluster.add_site("second", 1)
try:
    print("adding", flush=True)
    cluster.add_site("slow", 1, setup="sleep 600")
except KeyboardInterrupt:
    print(*cluster.sites, flush=True)
time.sleep(600)
"""


def test_an_interrupt_calls_a_site_off_and_no_site_outlives_its_kernel():
    def sleepers():
        return [one for one in kernel.children(recursive=True) if one.name() == "sleep"]

    with psutil.Popen([sys.executable, "-c", KERNEL], stdout=subprocess.PIPE, text=True) as kernel:
        try:
            assert kernel.stdout.readline() == "adding\n"
            slow = until(lambda: forgiving(sleepers))
            kernel.send_signal(signal.SIGINT)
            assert "local second\n" in kernel.stdout
            until(lambda: not any(one.is_running() for one in slow))
            processes = kernel.children(recursive=True)
        finally:
            kernel.kill()
    assert len(processes) >= 4
    until(lambda: not forgiving(lambda: [p for p in processes if is_alive(p)], [None]))


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def forgiving(look, otherwise=None):
    """Processes end while they are being looked at."""
    try:
        return look()
    except psutil.NoSuchProcess:
        return otherwise
