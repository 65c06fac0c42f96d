"""Runs a command, and leaves nothing of it once the kernel has gone or has said to stop.

    python guard.py KERNEL_PID FOLDER NAME COMMAND...

It polls for its parent: a pipe would stay open in any child that the kernel has forked.
At its end it runs the shell script FOLDER/NAME.farewell, if there is one.
It is run as a file, so that it need not import the package.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

_BECOME_SUBREAPER = 36
_SEGMENTS = ("/dev/shm/mpich_", "/dev/shm/vader_segment", "/dev/shm/sm_segment")


def main(kernel: int, folder: str, name: str, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        adopt_orphans()
        os.chdir(folder)
        child = os.posix_spawnp(command[0], command, os.environ)
        while os.getppid() == kernel:
            time.sleep(0.1)
            if child in reap():
                Path(f"{name}.ended").touch()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_descendants()
        take_leave(Path(folder, f"{name}.farewell"))
        shutil.rmtree(folder, ignore_errors=True)


def take_leave(farewell: Path) -> None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        script = farewell.read_text()
        farewell.unlink()
        subprocess.run(["/bin/sh", "-c", script], cwd="/", capture_output=True, timeout=60)


def adopt_orphans() -> None:
    """Keep them among our descendants."""
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_BECOME_SUBREAPER, 1, 0, 0, 0)


def reap() -> dict[int, int]:
    """Return how each child or orphan that has just ended did so, as a shell would."""
    statuses = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
            statuses[ended[0]] = status if status >= 0 else 128 - status
    return statuses


def kill_descendants() -> None:
    import psutil

    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.suspend()
        for process in descendants:
            with contextlib.suppress(OSError):  # a rank that is still starting has not unlinked it
                for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
                    if any(segment in line for segment in _SEGMENTS):
                        Path(line[line.index("/dev/shm/") :]).unlink(missing_ok=True)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(-1, 0)
        reap()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
