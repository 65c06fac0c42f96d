"""The views as widgets, and the stills that take their place in the saved notebook."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from diel_ipy.errors import DielError
from diel_ipy.records import Run
from diel_ipy.records.observations import HANDSHAKES
from diel_ipy.views import colours, kernel
from diel_ipy.views.board import Board
from diel_ipy.views.feed import Feed
from diel_ipy.views.machine import without_a_run

_HERE = Path(__file__).parent
_VIEW = "application/vnd.jupyter.widget-view+json"
_KEPT = 12
"""How many panels of ended runs stay alive. Each holds its run, so older ones become stills."""

_open: list[Panel] = []


def _style() -> str:
    light, dark = (
        "".join(f"--{name}:{colour};" for name, colour in theme.items())
        for theme in (colours.LIGHT, colours.DARK)
    )
    darkened = ':is([data-jp-theme-light="false"], .vscode-dark) .diel'
    rules = (_HERE / "panel.css").read_text(encoding="utf-8")
    return f".diel{{{light}}}{darkened}{{{dark}color-scheme:dark}}{rules}"


class Panel(anywidget.AnyWidget):
    """The named `views` of a run, as tabs, with its controls. With no names, all that apply.

    It is closed when the cell that made it is run again.
    """

    _esm = "\n".join(
        (_HERE / name).read_text(encoding="utf-8") for name in ("scene.js", "panel.js")
    )
    _css = _style()
    palette = traitlets.Bytes().tag(sync=True)
    address = traitlets.Unicode().tag(sync=True)

    def __init__(self, run: Run, views: Sequence[str] = ()) -> None:
        self._feed: Feed | None = None
        self._handles: list[Any] = []
        self._board = Board(run, [views] if isinstance(views, str) else views)
        super().__init__(palette=colours.palette())
        self.address = self.model_id
        self._cell, self.automatic = kernel.cell_id(), False
        self._still: dict[str, Any] | None = None
        self._bare = False
        deaf = bool(kernel.kernel()) and not kernel.listen()
        self._feed = feed = Feed(self._board, self.send, self.settle, deaf)
        self._lock = feed.lock
        kernel.receivers[self.address] = feed.receive
        self.on_msg(lambda _, message, __: feed.receive(message))
        _close_on_rerun()
        ended = [panel for panel in _open if panel.automatic and panel._board.run.mirror.over]
        for panel in ended[:-_KEPT]:
            panel.retire()
        _open.append(self)

    def text(self) -> str:
        """Say in plain text what the views show."""
        with self._lock:
            return self._board.text()

    def save_png(self, path: str | os.PathLike[str]) -> None:
        """Write a picture of the view that is on top."""
        with self._lock:
            Path(path).write_bytes(self._board.png())

    def save_gif(self, path: str | os.PathLike[str]) -> None:
        """Write the field's kept frames as an animation."""
        with self._lock:
            Path(path).write_bytes(self._board.field.gif())

    def settle(self) -> None:
        """Put the still of the ended run where the panel is displayed.

        A saved notebook cannot bring a widget back, and shows an error for it. So if the browser
        can keep the panel alive on its own, the output holds nothing but the still.
        """
        with self._lock:
            bare = self._feed is None or self._feed.adopted
            ended = self._feed is None or self._board.run.mirror.over
            if ended and self._handles and (self._still is None or bare > self._bare):
                self._still, self._bare = self._still or self._board.still(), bare
                for handle in self._handles:
                    handle.update(self._still if bare else self._bundle(), raw=True)

    def close(self) -> None:
        if feed := getattr(self, "_feed", None):
            feed.close()
            self._feed = None
            del kernel.receivers[self.address]
            _open.remove(self)
            self.layout.close()
        super().close()

    def retire(self) -> None:
        """Close it, and leave its still."""
        self.close()
        self.settle()

    def _bundle(self) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.address}
        return {**(self._still or self._board.still()), _VIEW: view}

    def _ipython_display_(self) -> None:
        show: Any = display
        with self._lock:
            if self._feed is None or not kernel.has_browser():
                show(self._board.still(), raw=True)
                return
            if self._board.run.mirror.over:
                self._still, self._bare = self._board.still(), False
            self._handles.append(show(self._bundle(), raw=True, display_id=True))


class Field(Panel):
    """The run's fields side by side, or the one with this `name`; `apart` shows its ghost rows."""

    def __init__(self, run: Run, name: str | None = None, apart: bool = False) -> None:
        super().__init__(run, ["field"])
        self._board.field.only, self._board.field.apart = name, apart


class Rings(Panel):
    """Groups, the workers' timeline, the rings' states, and what each rank is doing."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, ["rings"])


class Tuples(Panel):
    """The tuple space: its contents, who waits, and its size over time."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, ["tuples"])


class Traffic(Panel):
    """Who sent how much to whom, and each rank's time.

    Of a run that recorded its calls, it shows the one with the number `call`, from 1; with None,
    the totals.
    """

    def __init__(self, run: Run, call: int | None = 1) -> None:
        at = 0 if call is None else _index("call", call)
        super().__init__(run, ["traffic"])
        view = self._board.traffic
        view.calls.at, view.lesson = at, None if call is None else view.lesson


class Handshake(Panel):
    """How the run's sites opened their links: up to the `step` with this number, or the last."""

    def __init__(self, run: Run, step: int | None = None) -> None:
        at = HANDSHAKES if step is None else _index("step", step)
        super().__init__(run, ["traffic"])
        view = self._board.traffic
        view.lesson, view.handshakes.at = view.handshakes, at


class Arrays(Panel):
    """Who owns what on each side of the `transfer` with this number, from 1, and what moves."""

    def __init__(self, run: Run, transfer: int = 1) -> None:
        at = _index("transfer", transfer)
        super().__init__(run, ["arrays"])
        self._board.arrays.chosen = at


class Machine(Panel):
    """The hosts of a run or of a cluster: sockets, caches, cores, ranks, and the MPI in use."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, Run) and hasattr(source, "pilots"):
            source = without_a_run(source.pilots)
        super().__init__(source, ["machine"])


def _index(what: str, number: Any) -> int:
    if not isinstance(number, Integral) or number < 1:
        raise DielError(f"{what}s are numbered from 1, so there is no {what} {number!r:.40}.")
    return int(number) - 1


@cache
def _close_on_rerun() -> None:
    def close_those_of(cell: Any) -> None:
        for panel in [panel for panel in _open if panel._cell and panel._cell == cell.cell_id]:
            panel.close()

    if own := kernel.kernel():
        own.shell.events.register("pre_run_cell", close_those_of)
