"""Engines in the jobs of a real Slurm."""

import json
import shlex
import sys
import time
from pathlib import Path

import pytest
from hosts.sightings import kernel, leftovers, where
from support import one_module, program, until

import diel_ipy as dl


def is_clear(slurm):
    logs = Path(slurm.environment["XDG_CACHE_HOME"]).glob("diel/jobs/*")
    return not (slurm.jobs() or list(logs) or leftovers(slurm.hosts))


def test_a_job_has_what_was_asked_for_and_a_stop_gives_it_back(slurm):
    account = 'it\'s #1 "ours" $(touch /tmp/made) --hold'
    options = slurm.options(queue="main", account=account, walltime="10m", setup="export WORD=yes")
    with dl.Cluster(4, mpi="mpich", **options) as cluster:
        assert where(cluster, "WORD") == (["ant", "ant", "bee", "bee"], {"MPICH"}, {"yes"})
        assert slurm.jobs("%P|%l|%C|%a") == [f"main|10:00|5|{account}"]
        assert all(0 < pilot.ends_at - time.time() <= 600 for pilot in cluster.pilots.values())
    until(lambda: is_clear(slurm))
    assert not slurm.hosts["ant"].path("/tmp/made").exists()


def test_a_queued_job_shows_as_queued_and_can_be_cancelled(slurm):
    cluster = dl.Cluster(1, **slurm.options(queue="closed")).start(wait=False)
    until(lambda: "is queued (PartitionDown)" in repr(cluster.status()))
    assert (cluster.status().state, slurm.jobs()) == ("queued", ["PENDING"])
    cluster.stop()
    assert is_clear(slurm)


def test_a_job_that_another_cancels_in_the_queue_fails_the_run_that_waits(slurm):
    cluster = dl.Cluster(1, **slurm.options(queue="closed"))
    run = cluster.submit(one_module("pass"), quiet=True)
    slurm.run("scancel", *until(lambda: slurm.jobs("%i")))
    with pytest.raises(dl.ClusterError, match=r"Slurm job \d+ ended \(CANCELLED"):
        run.wait()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"queue": "no such"}, "rejected:\n  sbatch: error: invalid partition specified: no such"),
        ({"setup": "ls /nowhere"}, r"(?s)FAILED.*cannot access '/nowhere'.*line failed"),
    ],
)
def test_a_failure_is_told_in_slurms_or_the_scripts_own_words(slurm, options, said):
    with pytest.raises(dl.ClusterError, match=said):
        dl.Cluster(1, **slurm.options(**options)).start()
    until(lambda: is_clear(slurm))


@pytest.mark.parametrize(("queue", "state"), [("closed", "queued"), ("main", "running")])
def test_a_killed_kernel_frees_the_allocation(slurm, queue, state):
    with kernel(slurm.options(workers=3, queue=queue), state):
        assert slurm.jobs()
    until(lambda: is_clear(slurm))


def test_a_template_runs_open_mpi_and_a_run_hears_that_its_job_has_ended(slurm, tmp_path):
    program("mpiexec.openmpi")
    template = tmp_path / "job.sh"
    template.write_text(
        "#!/bin/bash\n#SBATCH --ntasks={n} --nodes=2 --output=/dev/null\n"
        "export WORD=${SLURM_NTASKS}\n{engines}\n"
    )
    with dl.Cluster(2, **slurm.options(template=template, mpi="openmpi")) as cluster:
        assert where(cluster, "WORD") == (["ant", "bee"], {"Open MPI"}, {"3"})
        run = cluster.submit(one_module("print('up', flush=True); diel.tuples.take('x')"))
        until(lambda: "up" in run.output)
        slurm.run("scancel", *slurm.jobs("%i"))
        with pytest.raises(dl.WorkerLostError, match=r"Slurm job \d+ has ended"):
            run.wait()


def test_srun_is_a_launcher_too_and_is_caught_when_it_does_not_suit_the_library(slurm):
    options = slurm.options(mpi=program("srun"), setup="export SLURM_MPI_TYPE=pmi2")
    with dl.Cluster(3, **options) as cluster:
        assert set(where(cluster)[0]) == {"ant", "bee"}
    with pytest.raises(dl.ClusterError, match="MPI world of 1, not 2"):
        dl.Cluster(1, **slurm.options(mpi=program("srun"))).start()


INSIDE = """
import json, subprocess, time, diel_ipy as dl
found = {}
for launcher in ("slurm", "local"):
    flow = dl.Workflow()
    flow.module("m", lambda diel: diel.allreduce(1), size=3)
    with dl.Cluster(3, launcher=launcher) as cluster:
        assert cluster.run(flow, quiet=True).results["m"] == [3] * 3
        pilots = cluster.pilots.values()
        found[launcher] = sorted({pilot.host for pilot in pilots})
        found.setdefault("left", max(pilot.ends_at for pilot in pilots) - time.time())
found["jobs"] = subprocess.check_output(["squeue", "-h", "-o%T"], text=True).split()
print(json.dumps(found))
"""


def test_a_kernel_inside_an_allocation_uses_it_and_leaves_it_running(slurm):
    step = ["srun", "--mpi=pmi2", "--nodes=1", "--ntasks=1", sys.executable, "-c", INSIDE]
    output = slurm.hosts.shared / "inside.out"
    slurm.run(
        "sbatch", "--ntasks=4", "--time=5", f"--output={output}", f"--wrap={shlex.join(step)}"
    )
    until(lambda: not slurm.jobs(), 120)
    assert output.read_text().rstrip().endswith("}"), output.read_text()
    found = json.loads(output.read_text().splitlines()[-1])
    assert 0 < found.pop("left") <= 300
    assert found == {"slurm": ["ant", "bee"], "local": ["ant"], "jobs": ["RUNNING"]}
