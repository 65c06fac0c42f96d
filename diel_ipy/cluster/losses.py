"""What runs are told when a rank has died, or would not stop."""

from __future__ import annotations

import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from diel_ipy.cluster.site_life import EngineSet, SiteLife
from diel_ipy.engine import traces
from diel_ipy.engine.batch_trace import noted_launch
from diel_ipy.errors import WorkerLostError
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey, Place, Position
from diel_ipy.records.launches import launch_label
from diel_ipy.records.mirror import Mirror
from diel_ipy.serialise.origins import is_installed

_FATAL = set(range(1, 14)) | {signal.SIGTERM, signal.SIGXCPU, signal.SIGSYS}
"""Any other status above 128 is more likely one of MPI's error codes than a signal."""
_CLOCKS = 2.0
"""Seconds by which a batch system may end a job earlier than we expect."""
RESTARTED = "The engines are being restarted."


class Remedy(NamedTuple):
    """What becomes of engines that cannot go on, in the words that runs are told."""

    renews: bool
    when_unsafe: str
    when_stuck: str
    afterwards: str
    """The last line of an error."""


RESTART = Remedy(
    True, ", so the engines will be restarted", ", so the engines are being restarted", RESTARTED
)


class Loss(NamedTuple):
    cause: str
    own: dict[int, WorkerLostError] = {}  # noqa: RUF012
    """The errors of the runs that had a part in it, which say more."""

    def error(self, run: int, afterwards: str) -> WorkerLostError:
        error = self.own.get(run) or WorkerLostError(f"this run lost its workers: {self.cause}.")
        error.args = (f"{error}\n{afterwards}".rstrip(),)
        return error


def locate(mirror: Mirror, site: str, world_rank: int) -> tuple[LaunchKey, int] | None:
    """Return the launch and rank that a run has on a rank of a site's MPI world."""
    for key in mirror.live:
        if (ring := mirror.rings[key]).site == site and world_rank - 1 in ring.workers:
            return key, ring.workers.index(world_rank - 1)
    return None


def salvage_output(mirror: Mirror, site: str, folder: Path) -> None:
    for key in sorted(key for key in mirror.live if mirror.rings[key].site == site):
        for rank, worker in enumerate(mirror.rings[key].workers):
            for stream in traces.STREAMS:
                if text := traces.unsent(folder, worker + 1, stream):
                    mirror.apply(m.Output(key, rank, stream, text))


def note_stuck(mirror: Mirror, stuck: m.Stuck, sites: Mapping[str, EngineSet]) -> str:
    """Record where the ranks that would not stop are, and return a sentence about them."""
    names: list[str] = []
    for name, engines in sites.items():
        here = [(k, r, number + 1) for k, r, (site, number) in stuck.ranks if site == name]
        engines.dump_stacks([world_rank for _, _, world_rank in here])
        engines.fetch_traces()
        here = [(mirror.move_on(k, noted_launch(engines.folder, w)), r, w) for k, r, w in here]
        _note_stacks(mirror, engines, here)
        names += [launch_label(mirror.plan, key, rank) for key, rank, _ in here]
    return f"{', '.join(names[:4])}{' and others' * (len(names) > 4)} did not stop in time"


def _note_stacks(
    mirror: Mirror, engines: EngineSet, ranks: Sequence[tuple[LaunchKey, int, int]]
) -> None:
    deadline = time.monotonic() + 0.15
    for key, rank, world_rank in ranks:
        while not _users_stack(engines.folder, world_rank) and time.monotonic() < deadline:
            time.sleep(0.002)
            engines.fetch_traces()
        seen = _last_seen(mirror, key, rank)
        stack = _users_stack(engines.folder, world_rank) or seen.stack
        mirror.apply(m.Stopped(Position(key, rank, stack, seen.wait)))


def inquest(site: SiteLife, engines: EngineSet, mirrors: Sequence[Mirror]) -> Loss:
    """Find out why a site's processes have ended."""
    of = "" if site.is_home else f" of site {site.name!r}"
    if site.is_expired(slack=_CLOCKS):
        return Loss(f"the wall time{of} is over")
    if fate := engines.fate():
        return Loss(fate if site.is_home else f"on site {site.name!r}, {fate}")
    if not (exit := engines.first_exit()):
        return Loss(
            f"MPI ended all its processes{of.replace(' of', ' on')}, as it does on MPI_Abort"
        )
    who = f"worker {exit[0] - 1}" if exit[0] else "the executive" if site.is_home else "the agent"
    cause, own = f"{who}{of} {ending(exit[1])}", {}
    if exit == (0, traces.FAULT) and (complaint := engines.last_complaint()):
        cause += f" ({complaint})"
    for mirror in mirrors:
        if found := _death(mirror, site, engines.folder, *exit):
            cause, own[mirror.number] = f"in run {mirror.number}, {found[0]}", found[1]
    return Loss(cause, own)


def _death(
    mirror: Mirror, site: SiteLife, folder: Path, world_rank: int, status: int
) -> tuple[str, WorkerLostError] | None:
    """Return a short cause and the full error, if the rank that died was working for this run."""
    if (found := locate(mirror, site.name, world_rank)) is None:
        return None
    found = mirror.move_on(found[0], noted_launch(folder, world_rank)), found[1]
    where = "" if site.is_home else f", on site {site.name!r},"
    cause = f"{launch_label(mirror.plan, *found)}{where} {ending(status)}"
    stack: Sequence[Place] = traces.dumped_stack(folder, world_rank)
    lines = [f"{cause}.", *mirror.places.traceback(stack)]
    if not stack and (place := mirror.places.innermost(_last_seen(mirror, *found).stack)):
        lines.append(f"  It was last seen at {place}")
    if status == 128 + signal.SIGKILL:
        lines.append("The system kills a process in this way when memory runs out.")
    error = WorkerLostError("\n".join(lines))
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
