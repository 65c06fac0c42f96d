"""Whether the process that began a run is still there.

Each process holds a lock on a byte of its own, in an empty file beside the database, and the system
frees it when the process ends in any way. Unlike a process id, that is never used again, and can be
seen from another host or container that shares the folder.
"""

from __future__ import annotations

import fcntl
import os
import secrets
import threading
from pathlib import Path


class Owners:
    def __init__(self) -> None:
        self.me = secrets.randbits(62)
        self._held: dict[tuple[int, int], int] = {}
        """Never closed, since closing any descriptor of a file frees the process's locks on it."""
        self._lock = threading.Lock()

    def announce(self, database: Path) -> None:
        path = _beside(database)
        with self._lock:
            if not (path.exists() and _identity(path) in self._held):
                held = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                try:
                    fcntl.lockf(held, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(self.me))
                except OSError:
                    os.close(held)
                    raise
                self._held[_identity(held)] = held

    def is_alive(self, database: Path, owner: int) -> bool:
        if owner == self.me:
            return True
        path = _beside(database)
        with self._lock:
            try:
                if (held := self._held.get(_identity(path))) is not None:
                    return _is_locked(held, owner)
                with path.open("rb") as file:
                    return _is_locked(file.fileno(), owner)
            except OSError:
                return False


def _is_locked(descriptor: int, owner: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _byte(owner))
    except (BlockingIOError, PermissionError):
        return True
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, _byte(owner))
    return False


def _beside(database: Path) -> Path:
    return Path(f"{os.path.realpath(database)}-owners")


def _byte(owner: int) -> int:
    return owner % (2**31 - 1)  # some network file systems lock no further


def _identity(file: Path | int) -> tuple[int, int]:
    facts = os.stat(file)
    return facts.st_dev, facts.st_ino
