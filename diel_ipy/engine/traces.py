"""The files that a rank keeps in the site's folder, which tell of it when it no longer can."""

from __future__ import annotations

import re
import signal
import struct
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from diel_ipy.executive.facts import Place

HOME = "local"
"""The name of the site that has the executive."""
STREAMS = {"stdout": 1, "stderr": 2}
MAGIC, SENT = b"\0diel\0\0\0", struct.Struct("8sq")
"""A stream's file begins with `MAGIC`, and the offset up to which it has been passed on."""
FAULT = 70
"""The exit status of a rank whose own loop has failed."""
DUMP_SIGNAL = signal.SIGUSR2
"""Makes a rank write its stack, even from C code that holds the GIL."""

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


def first_exit(folder: Path) -> tuple[int, int] | None:
    """Return the first rank to have ended by itself, and its status as a shell gives it."""
    exits = [path for path in folder.glob("rank-*.exit") if path.stat().st_size]
    exits.sort(key=lambda path: path.stat().st_mtime_ns)
    found = [(int(path.stem.removeprefix("rank-") or 0), int(path.read_text())) for path in exits]
    return culprit(folder, found)


def culprit(folder: Path, exits: Sequence[tuple[int, int]]) -> tuple[int, int] | None:
    """Return the exit that led to the others. MPI can crash when a peer dies, and be seen first."""
    for rank, status in exits:
        stack = dumped_stack(folder, rank)
        in_users_code = stack and "diel_ipy" not in Path(stack[-1].filename).parts[-4:]
        if in_users_code or status not in (FAULT, 128 + signal.SIGSEGV):
            return rank, status
    return next(iter(exits), None)


def trace(folder: Path, rank: int, kind: str) -> Path:
    return folder / f"rank-{rank}.{kind}"


def unsent(folder: Path, rank: int, stream: str, most: int = 20_000) -> str:
    """Return the end of what a rank printed and did not live to pass on."""
    try:
        with trace(folder, rank, stream).open("rb") as file:
            magic, sent = SENT.unpack(file.read(SENT.size))
            file.seek(max(sent if magic == MAGIC else 0, file.seek(0, 2) - most))
            return file.read().decode(errors="replace")
    except (OSError, struct.error):
        return ""


def dumped_stack(folder: Path, rank: int) -> tuple[Place, ...]:
    """Return the stack that a rank wrote when it crashed or was signalled, outermost first."""
    try:
        text = trace(folder, rank, "stack").read_text(errors="replace")
    except OSError:
        return ()
    # Any thread may get the signal, so all write theirs. The user's code is under `call_user`.
    stacks = text.split("(most recent call first)")
    frames = _FRAME.findall(
        next((one for one in stacks[::-1] if " in call_user" in one), stacks[-1])
    )
    users = takewhile(lambda frame: frame[2] not in ("call_user", "serve"), frames)
    return tuple(Place(file, int(line), function, "") for file, line, function in users)[::-1]
