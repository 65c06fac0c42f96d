"""A real worker that does not come to its ring."""

import os
import signal

import pytest
from support import one_module

import diel_ipy as dl


@pytest.mark.parametrize("size", [2, 3])
def test_the_job_goes_to_other_pilots_or_fails_with_the_reason(size):
    flow = one_module(lambda diel: diel.allreduce(1), size)
    with dl.Cluster(3) as cluster:
        os.kill(cluster.status().pids[1], signal.SIGSTOP)
        if size == 3:
            with pytest.raises(dl.DielError, match="worker 0 does not answer"):
                cluster.run(flow, ring_timeout=1)
            assert cluster.run(flow).results["m"] == [3, 3, 3]
        else:
            run = cluster.run(flow, ring_timeout=1)
            assert (run.results["m"], run.rings[0].workers) == ([2, 2], (1, 2))
            assert [decision.action for decision in run.decisions] == ["start", "requeue", "start"]
