"""Curves and their axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diel_ipy.views.colours import Scale
from diel_ipy.views.scene import SMALL, Box, Point, Scene
from diel_ipy.views.wording import number

_LEFT, _BELOW = 62, 24


def short(value: float) -> str:
    return number(value, 3)


class Plot:
    """Axes, drawn with their labels inside `box`. If `log`, `up` is a range of powers of ten."""

    def __init__(
        self,
        scene: Scene,
        box: Box,
        along: Scale,
        up: Scale,
        log: bool = False,
        label: Callable[[float], str] = number,
    ) -> None:
        self._scene, self._up, self._log = scene, up, log
        self._along = along if along.low < along.high else along.rounded()
        self.box = inner = Box(box.x + _LEFT, box.y + 8, box.width - _LEFT, box.height - _BELOW - 8)
        ticks = [up.low, (up.low + up.high) / 2, up.high][:: 1 if inner.height > 60 else 2]
        if log:
            stride = math.ceil((up.high - up.low) / max(inner.height // 30, 1))
            ticks = list(range(int(up.low), int(up.high) + 1, stride))
        for tick in ticks:
            y = inner.bottom - inner.height * up.part(tick)
            scene.line([(inner.x, y), (inner.right, y)])
            text = f"{10.0**tick:g}" if log else short(tick)
            scene.text((inner.x - 8, y), text, "soft", SMALL, "end")
        for x, end, anchor in ((inner.x, along.low, "start"), (inner.right, along.high, "end")):
            if math.isfinite(end):
                scene.text((x, inner.bottom + 15), label(end), "soft", SMALL, anchor)

    def caption(self, text: str) -> None:
        at = (self.box.centre[0], self.box.bottom + 15)
        self._scene.text(at, text, "soft", SMALL, "middle", room=self.box.width - 120)

    def x(self, along: Any) -> Any:
        return self.box.x + self.box.width * self._along.part(along)

    def y(self, value: Any) -> Any:
        value = np.log10(value) if self._log else value
        return self.box.bottom - self.box.height * self._up.part(value)

    def curve(self, along: Any, values: Any, colour: str = "blue") -> list[Point]:
        """Draw the finite values, mark the others with red ticks, and return the points drawn."""
        along, values = np.asarray(along, float), np.asarray(values, float)
        finite = np.isfinite(values)
        odd = along[~finite & np.isfinite(along)]
        for x in np.unique(self.x(odd) // 6 * 6) if odd.size else ():
            self._scene.line([(x, self.box.y), (x, self.box.y + 12)], "red", 3)
        finite &= np.isfinite(along)
        points = list(
            zip(self.x(along[finite]).tolist(), self.y(values[finite]).tolist(), strict=True)
        )
        if len(points) == 1:
            self._scene.dot(points[0], colour)
        elif points:
            self._scene.line(points, colour, 2.5)
        return points


def history(scene: Scene, box: Box, points: Sequence[tuple[float, float]]) -> None:
    """Plot a number against the step; on a log axis if it is positive and spans decades."""
    stride = -(-len(points) // 150)
    steps, values = np.array([*points[:-1:stride], points[-1]], float).T
    up = Scale().including(values)
    if log := 0 < 20 * up.low < up.high:
        up = Scale(math.floor(math.log10(up.low)), math.ceil(math.log10(up.high)))
    plot = Plot(scene, box, Scale().including(steps), up if log else up.rounded(), log)
    plot.caption("step")
    if drawn := plot.curve(steps, values):
        scene.dot(drawn[-1], "blue")
