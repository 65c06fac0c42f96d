"""Playing Slurm's part for a batch script, on this machine."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from diel_ipy.course.attempt import PATIENCE, NotYet


def tasks(script: Path) -> int:
    """Return how many processes the script asks for."""
    if not script.is_file():
        raise NotYet(f"There is no {script} here. Run the cells above this one first.")
    asked = re.findall(r"(?m)^#SBATCH\s+(?:--ntasks[= ]|-n ?)(\d{1,9})\b", script.read_text())
    if not asked:
        raise NotYet(f"{script} asks for no processes. It needs a line: #SBATCH --ntasks=N")
    return int(asked[-1])


def play(script: Path) -> None:
    """Run the script as its job would."""
    with subprocess.Popen(
        ["bash", script],
        env={**os.environ, "SLURM_NTASKS": str(tasks(script))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as job:
        try:
            said = job.communicate(timeout=PATIENCE)[0]
        except subprocess.TimeoutExpired:
            raise NotYet(f"The job had not ended after {PATIENCE} s, and was stopped.") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    if job.returncode:
        raise NotYet(f"The job ended with status {job.returncode}.\n\n{said[-2000:].rstrip()}")
