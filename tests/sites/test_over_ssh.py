"""Sites on other hosts."""

import os
import signal
import socket

import numpy as np
import psutil
import pytest
from support import one_module, until

import diel_ipy as dl


def coupled(where, length):
    def main(diel):
        wall, total = diel.boundary("wall"), 0
        for step in range(5):
            wall.insert(np.full(len(wall.points), step + len(diel.module)))
            wall.move()
            total += diel.allreduce(wall.copy().sum())
        diel.tuples.put("sum", total)
        return socket.gethostname(), total / length

    flow = dl.Workflow()
    for name, (site, size) in zip(("a", "bb"), where, strict=True):
        flow.module(name, main, size=size, needs={"site": site})
    flow.boundary("wall", length=length, between=("a", "bb"))
    return flow


def listening(pid):
    return {one.laddr.ip for one in psutil.Process(pid).net_connections() if not one.raddr}


def test_a_site_of_two_hosts_works_with_the_home_site_and_its_loss_is_named(hosts):
    with dl.Cluster(1) as cluster:
        home = cluster.status().pids
        assert listening(home[0]) <= {"127.0.0.1"}
        assert cluster.add_site("far", 2, **hosts.options()).hosts == ("ant", "bee")
        assert listening(home[0]) - {"127.0.0.1"} == {hosts.address}
        run = cluster.run(coupled([("local", 1), ("far", 2)], 200_000), timeout=60)
        assert run.results == {"a": [(socket.gethostname(), 20)], "bb": [("ant", 15), ("bee", 15)]}

        def dies(diel):
            if diel.rank:
                print("last words")
                os.kill(os.getpid(), signal.SIGSEGV)
            diel.barrier()

        with pytest.raises(dl.WorkerLostError, match=r"m\[1\], on site 'far',.*SIGSEGV") as caught:
            cluster.run(one_module(dies, 2), timeout=60)
        assert "os.kill" in str(caught.value) and "last words" in caught.value.run.output
        assert cluster.run(one_module(lambda diel: 1)).results["m"] == [1]
        assert cluster.status().pids == home
        until(lambda: listening(home[0]) <= {"127.0.0.1"})
    until(lambda: not any(host.processes("python") for host in hosts))


def test_two_remote_sites_link_directly_and_one_outlives_the_others_host(own_hosts):
    with dl.Cluster(1) as cluster:
        for name in ("ant", "bee"):
            cluster.add_site(name, 1, wait=False, **own_hosts.options(name))
        run = cluster.run(coupled([("ant", 1), ("bee", 1)], 10), timeout=90)
        assert run.results == {"a": [("ant", 20)], "bb": [("bee", 15)]}
        assert own_hosts["bee"].address in own_hosts["ant"].sh("ss -tnH state established")
        waits = "diel.tuples.put('up'); diel.tuples.take('go')"
        ant, bee = (cluster.submit(one_module(waits, needs={"site": s})) for s in ("ant", "bee"))
        until(lambda: ant.tuples and bee.tuples)
        own_hosts["bee"].kill()
        with pytest.raises(dl.WorkerLostError, match="site 'bee'"):
            bee.wait(90)
        ant.put("go")
        assert ant.wait(30).state == "done"


def test_a_queued_site_shows_as_queued_holds_up_nothing_and_can_be_called_off(slurm):
    with dl.Cluster(1) as cluster:
        cluster.add_site("hpc", 2, wait=False, **slurm.options(queue="closed"))
        until(lambda: cluster.sites["hpc"].state == "queued" and slurm.jobs() == ["PENDING"])
        assert "Site 'hpc' is queued: 2 workers, slurm. Slurm job" in repr(cluster.status())
        waiting = cluster.submit(one_module("pass", 2))
        until(lambda: any("waiting for site 'hpc'. Slurm job" in note for note in waiting.notes))
        assert cluster.run(one_module(lambda diel: 1)).results["m"] == [1]
        cluster.remove_site("hpc")
        assert list(cluster.sites) == ["local"]
        until(lambda: not slurm.jobs())
        with pytest.raises(dl.ClusterError, match="no site has what"):
            waiting.wait(30)


def test_a_queued_cluster_is_called_off_by_stopping_it(slurm):
    cluster = dl.Cluster(1, **slurm.options(queue="closed")).start(wait=False)
    run = cluster.submit(one_module("pass"))
    until(lambda: cluster.status().state == "queued" and run.notes)
    assert "is queued" in run.notes[-1]
    cluster.stop()
    assert run.state == "cancelled"
    until(lambda: not slurm.jobs())
