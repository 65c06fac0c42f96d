"""What Slurm and PBS each call things: their directives, and their answers about a job."""

from __future__ import annotations

import math
import os
import re
import subprocess
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from diel_ipy.cluster.setup import Setup
from diel_ipy.cluster.setup_values import seconds


class Standing(NamedTuple):
    phase: str
    """"queued", "running" or "over"."""
    words: str = ""
    """The batch system's own."""
    seconds_left: float | None = None


class Slurm:
    name, launcher = "Slurm", "SlurmEngineSetLauncher"
    submit, cancel = ("sbatch",), "scancel"
    job_variable, job_id = "SLURM_JOB_ID", r"(?m)^(?:Submitted batch job )?(\d+)\b"

    def directives(self, setup: Setup, workers: int, name: str) -> list[str]:
        options = {
            "job-name": name,
            "partition": setup.queue,
            "account": setup.account,
            "time": setup.walltime and _clock(setup.walltime),
            "nodelist": ",".join(host.name for host in setup.hosts),
        }
        if not setup.template:
            options |= {"ntasks": workers + 1, "output": "/dev/null", "export": "ALL"}
        lines = [f"--{key}={quote(str(value))}" for key, value in options.items() if value]
        return [f"#SBATCH {line}" for line in [*lines, "--no-requeue"]]

    def standing(self, job: str) -> Standing | None:
        """Return None if the batch system did not answer."""
        said = _ask("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T|%L|%r")
        if said == "" or "Invalid job id" in (said or ""):
            return Standing("over")
        if not (match := re.search(r"(?m)^([A-Z_]+)\|(.*?)\|(.*)", said or "")):
            return None
        state, left, reason = match.groups()
        if state in ("PENDING", "CONFIGURING", "REQUEUED", "RESV_DEL_HOLD"):
            return Standing("queued", "" if reason == "None" else reason)
        if state in ("RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"):
            return Standing("running", state, seconds(left))
        return Standing("over", state if reason == "None" else f"{state}, {reason}")

    def hosts(self) -> list[str]:
        """Return the hosts of the job that this process is in."""
        nodes = os.environ.get("SLURM_JOB_NODELIST", "")
        return (_ask("scontrol", "show", "hostnames", nodes) or "").split()


class Pbs:
    name, launcher = "PBS", "PBSEngineSetLauncher"
    submit, cancel = ("qsub", "-f"), "qdel"  # without -f, qsub leaves a process behind
    job_variable, job_id = "PBS_JOBID", r"(?m)^(\d+(?:\.[\w.@-]+)?)\s*$"

    def directives(self, setup: Setup, workers: int, name: str) -> list[str]:
        walltime = setup.walltime and f"walltime={_clock(setup.walltime)}"
        options = [("N", name), ("q", setup.queue), ("A", setup.account), ("l", walltime)]
        chunks = [f"1:host={host}:ncpus={n}:mpiprocs={n}" for host, n in setup.spread(workers)]
        if chunks or not setup.template:
            options += [("l", f"select={'+'.join(chunks) or f'{workers + 1}:ncpus=1:mpiprocs=1'}")]
        if not setup.template:
            options += [("S", "/bin/bash"), ("j", "oe"), ("o", "/dev/null")]
        lines = [f"-{key} {quote(str(value))}" for key, value in options if value]
        return [f"#PBS {line}" for line in [*lines, "-r n", *["-V"] * (not setup.template)]]

    def standing(self, job: str) -> Standing | None:
        said = (_ask("qstat", "-f", job) or "").replace("\n\t", "")  # long values are folded
        if "Unknown Job Id" in said or "Job has finished" in said:
            return Standing("over")
        facts = dict(re.findall(r"(?m)^\s+([\w.]+) = (.*)$", said))
        if not (state := facts.get("job_state")):
            return None
        if state in "QHWTM":
            return Standing("queued", facts.get("comment", ""))
        if state in "RSU":
            limit = seconds(facts.get("Resource_List.walltime"))
            used = seconds(facts.get("resources_used.walltime")) or 0.0
            return Standing("running", "running", limit and limit - used)
        return Standing("over", facts.get("comment", ""))

    def hosts(self) -> list[str]:
        file = os.environ.get("PBS_NODEFILE")
        return sorted(set(Path(file).read_text().split())) if file else []


BATCH_SYSTEMS: dict[str, Slurm | Pbs] = {"slurm": Slurm(), "pbs": Pbs()}


def allocation(setup: Setup) -> str | None:
    """Return the job that the kernel is in, unless `setup` asks for a job of its own."""
    system = BATCH_SYSTEMS.get(setup.launcher)
    asks = setup.queue or setup.account or setup.walltime or setup.template or setup.hosts
    return os.environ.get(system.job_variable) if system and not asks else None


def _clock(span: float) -> str:
    minutes, rest = divmod(math.ceil(span), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def _ask(*command: str) -> str | None:
    try:
        done = subprocess.run(command, capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return (done.stdout + done.stderr).decode(errors="replace").rstrip()
