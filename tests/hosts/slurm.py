"""A real Slurm, whose two nodes are the test hosts. The tests are on its login node."""

import os
import shutil
import subprocess

import pytest
from support import missing, program, until

SETTINGS = """\
ClusterName=tests
SlurmctldHost=ant({ant})
SlurmUser=root
AuthInfo=socket={shared}/munge.socket
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
SlurmctldLogFile={shared}/slurmctld.log
SlurmdLogFile={shared}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=ant NodeAddr={ant} CPUs=3
NodeName=bee NodeAddr={bee} CPUs=3
PartitionName=main Nodes=ALL Default=YES MaxTime=60 State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""


def _daemon(name):
    return shutil.which(name, path="/usr/sbin:/usr/bin") or missing(f"{name} is not installed")


class Slurm:
    """`slurm.options()` are the options of `Cluster` or `add_site`."""

    def __init__(self, hosts):
        self.hosts, shared = hosts, hosts.shared
        self.environment = {
            "SLURM_CONF": f"{shared}/slurm.conf",
            "XDG_CACHE_HOME": f"{shared}/cache",
        }
        addresses = {host.name: host.address for host in hosts}
        (shared / "slurm.conf").write_text(SETTINGS.format(shared=shared, **addresses))
        (key := shared / "munge.key").write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{kind}-file=/run/munged.{kind}" for kind in ("pid", "seed")]
        socket = shared / "munge.socket"
        hosts["ant"].start(
            _daemon("munged"), "-F", "--force", f"--key-file={key}", f"--socket={socket}", *files
        )
        until(socket.exists)
        environment = {"PATH": os.defpath, **self.environment}
        hosts["ant"].start(_daemon("slurmctld"), "-D", env=environment)
        until(lambda: hosts["ant"].listens(6817))
        for host in hosts:
            host.start(_daemon("slurmd"), "-D", env=environment)
        until(lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%D %t") == "2 idle")

    def options(self, **more):
        return {"launcher": "slurm", "address": self.hosts.address, **more}

    def run(self, name, *arguments):
        command, environment = [program(name), *map(str, arguments)], os.environ | self.environment
        return subprocess.check_output(command, env=environment, text=True).strip()

    def jobs(self, fields="%T"):
        """Return a line for each job that waits for nodes, or holds some."""
        return self.run("squeue", "-h", "-o", fields).splitlines()


@pytest.fixture(scope="session")
def _slurm(hosts):
    return Slurm(hosts)


@pytest.fixture
def slurm(_slurm, monkeypatch):
    for name, value in _slurm.environment.items():
        monkeypatch.setenv(name, value)
    yield _slurm
    _slurm.run("scancel", "--user=root")
    until(lambda: not _slurm.jobs())
