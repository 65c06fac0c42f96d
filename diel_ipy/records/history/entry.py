"""One run on its way into the job database: what has been written of it, and what is due."""

from __future__ import annotations

import json
import os
import time
import weakref
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from diel_ipy.executive.facts import LaunchKey
from diel_ipy.records.history import database
from diel_ipy.records.launches import RingRecord
from diel_ipy.records.mirror import Mirror

if TYPE_CHECKING:
    from sqlite3 import Connection

_BATCH = 500
"""The rings that are read in one hold of the mirror's lock, which the run's own thread needs."""
_RINGS_AT_ONCE = 20_000
"""The most in one transaction, so that other processes get their turn."""
_STALE = 60.0
"""Seconds after which a run's duration is written again, in case it is killed."""
_LONGEST_TEXT = 2000
_PUT_RUN = """
    INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (owner, number) DO UPDATE SET (began, seconds, state, started, done, error) = (
        excluded.began, excluded.seconds, excluded.state, excluded.started, excluded.done,
        excluded.error
    )"""


class _Standing(NamedTuple):
    began: float
    seconds: float
    state: str
    started: int
    done: int
    error: str | None


class _Written(NamedTuple):
    standing: _Standing | None = None
    rings: int = 0
    """How many, in the order in which they started."""
    unsettled: dict[int, tuple[LaunchKey, tuple[Any, ...]]] = {}  # noqa: RUF012
    """Those that may yet change, by their place in that order, with how they stood."""


class Entry:
    """It does not keep the mirror alive, since a run's results may be large."""

    def __init__(self, mirror: Mirror, choice: str) -> None:
        self.choice, self.rings, self._lock = choice, mirror.rings, mirror.changed
        self._mirror, self._number, self._plan = weakref.ref(mirror), mirror.number, mirror.plan
        self._folder, self._seed = mirror.options.folder, mirror.options.seed
        self._last: _Standing | None = None
        self._written = self._pending = _Written()

    def end(self, mirror: Mirror) -> None:
        self._last = _standing(mirror)

    def abandon(self) -> None:
        """Count the run as cancelled, if it has begun and not ended."""
        if self.rings and (now := self._now()) and not self.ended:
            self._last = now._replace(state="cancelled")

    @property
    def is_behind(self) -> bool:
        """Whether the last transaction had no room for all the rings that there were."""
        return bool(self._written.standing and self._written.standing.started > self._written.rings)

    @property
    def ended(self) -> bool:
        return self._last is not None

    @property
    def finished(self) -> bool:
        """Whether all is written, or the run was dropped before it was ever submitted."""
        gone, written = self._mirror() is None, self._written
        if self._last is None:
            return gone
        return written.standing is self._last and written.rings >= len(self.rings)

    def is_due(self) -> bool:
        if self.ended or len(self.rings) > self._written.rings:
            return not self.finished
        if (before := self._written.standing) is None or (now := self._now()) is None:
            return False
        stale = now.seconds > before.seconds + _STALE
        return stale or now[2:] != before[2:] or bool(self._changed())

    def write(self, base: Connection, owner: int) -> None:
        """It counts as written only after `committed`."""
        if (standing := self._now()) is None:
            return
        first, unsettled = self._written.rings, dict(self._written.unsettled)
        with self._lock:
            new = list(self.rings)[first : first + _RINGS_AT_ONCE]
        due = [*self._changed(), *enumerate(new, first)]
        where = os.uname().nodename, os.getpid(), _text(self._folder)
        what = _text(" ".join(self._plan.modules)), self._seed, min(self._plan.launches, 2**63 - 1)
        base.execute(_PUT_RUN, (owner, self._number, *where, *what, *standing))
        which = "SELECT id FROM runs WHERE owner = ? AND number = ?"
        (run,) = base.execute(which, (owner, self._number)).fetchone()
        for start in range(0, len(due), _BATCH):
            rows = []
            with self._lock:
                for place, key in due[start : start + _BATCH]:
                    rows.append(_row(run, place, ring := self.rings[key]))
                    if ring.names[-2:] != ("Done", "Out"):  # one that failed may be tried again
                        unsettled[place] = key, _mark(ring)
                    elif place < first:
                        del unsettled[place]
            database.put_rings(base, rows)
        self._pending = _Written(standing, first + len(new), unsettled)

    def committed(self) -> None:
        self._written = self._pending

    def _now(self) -> _Standing | None:
        mirror = self._mirror()
        with self._lock:
            return self._last or (_standing(mirror) if mirror else None)

    def _changed(self) -> list[tuple[int, LaunchKey]]:
        unsettled = self._written.unsettled.items()
        return [(place, key) for place, (key, was) in unsettled if _mark(self.rings[key]) != was]


def _standing(mirror: Mirror) -> _Standing:
    seconds = mirror.seconds if mirror.over else time.time() - mirror.began
    error = _text(f"{type(mirror.error).__name__}: {mirror.error}") if mirror.error else None
    return _Standing(mirror.began, seconds, mirror.state, len(mirror.rings), mirror.done, error)


def _mark(ring: RingRecord) -> tuple[Any, ...]:
    return ring.names, ring.times[0], len(ring.sizes)


def _row(run: int, place: int, ring: RingRecord) -> tuple[Any, ...]:
    return (
        *(run, place, ring.module, ring.group, ring.member, ring.iteration, ring.site),
        *(_words(ring.workers), _words(ring.names), bytearray(ring.times)),
        json.dumps(ring.sizes) if ring.sizes else "",
    )


@lru_cache(maxsize=1024)
def _words(items: tuple[Any, ...]) -> str:
    return " ".join(map(str, items))


def _text(text: str) -> str:
    """A long error ends with its cause. SQLite takes no lone surrogate, which a path may have."""
    if len(text) > _LONGEST_TEXT:
        text = f"{text[: _LONGEST_TEXT // 2]} ... {text[-_LONGEST_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
