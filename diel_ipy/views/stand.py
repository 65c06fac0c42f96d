"""What stands under a cell, or in a terminal, for a run that is being followed."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import islice
from time import monotonic
from typing import TYPE_CHECKING, Any

from diel_ipy.errors import DielError
from diel_ipy.executive.facts import Address, Pilot
from diel_ipy.records import Run
from diel_ipy.records.observations import REELS
from diel_ipy.views import kernel

if TYPE_CHECKING:
    from diel_ipy.views.progress import ProgressLine
    from diel_ipy.views.widgets import Panel

_SOON, _LATE = 0.3, 1.0
"""Seconds after which a run of several launches, and of a single one, is worth a view."""
_FRAMES = 0.17
"""Seconds after a frame at which the next is fetched, for a replay or a progress line."""


class Stand:
    """It shows nothing, and imports nothing, until the run has a field or has lasted a while."""

    def __init__(self, run: Run, background: bool) -> None:
        self._run, self._mirror = run, run.mirror
        self._notebook, self._browser = bool(kernel.kernel()), kernel.has_browser()
        terminal = not (self._notebook or background) and sys.stderr and sys.stderr.isatty()
        self._seen = self._notebook or bool(terminal)
        self._panel: Panel | None = None
        self._line: ProgressLine | None = None
        self._started: float | None = None
        self._latest: dict[str, tuple[object, float]] = {}
        self._worthwhile = False

    def update(self) -> None:
        mirror, now = self._mirror, monotonic()
        if not self._seen or mirror.over or not mirror.rings:
            return
        self._started = self._started or now
        patience = _SOON if mirror.plan.launches > 1 else _LATE
        self._worthwhile = bool(mirror.fields) or now - self._started > patience
        self._ask_for_frames(now)
        if self._worthwhile and self._browser:
            self._panel = self._panel or open_panel(self._run)
        elif self._worthwhile and not self._notebook:
            from diel_ipy.views.progress import ProgressLine

            self._line = self._line or ProgressLine(self._run)
            self._line.update()

    def _ask_for_frames(self, now: float) -> None:
        """Ask for those of the fields that no panel is fetching."""
        with self._mirror.changed:
            fields = list(islice(self._mirror.fields.items(), REELS))
        for name, frame in fields:
            known, since = self._latest.get(name, (frame, 0.0))
            if frame is known and now - since > _FRAMES:
                self._run.ask_for_frames([name])
            elif frame is known:
                continue
            self._latest[name] = frame, now

    def make_way(self) -> None:
        """Output is about to be written."""
        if self._line:
            self._line.clear()

    def finish(self) -> None:
        mirror = self._mirror
        if self._line:
            self._line.close()
        elif self._panel:
            self._panel.settle()
        elif self._notebook and (
            self._worthwhile or mirror.fields or mirror.deadlocks or mirror.options.record_calls
        ):
            watch(self._run)


def watch(run: Run, names: Sequence[str] = ()) -> None:
    """Show views of a run as well as this place can: as a panel, as a still, or as text."""
    if kernel.has_browser():
        open_panel(run, names)
        return
    from diel_ipy.views.board import Board

    if kernel.kernel():
        display(Board(run, names).still(), raw=True)
    else:
        print(Board(run, names).text())


def watch_machine(run: Run | None, pilots: Mapping[Address, Pilot]) -> None:
    """Show the machine of `run`; or a cluster's `pilots`, if it has not run on those."""
    from diel_ipy.views.machine import without_a_run

    if pilots and not (run and _ran_on(run, pilots)):
        run = without_a_run(pilots)
    if run is None:
        raise DielError("no engines are running, so there is no machine to show. Try: %diel start")
    watch(run, ["machine"])


def _ran_on(run: Run, pilots: Mapping[Address, Pilot]) -> bool:
    own = run.mirror.pilots
    return all(address in own and own[address].pid == one.pid for address, one in pilots.items())


def open_panel(run: Run, names: Sequence[str] = ()) -> Panel:
    from diel_ipy.views.widgets import Panel

    panel = Panel(run, names)
    panel.automatic = True
    display(panel)
    return panel


def display(shown: object, **options: Any) -> None:
    sys.modules["IPython"].display.display(shown, **options)
