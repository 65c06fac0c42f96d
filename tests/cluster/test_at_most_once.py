"""When the executive is lost, a run that it had begun is never given to new engines."""

import os
import signal

import pytest
from support import one_module, until

import diel_ipy as dl
from diel_ipy.executive.messages import staging


@pytest.fixture(params=["local", "ssh"])
def own(request):
    options = request.getfixturevalue("hosts").options() if request.param == "ssh" else {}
    with dl.Cluster(1, **options) as cluster:
        yield cluster.start()


def lose_events(cluster):
    """As if the present executive's news were to die with it. Hosts may still ask for files."""
    control = cluster._conductor.engines.control
    receive = control.receive
    control.receive = lambda: [one for one in receive() if one.__module__ == staging.__name__]


def test_a_begun_run_fails_and_a_queued_one_goes_on_though_neither_was_heard_of(own):
    def kill(diel, pid):
        diel.tuples.take("go")
        os.kill(pid, signal.SIGKILL)
        diel.tuples.take("never")

    lose_events(own)
    begun = own.submit(one_module(kill, settings={"pid": own.status().pids[0]}))
    queued = own.submit(one_module(lambda diel: "ran"))
    until(lambda: own._conductor._bookings.get(queued.number).submitted)
    begun.put("go")
    with pytest.raises(dl.WorkerLostError, match="the executive was killed"):
        begun.wait()
    assert queued.wait().results["m"] == ["ran"]


def test_a_run_that_a_living_executive_began_unheard_is_not_run_again(own):
    lose_events(own)
    with pytest.raises(dl.WorkerLostError, match="worker 0 was killed"):
        own.run(one_module(lambda diel: os.kill(os.getpid(), signal.SIGKILL)))


def test_a_run_that_kills_the_executive_at_once_is_not_run_again(tmp_path):
    def main(diel, executive):
        with (tmp_path / "log").open("a") as log:
            log.write("ran")
        os.kill(executive, signal.SIGKILL)

    with dl.Cluster(1) as own:
        own.run(one_module(lambda diel: None))
        flow = one_module(main, settings={"executive": own.status().pids[0]})
        with pytest.raises(dl.WorkerLostError):
            own.run(flow)
    assert (tmp_path / "log").read_text() == "ran"
