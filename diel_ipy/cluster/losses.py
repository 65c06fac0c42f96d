"""What runs are told when a rank has died, or would not stop."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path

from diel_ipy.engine import traces
from diel_ipy.errors import WorkerLostError
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey, Place, Position
from diel_ipy.records.launches import launch_label
from diel_ipy.records.mirror import Mirror
from diel_ipy.serialise.origins import is_installed

_FATAL = set(range(1, 14)) | {signal.SIGTERM, signal.SIGXCPU, signal.SIGSYS}
"""Any other status above 128 is more likely one of MPI's error codes than a signal."""
RESTARTED = "The engines are being restarted."


def locate(mirror: Mirror, world_rank: int) -> tuple[LaunchKey, int] | None:
    """Return the launch and rank that a run has on a rank of the MPI world."""
    for key in mirror.live:
        if world_rank - 1 in (workers := mirror.rings[key].workers):
            return key, workers.index(world_rank - 1)
    return None


def salvage_output(mirror: Mirror, folder: Path) -> None:
    for key in sorted(mirror.live):
        for rank, worker in enumerate(mirror.rings[key].workers):
            for stream in traces.STREAMS:
                if text := traces.unsent(folder, worker + 1, stream):
                    mirror.apply(m.Output(key, rank, stream, text))


def note_stuck(mirror: Mirror, stuck: m.Stuck, folder: Path, pilots: Sequence[traces.Pilot]) -> str:
    """Record where the ranks that would not stop are, and return a sentence about them."""
    here = [
        (k, r, number + 1)
        for k, r, (_, number) in stuck.ranks
        if pilots[number + 1].host == pilots[0].host
    ]
    for _, _, world_rank in here:
        with contextlib.suppress(OSError):
            os.kill(pilots[world_rank].pid, traces.DUMP_SIGNAL)
    deadline = time.monotonic() + 0.15
    for key, rank, world_rank in here:
        while not _users_stack(folder, world_rank) and time.monotonic() < deadline:
            time.sleep(0.002)
        seen = _last_seen(mirror, key, rank)
        stack = _users_stack(folder, world_rank) or seen.stack
        mirror.apply(m.Stopped(Position(key, rank, stack, seen.wait)))
    names = [launch_label(mirror.plan, key, rank) for key, rank, _ in stuck.ranks]
    return f"{', '.join(names[:4])}{' and others' * (len(names) > 4)} did not stop in time"


def death(
    mirror: Mirror, folder: Path, world_rank: int, status: int
) -> tuple[str, WorkerLostError] | None:
    """Return a short cause and the full error, if the rank that died was working for this run."""
    if (found := locate(mirror, world_rank)) is None:
        return None
    cause = f"{launch_label(mirror.plan, *found)} {ending(status)}"
    stack: Sequence[Place] = traces.dumped_stack(folder, world_rank)
    lines = [f"{cause}.", *mirror.places.traceback(stack)]
    if not stack and (place := mirror.places.innermost(_last_seen(mirror, *found).stack)):
        lines.append(f"  It was last seen at {place}")
    if status == 128 + signal.SIGKILL:
        lines.append("The system kills a process in this way when memory runs out.")
    error = WorkerLostError("\n".join([*lines, RESTARTED]))
    vars(error).update(module=mirror.rings[found[0]].module, rank=found[1])
    return cause, error


def ending(status: int) -> str:
    """Put a shell's exit status into words."""
    if status - 128 not in _FATAL:
        return f"ended its process with status {status}"
    number = signal.Signals(status - 128)
    return f"was killed by signal {number.value}, {number.name} ({signal.strsignal(number)})"


def _users_stack(folder: Path, world_rank: int) -> tuple[Place, ...]:
    """Return the dumped stack once it has a frame of the user's: it is written line by line."""
    stack = traces.dumped_stack(folder, world_rank)
    return () if all(is_installed(place.filename) for place in stack) else stack


def _last_seen(mirror: Mirror, key: LaunchKey, rank: int) -> Position:
    seen = (p for p in mirror.snapshot.positions if (p.key, p.rank) == (key, rank))
    return next(seen, Position(key, rank, ()))
