"""The last line of a job script: it finds the site's MPI, and runs a keeper for each rank."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from diel_ipy.cluster import guard, mpis
from diel_ipy.cluster.jobs.batch import BATCH_SYSTEMS
from diel_ipy.cluster.jobs.lifeline import HEAD, Cut, Lifeline, Orders
from diel_ipy.engine.leftovers import remove_leftovers
from diel_ipy.errors import ClusterError


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        line = Lifeline(HEAD)
    except ClusterError as error:
        sys.exit(str(error))
    guard.adopt_orphans()
    since = time.time()
    folder = Path(tempfile.mkdtemp(prefix="diel-"))
    try:
        try:
            mpiexec = _start(line.orders, folder)
        except ClusterError as error:
            line.fail(f"on {line.host}, {error}")
            return 1
        try:
            while mpiexec.poll() is None:
                line.pause()
            return mpiexec.returncode
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                mpiexec.wait(2)  # for the keepers to clear up
    except Cut:
        return 0
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        guard.kill_descendants()
        for made in (folder, line.folder):  # a keeper that was still starting had no time to
            shutil.rmtree(made, ignore_errors=True)
        remove_leftovers(since)


def _start(orders: Orders, folder: Path) -> subprocess.Popen[bytes]:
    setup, system = orders.setup, BATCH_SYSTEMS.get(orders.setup.launcher)
    hosts = [] if system else setup.spread(orders.workers)  # mpiexec reads a batch job's itself
    mpi = mpis.find(setup.mpi, alone=len(system.hosts() if system else hosts) <= 1)
    mpi.check()
    for name in mpis.inherited(os.environ):
        del os.environ[name]
    os.environ.update(mpi.environment(folder))
    if "SLURM_STEP_ID" in os.environ:
        _leave_step()
    keeper = [sys.executable, "-P", "-m", f"{__package__}.keeper"]
    command = [str(mpi.mpiexec), "-n", str(orders.workers + 1), *mpi.options(hosts), *keeper]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/")  # which all hosts have


def _leave_step() -> None:
    """Jupyter was started by srun. Have mpiexec see the whole job, and share it with that step."""
    for name, jobs in [
        ("NNODES", "NUM_NODES"),
        ("NODELIST", "NODELIST"),
        ("TASKS_PER_NODE", "CPUS_PER_NODE"),
    ]:
        os.environ[f"SLURM_{name}"] = os.environ.get(f"SLURM_JOB_{jobs}", "")
    for name in list(os.environ):
        if re.match(r"SLURM_(NTASKS|NPROCS|CPU_BIND|DISTRIBUTION)", name):
            del os.environ[name]
    os.environ["SLURM_OVERLAP"] = "1"


if __name__ == "__main__":
    sys.exit(main())
