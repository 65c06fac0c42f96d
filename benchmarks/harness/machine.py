"""The hardware and versions that a set of figures belongs to."""

import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path

import psutil

_OURS = ("mpich", "mpi4py", "numpy", "numba", "ipyparallel")
_PEERS = ("ray", "dask", "parsl", "redis", "muscle3", "mpi4py-fft", "devito")


def cores():
    return len(os.sched_getaffinity(0))


def describe(peers):
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = {"Python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _OURS}
    folders = [str(folder) for folder in Path(peers).glob("lib/python*/site-packages")]
    for name in _PEERS:
        for found in importlib.metadata.distributions(name=name, path=folders):
            versions["redis-py" if name == "redis" else name] = found.version
    for name, command in (("Redis", "redis-server --version"), ("gcc", "gcc -dumpfullversion")):
        status, text = subprocess.getstatusoutput(command)
        if not status:
            versions[name] = text.rpartition(" v=")[2].split()[0]
    return {
        "processor": next(models, platform.machine()),
        "cores": cores(),
        "memory": psutil.virtual_memory().total,
        "versions": versions,
    }
