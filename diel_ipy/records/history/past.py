"""Reading the job database."""

from __future__ import annotations

import json
import time
import warnings
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from diel_ipy.errors import DielError, WorkflowError, counted
from diel_ipy.records.history import database
from diel_ipy.records.history.scribe import scribe
from diel_ipy.records.launches import RingRecord
from diel_ipy.workflow import checks

_COLUMNS = "id, number, host, pid, folder, modules, seed, launches, began, seconds, started, done"
_SHOWN = 20


@dataclass(frozen=True, repr=False)
class PastRun:
    id: int
    """Its number in the database. `number` is the one that it had in its own process."""
    number: int
    host: str
    pid: int
    folder: str
    modules: str
    seed: int
    launches: int
    """How many were planned. Of those, `started` started, and `done` ended well."""
    began: float
    seconds: float
    """Of a run that is going on or was killed, up to when it was last written."""
    started: int
    done: int
    error: str | None
    state: str
    """As on a `Run`, or "killed" if its process ended before it did."""
    database: Path

    @cached_property
    def rings(self) -> list[RingRecord]:
        """Those that are still kept, in the order in which they started."""
        query = "SELECT * FROM rings WHERE run = ? ORDER BY place"
        return [_ring(*row[2:]) for row in database.select(self.database, query, self.id)]

    def __repr__(self) -> str:
        lines = [
            f"{self.id}: {self.state} after {_duration(self)}, begun {_date(self.began)}",
            f"run {self.number} of process {self.pid} on {self.host}, in {self.folder}",
            f"launches: {self.launches:,} planned, {self.started:,} started, {self.done:,} done;"
            f" seed {self.seed}",
        ]
        notable = sorted(self.rings, key=lambda ring: ring.outcome == "done")[:_SHOWN]
        if notable:
            heads = ("module", "member", "iteration", "site", "workers", "outcome")
            rows = [self._cells(ring) for ring in notable]
            lines += ["", _table([(*heads, "states, at seconds from the start"), *rows])]
        if (more := len(self.rings) - len(notable)) > 0:
            lines.append(f"... and {more:,} more, in dl.history({self.id}).rings")
        if (lost := self.started - len(self.rings)) > 0:
            lines.append(f"The database no longer has {lost:,} of its rings.")
        return "\n".join([*lines, "", self.error] if self.error else lines)

    def _cells(self, ring: RingRecord) -> tuple[str, ...]:
        going = ring.outcome == "running" and self.state not in ("running", "paused")
        return (
            *(ring.module, str(ring.member), str(ring.iteration), ring.site),
            _short(",".join(map(str, ring.workers)), 24),
            self.state if going else ring.outcome,
            ", ".join(f"{name} {seconds:.3f}" for name, seconds in ring.states),
        )


class History(list[PastRun]):
    """Runs, oldest first. It prints as a table."""

    def __repr__(self) -> str:
        if not self:
            return "No runs have been recorded."
        rows = [
            (
                *(str(run.id), _date(run.began), run.state, _duration(run)),
                *(f"{run.done:,}/{run.launches:,}", _short(run.modules, 30)),
                (run.error or "").partition(":")[0],
            )
            for run in self
        ]
        return _table([("id", "began", "state", "took", "launches", "modules", "error"), *rows])


@overload
def history(run: None = None, *, last: int = ...) -> History: ...
@overload
def history(run: int, *, last: int = ...) -> PastRun: ...
def history(run: int | None = None, *, last: int = 20) -> History | PastRun:
    """Return this user's `last` runs, from all processes; or the one whose id is `run`."""
    last = checks.count(last, "the number of runs to list")
    run = None if run is None else checks.count(run, "the id of a run", most=2**63 - 1)
    if (choice := database.chosen()) == database.OFF:
        raise DielError(f"no runs are recorded while {database.VARIABLE} is 'off'. Unset it.")
    problem, path = scribe().flush(choice), database.path_of(choice)
    found = _runs(path, "ORDER BY id DESC LIMIT ?", last) if run is None else _one(path, run)
    if problem:
        warnings.warn(problem, stacklevel=2)
    if run is None:
        return History(reversed(found))
    if not found:
        [(count, first, newest)] = database.select(
            path, "SELECT count(*), min(id), max(id) FROM runs"
        ) or [(0, 0, 0)]
        kept = f"{counted(count, 'run')}" + f", with ids from {first} to {newest}" * bool(count)
        raise WorkflowError(f"the history has no run {run}. It has {kept}.")
    return found[0]


def _one(path: Path, run: int) -> list[PastRun]:
    return _runs(path, "WHERE id = ?", run)


def _runs(path: Path, clause: str, value: int) -> list[PastRun]:
    query = f"SELECT {_COLUMNS}, error, state, owner FROM runs"
    found = []
    for row in database.select(path, f"{query} {clause}", value):
        if row[-2] in ("running", "paused") and not scribe().owners.is_alive(path, row[-1]):
            # It may have ended in good order since it was read.
            [row] = database.select(path, f"{query} WHERE id = ?", row[0]) or [row]
            row = (*row[:-2], "killed" if row[-2] in ("running", "paused") else row[-2], row[-1])
        fields: tuple[Any, ...] = (*row[:-1], path)
        found.append(PastRun(*fields))
    return found


def _ring(*row: Any) -> RingRecord:
    module, group, member, iteration, site, workers, states, times, sizes = row
    ring = RingRecord(
        *(module, group, member, iteration, site, tuple(map(int, workers.split()))),
        *(tuple(states.split()), array("d", times)),
    )
    if sizes:
        ring.sizes = tuple((seconds, tuple(workers)) for seconds, workers in json.loads(sizes))
    return ring


def _date(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def _duration(run: PastRun) -> str:
    seconds = time.time() - run.began if run.state in ("running", "paused") else run.seconds
    text = f"{seconds:.3g} s" if seconds < 999 else f"{seconds:,.0f} s"
    return f"over {text}" if run.state == "killed" else text


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
