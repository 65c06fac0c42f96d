"""One site as the kernel knows it, through each start and end of its engines."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from diel_ipy.cluster.engines import Abandoned, Engines
from diel_ipy.cluster.environment import Environment
from diel_ipy.cluster.limits import Quota
from diel_ipy.cluster.setup import Setup
from diel_ipy.engine.serve import serve
from diel_ipy.engine.traces import HOME
from diel_ipy.errors import ClusterError, DielError
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.transport.control import ControlSocket


class EngineSet(Protocol):
    """`Engines`, or the ranks of the user's own MPI job."""

    workers: int
    environment: Environment
    control: ControlSocket
    folder: Path
    pilots: list[Any]
    address: str

    def dead(self) -> list[int]: ...
    def first_exit(self) -> tuple[int, int] | None: ...
    def fate(self) -> str: ...
    def last_complaint(self) -> str: ...
    def dump_stacks(self, ranks: list[int]) -> None: ...
    def fetch_traces(self) -> None: ...
    def halt_executive(self) -> None: ...
    def kill(self) -> None: ...


Launch = Callable[["SiteLife", Callable[[], bool], Callable[[str, str], None]], EngineSet]
"""Starts a site's engines, unless it is told that they are abandoned, and reports how it goes."""


def launch(
    site: SiteLife, abandoned: Callable[[], bool], on_state: Callable[[str, str], None]
) -> EngineSet:
    if not site.setup.remote:
        Quota().check_room(site.workers)
    entry = partial(serve, site.name, site.cores_taken)
    return Engines(site.setup, site.workers, site.name, entry, abandoned, on_state)


class SiteLife:
    """Its `state` is "queued", "installing" or "starting"; for a further site then "joining";
    "running"; "leaving"; and at last "ended" or "lost". `detail` is a sentence about that.
    """

    def __init__(self, name: str, setup: Setup, workers: int, how: Launch = launch) -> None:
        self.name, self.setup, self.workers, self._how = name, setup, workers, how
        self.is_home = name == HOME
        self.state, self.detail = "starting", ""
        self.engines: EngineSet | None = None
        self.failure: DielError | None = None
        self.id = self.cores_taken = 0
        self.unwanted = self.forced = False
        """Whether the user has asked for it to go, and without waiting for its rings."""
        self.renew = False
        """Whether it is to start again once it has left."""
        self._start: _Start | None = None
        self._ending: threading.Thread | None = None

    @property
    def on_its_way(self) -> bool:
        return self.state in ("queued", "installing", "starting", "joining") or self.renew

    @property
    def is_new(self) -> bool:
        """Whether it waits for `start` to be called."""
        return self.state == "starting" and self._start is None

    @property
    def pilots(self) -> dict[Address, Pilot]:
        pilots = engines.pilots[1:] if (engines := self.engines) else []
        return {(self.name, number): pilot for number, pilot in enumerate(pilots)}

    def is_expired(self, slack: float = 0.0) -> bool:
        return bool(self.engines and time.time() + slack > self.engines.pilots[0].ends_at)

    def start(self, changed: Callable[[], None]) -> None:
        """Begin to start engines, once the last ones have gone."""
        self.state, self.detail, self.renew = "starting", "", False

        def on_state(state: str, detail: str) -> None:
            if self._start is start:
                self.state, self.detail = state, detail
                changed()

        def begin() -> EngineSet:
            if ending:
                ending.join()
            return self._how(self, lambda: start.abandoned, on_state)

        ending = self._ending
        self._start = start = _Start(begin, changed)
        start.thread.start()

    def take_engines(self) -> bool:
        """Return whether a start has just ended, which has set `engines` or `failure`."""
        if (start := self._start) is None or not start.done:
            return False
        self._start, self.engines, self.failure = None, start.engines, start.failure
        return True

    def end(self, state: str, detail: str = "") -> None:
        """Begin to kill its engines, or to call off their start."""
        start, engines, earlier = self._start, self.engines, self._ending
        self._start = self.engines = None
        self.state, self.detail, self.renew = state, detail, False

        def kill() -> None:
            if start:
                start.abandoned = True
                start.thread.join()
            if found := engines or (start and start.engines):
                found.kill()
            if earlier:
                earlier.join()

        ending = threading.Thread(target=kill, name="diel-site-end", daemon=True)
        try:
            ending.start()
            self._ending = ending
        except RuntimeError:  # Python is exiting, and starts no more threads
            kill()

    def wait_until_gone(self, seconds: float | None = None) -> bool:
        if ending := self._ending:
            ending.join(seconds)
        return not (ending and ending.is_alive())


class _Start:
    """A batch job may be queued for hours, so each start has a thread."""

    def __init__(self, begin: Callable[[], EngineSet], changed: Callable[[], None]) -> None:
        self.abandoned = self.done = False
        self.engines: EngineSet | None = None
        self.failure: DielError | None = None
        self._begin, self._changed = begin, changed
        self.thread = threading.Thread(target=self._run, name="diel-site-start", daemon=True)

    def _run(self) -> None:
        try:
            self.engines = self._begin()
        except Abandoned:
            pass
        except Exception as error:
            self.failure = as_diel_error(error)
        self.done = True
        self._changed()


def as_diel_error(error: Exception) -> DielError:
    if isinstance(error, DielError):
        return error
    failure = ClusterError(repr(error))
    failure.__cause__ = error
    return failure
