"""What every view is, and the controls that it can offer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from diel_ipy.records import Run
from diel_ipy.views.scene import Point, Scene


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    content: bytes


class Control(NamedTuple):
    """`act` is called with the new value. Within a panel, each has its own `kind` and `label`."""

    kind: str
    """"tab", "button", "toggle", "slider", "select" or "search"."""
    label: str
    act: Callable[[Any], Download | None]
    value: Any = None
    """For a button, the text on it if that is not its label; for a select, an index."""
    choices: Sequence[Any] = ()
    """A select's texts; or a slider's lowest value, its highest, and its step."""
    reading: str = ""
    """A slider's value, in words."""


class View:
    """One way to look at a run. It needs no widget, and one thread uses it at a time."""

    name: ClassVar[str]

    def __init__(self, run: Run) -> None:
        self.run, self.mirror = run, run.mirror
        self.pointer: Point | None = None
        self.animated = False
        """Whether it changes from one drawing to the next even though the run does not."""

    def applies(self) -> bool:
        """Whether the run has anything for this view to show."""
        return True

    def controls(self) -> list[Control]:
        return []

    def draw(self) -> Scene:
        raise NotImplementedError

    def describe(self) -> str:
        """Say in plain text what `draw` shows."""
        raise NotImplementedError

    def setter(self, name: str, kind: Callable[[Any], Any]) -> Callable[[Any], None]:
        """Return the `act` of a control that sets an attribute."""
        return lambda value: setattr(self, name, kind(value))
