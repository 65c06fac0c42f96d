"""What MPI leaves on a host when it is killed. This imports no MPI."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def remove_leftovers(since: float) -> None:
    """Killed, MPICH leaves its shared memory, and hydra a note that only MPI_Init reads."""
    left = set()
    for path in (*Path("/dev/shm").glob("mpich_*"), *Path("/tmp").glob("hydra_hwloc_xmlfile_*")):
        with suppress(OSError):
            status = path.stat()
            if status.st_uid == os.getuid() and status.st_ctime >= since - 0.02 and status.st_size:
                left.add(str(path))
    for maps in Path("/proc").glob("[0-9]*/maps") if left else ():
        with suppress(OSError):
            text = maps.read_text(errors="replace")
            left = {name for name in left if name not in text}
    for name in left:
        with suppress(OSError):
            os.unlink(name)
