"""The PBS launcher, against stand-ins for qsub, qstat and qdel. No real server is involved."""

import os
import time

import pytest
from hosts.sightings import where
from support import until

import diel_ipy as dl
from diel_ipy.cluster.jobs.batch import Pbs
from diel_ipy.cluster.setup import Setup

COMMANDS = {
    "qsub": """
        for script; do :; done
        cp "$script" script
        grep -q -- '-q absent' script && { echo 'qsub: Unknown queue' >&2; exit 170; }
        echo Q > state
        if ! grep -q -- '-q closed' script; then
            echo R > state; hostname > nodes
            PBS_JOBID=17.head PBS_NODEFILE=$PWD/nodes bash script > /dev/null 2>&1 &
        fi
        echo 17.head""",
    "qstat": """
        [ -e state ] || { echo "qstat: Unknown Job Id $2" >&2; exit 153; }
        printf 'Job Id: %s\\n    job_state = %s\\n' "$2" "$(cat state)"
        printf '    resources_used.walltime = 00:10:00\\n    Resource_List.walltime = 01:30:00\\n'
        printf '    comment = Not Running: Queue not st\\n\\tarted.\\n'""",
    "qdel": 'echo "$@" > deleted; rm state',
}
OPTIONS = {"launcher": "pbs", "address": "127.0.0.1"}


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name, text in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {tmp_path}\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path


def test_the_script_asks_for_one_mpi_job_and_runs_the_engines(server):
    options = {"queue": "workq@head", "account": "a b", "walltime": "90m", **OPTIONS}
    with dl.Cluster(2, **options) as cluster:
        assert where(cluster, "PBS_JOBID")[2] == {"17.head"}
        assert all(4700 < p.ends_at - time.time() <= 4800 for p in cluster.pilots.values())
    assert (server / "deleted").read_text() == "17.head\n"
    assert (server / "script").read_text().splitlines()[:11] == [
        "#!/bin/bash",
        "#PBS -N diel-local",
        "#PBS -q workq@head",
        "#PBS -A 'a b'",
        "#PBS -l walltime=01:30:00",
        "#PBS -l select=3:ncpus=1:mpiprocs=1",
        "#PBS -S /bin/bash",
        "#PBS -j oe",
        "#PBS -o /dev/null",
        "#PBS -r n",
        "#PBS -V",
    ]


def test_hosts_become_chunks():
    directives = Pbs().directives(Setup.of(launcher="pbs", hosts="a,b:3"), 4, "x")
    assert "#PBS -l select=1:host=a:ncpus=2:mpiprocs=2+1:host=b:ncpus=3:mpiprocs=3" in directives


def test_a_queued_job_shows_its_comment_and_a_rejected_one_qsubs_words(server):
    cluster = dl.Cluster(1, queue="closed", **OPTIONS).start(wait=False)
    until(lambda: "17.head is queued (Not Running: Queue not started.)" in repr(cluster.status()))
    cluster.stop()
    assert not (server / "state").exists()
    with pytest.raises(dl.ClusterError, match="PBS job was rejected:\n  qsub: Unknown queue"):
        dl.Cluster(1, queue="absent", **OPTIONS).start()


def test_a_machine_without_pbs_says_so(monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    with pytest.raises(dl.ClusterError, match="qsub is not on the PATH"):
        dl.Cluster(1, **OPTIONS).start()
