"""A doorbell, so that a process can sleep and yet wake at once when MPI has a message for it."""

from __future__ import annotations

import contextlib
import os
import select
from pathlib import Path


class Bell:
    """A named pipe. Its owner and those who ring it, on the same host, all open the same path."""

    def __init__(self, path: Path) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def fileno(self) -> int:
        return self._pipe

    def ring(self) -> None:
        try:  # noqa: SIM105  (this is a hot path)
            os.write(self._pipe, b"!")
        except BlockingIOError:  # it is full of rings already
            pass

    def clear(self) -> None:
        try:  # noqa: SIM105
            os.read(self._pipe, 65536)
        except BlockingIOError:
            pass

    def sleep(self, seconds: float) -> bool:
        """Sleep until it rings, or for `seconds`, and return whether it rang."""
        rang = bool(select.select([self._pipe], [], [], seconds)[0])
        if rang:
            self.clear()
        return rang
