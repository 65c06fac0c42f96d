"""Keeping an mpiexec of our own to loopback. This imports no MPI.

Open MPI's and hydra's listen on every interface, even for one host, and no setting stops that. So
we borrow their sockets, as Linux lets a process do with its descendants', and tie those to `lo`.
"""

from __future__ import annotations

import ctypes
import ipaddress
import os
import socket
import sys
import time
import warnings
from contextlib import suppress

import psutil

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438


class Confinement:
    """For the launchers between the process `root`, or a descendant of it, and their ranks."""

    def __init__(self, root: int) -> None:
        self._root, self._due, self._done = root, 0.0, False
        self._pause = 0.02

    def attend(self, now: bool = False) -> None:
        """Call this often. It acts once there is a rank, when the launchers have met each other."""
        if self._done or not (now or time.monotonic() > self._due):
            return
        self._pause *= 1.1  # some launchers never show a rank
        self._due = time.monotonic() + self._pause
        for launcher in self._launchers():
            self._done = True
            with suppress(psutil.Error, ProcessLookupError):
                _confine(launcher)

    def _launchers(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            root = psutil.Process(self._root)
            for rank in filter(_is_rank, root.children(recursive=True)):
                if root in (above := rank.parents()):
                    return [one for one in above[: above.index(root) + 1] if not _is_rank(one)]
        return []


def _is_rank(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return not {"PMI_RANK", "PMIX_RANK"}.isdisjoint(process.environ())
    return False


def _confine(launcher: psutil.Process) -> None:
    for port in launcher.net_connections("tcp"):
        if port.status == "LISTEN" and not ipaddress.ip_address(port.laddr[0]).is_loopback:
            try:
                with socket.socket(fileno=_borrow(launcher.pid, port.fd)) as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            except OSError as error:
                if port in launcher.net_connections("tcp"):  # or it has closed meanwhile
                    warnings.warn(
                        f"{launcher.name()} listens on every interface, and this system does not"
                        f" let it be kept to loopback ({error.strerror}). On a network that you do"
                        " not trust, use a firewall, or --mpi mpich, which opens no port.",
                        stacklevel=1,
                    )


def _borrow(pid: int, descriptor: int) -> int:
    """Return a copy of another process's descriptor."""
    process = _system_call(_PIDFD_OPEN, pid, 0)
    try:
        return _system_call(_PIDFD_GETFD, process, descriptor, 0)
    finally:
        os.close(process)


def _system_call(*words: int) -> int:
    if sys.platform != "linux":
        raise OSError(0, "that needs Linux")
    if (result := ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, words))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return int(result)
