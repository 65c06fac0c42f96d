"""The thread that writes this process's runs to the job database, so that no run waits for it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time

from diel_ipy.errors import DielError, counted
from diel_ipy.records.history import database
from diel_ipy.records.history.entry import Entry
from diel_ipy.records.history.owners import Owners
from diel_ipy.records.mirror import Mirror

_EVERY, _RETRY = 0.5, 5.0
_MOST_RINGS_WAITING = 300_000
"""While the database cannot be written, runs wait in memory, up to about what it would keep."""


class Scribe:
    def __init__(self) -> None:
        self.owners = Owners()
        self._entries: dict[Entry, None] = {}
        self._writing, self._busy = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="diel-history", daemon=True)
        self._unstarted = threading.Lock()

    def enrol(self, mirror: Mirror, choice: str) -> None:
        self._entries[entry := Entry(mirror, choice)] = None
        mirror.recorders.append(entry.end)
        self._busy.set()
        if self._unstarted.acquire(blocking=False):
            self._thread.start()

    def flush(self, only: str | None = None) -> str:
        """Write all that is due, to `only` that database if given. Return what went wrong."""
        with self._writing:
            choices = {entry.choice for entry in list(self._entries)} if only is None else {only}
            problems = [problem for choice in choices if (problem := self._write(choice))]
            self._forget()
        return "\n".join(problems)

    def leave(self) -> None:
        """A run that is still going is about to be cancelled, as its cluster is stopped."""
        for entry in list(self._entries):
            entry.abandon()
        if problem := self.flush():
            print(f"diel: {problem}", file=sys.stderr)

    def _serve(self) -> None:
        pause = _EVERY
        while self._busy.wait():
            time.sleep(pause)
            pause = _RETRY if self.flush() else _EVERY
            self._busy.clear()
            if self._entries:
                self._busy.set()

    def _write(self, choice: str) -> str:
        due = [entry for entry in list(self._entries) if entry.choice == choice and entry.is_due()]
        try:
            while due:
                with database.writing(path := database.path_of(choice)) as base:
                    self.owners.announce(path)
                    for entry in due:
                        entry.write(base, self.owners.me)
                for entry in due:
                    entry.committed()
                due = [entry for entry in due if entry.is_behind]
        except (DielError, ImportError) as error:  # some builds of Python have no sqlite3
            return f"{counted(len(due), 'run')} could not be recorded: {error}"
        return ""

    def _forget(self) -> None:
        runs = rings = 0
        for entry in reversed(list(self._entries)):
            crowded = runs >= database.MOST_RUNS or rings > _MOST_RINGS_WAITING
            if entry.finished or (crowded and entry.ended):
                del self._entries[entry]
            else:
                runs, rings = runs + 1, rings + len(entry.rings)


_scribe = Scribe()


def scribe() -> Scribe:
    return _scribe


def enrol(mirror: Mirror) -> None:
    """Have a run recorded, from its first ring or else its end."""
    if (choice := database.chosen()) != database.OFF:
        _scribe.enrol(mirror, choice)


def _start_afresh() -> None:
    """A forked child has no thread and no locks, and its parent's runs are not its own."""
    global _scribe
    _scribe = Scribe()


os.register_at_fork(after_in_child=_start_afresh)
atexit.register(lambda: _scribe.leave())
