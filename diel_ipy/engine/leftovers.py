"""What MPI leaves on a host when it is killed. This imports no MPI."""

from __future__ import annotations

import fcntl
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

_DYING = 0.25
"""Seconds for ranks that mpiexec has just killed to let go."""


def remove_leftovers(since: float) -> None:
    """Killed, MPICH leaves its shared memory, and hydra a note that MPI_Init can do without.

    Neither names its job, and after an abort no process is left to ask. So these are this user's
    files from the job's lifetime, without any memory that a live job has.
    """
    deadline = time.monotonic() + _DYING
    for path in Path("/dev/shm").glob("mpich_*"):
        with suppress(OSError):
            while _is_recent(path, since) and _is_held(path) and time.monotonic() < deadline:
                time.sleep(0.01)
            if _is_recent(path, since) and not _is_held(path):
                path.unlink()
    for path in Path("/tmp").glob("hydra_hwloc_xmlfile_*"):
        with suppress(OSError):
            if _is_recent(path, since):
                path.unlink()


def _is_recent(path: Path, since: float) -> bool:
    """An empty file is still being made."""
    status = path.stat()
    return status.st_uid == os.getuid() and status.st_ctime >= since - 0.02 and status.st_size > 0


def _is_held(path: Path) -> bool:
    """Linux refuses a lease on a file that anyone has open or mapped, even in another container."""
    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO, the default, would kill us
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except BlockingIOError:
            return True
    return False
