"""A worker's log of what it sends over recorded boundaries.

An HDF5 file takes one writer, and does not survive that writer's death. So each worker appends to
a plain log of its own, and the logs are gathered into the file when the run has ended, in any way.
"""

from __future__ import annotations

import os
import secrets
import struct
import time
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from diel_ipy.executive.facts import LaunchKey
from diel_ipy.records.hdf5.arrays import Array
from diel_ipy.workflow import Who
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan

LINK = ("boundary", "sender", "sender_rank", "receiver", "receiver_rank", "down", "start", "bytes")
ROW = ("group", "member", "iteration", "position", "order")
HEADER = struct.Struct(f"<{len(LINK + ROW)}qd")
HEADERS = np.dtype([*((word, "<i8") for word in LINK + ROW), ("time", "<f8")])
LOGS = ".sends"


class SendLog:
    """One launch's hold on its worker's log. A send is with the system when `append` returns."""

    def __init__(self, options: Options, plan: Plan, key: LaunchKey, sender: Who) -> None:
        self._path = Path(options.data_folder, LOGS, _log_name(os.getpid()))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = self._path.open("ab", buffering=0)
        self._plan, self._launch, self._sender = plan, key[1:], sender
        self._order = count()

    def link(
        self, boundary: str, receiver: Who, down: bool = False, start: int = -1
    ) -> tuple[int, ...]:
        """Return the numbers by which the log knows a channel.

        `start` is its first point, if a resize can change that. A whole module has rank -1.
        """
        modules, ends = self._plan.modules, (self._sender, receiver)
        numbers = [
            n
            for module, rank in ends
            for n in (modules.index(module), -1 if rank is None else rank)
        ]
        return list(self._plan.boundaries).index(boundary), *numbers, down, start

    def append(self, link: tuple[int, ...], values: Array) -> None:
        header = HEADER.pack(*link, values.nbytes, *self._launch, next(self._order), time.time())
        start = self._file.tell()
        try:
            for data in (header, np.ascontiguousarray(values).reshape(-1).view(np.uint8).data):
                while data:
                    data = data[self._file.write(data) :]
        except OSError:
            self._file.truncate(start)  # or later sends could not be found
            self._file.seek(start)
            raise

    def close(self) -> None:
        self._file.close()


@cache
def _log_name(pid: int) -> str:
    return f"{pid}-{secrets.token_hex(6)}"  # hosts share the folder
