"""The launch that a worker has gone on to in a batch, for the kernel to read if it then dies."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

from diel_ipy.engine.traces import trace
from diel_ipy.executive.facts import LaunchKey

_KEY = struct.Struct("5q")


class BatchTrace:
    def __init__(self, folder: Path, rank: int) -> None:
        with trace(folder, rank, "launch").open("w+b", buffering=0) as file:
            file.write(bytes(_KEY.size))
            self._memory = mmap.mmap(file.fileno(), _KEY.size)

    def note(self, key: LaunchKey | None) -> None:
        _KEY.pack_into(self._memory, 0, *key or (0,) * 5)


def noted_launch(folder: Path, rank: int) -> LaunchKey | None:
    try:
        key = LaunchKey(*_KEY.unpack(trace(folder, rank, "launch").read_bytes()))
    except (OSError, struct.error):
        return None
    return key if key.run else None
