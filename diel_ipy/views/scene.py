"""A picture as a list of marks, which both the browser and Pillow can paint."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

WIDTH = 960
MARGIN = 16
SMALL, NORMAL, LARGE = 15, 17, 22
"""Sizes of text. Nothing is smaller than `SMALL`, for the sake of the back row."""
_LETTER = 0.58
"""The width of an average letter, as a part of its size; in fixed-width text, 0.61."""

Point = tuple[float, float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.x + self.width

    @property
    def bottom(self) -> float:
        return self.y + self.height

    @property
    def centre(self) -> Point:
        return self.x + self.width / 2, self.y + self.height / 2

    def holds(self, point: Point) -> bool:
        return self.x <= point[0] < self.right and self.y <= point[1] < self.bottom


class Scene:
    """`WIDTH` wide. Colours are names from `colours.LIGHT`. Images lie under all other marks."""

    def __init__(self, height: float = 400) -> None:
        self.height = height
        self.marks: list[tuple[Any, ...]] = []
        self.images: list[tuple[Box, Any]] = []
        """Each is a 2-D array of bytes, which are indices of `colours.palette()`."""
        self.ramps: dict[int, tuple[float, float]] = {}
        """For an image whose bytes are levels instead: the indices that 0 and 255 stand for."""

    def rect(
        self,
        box: Box,
        fill: str = "",
        stroke: str = "",
        radius: float = 0,
        opacity: float = 1,
        width: float = 1.5,
    ) -> None:
        self.marks.append(("rect", _flat([box]), fill, stroke, radius, round(opacity, 2), width))

    def line(self, points: Iterable[Point], colour: str = "faint", width: float = 1) -> None:
        self.marks.append(("line", _flat(points), colour, width))

    def area(self, points: Iterable[Point], colour: str, opacity: float = 1) -> None:
        self.marks.append(("area", _flat(points), colour, opacity))

    def dot(self, at: Point, colour: str, radius: float = 4.5) -> None:
        self.rect(Box(at[0] - radius, at[1] - radius, 2 * radius, 2 * radius), colour, "", radius)

    def arrow(self, start: Point, end: Point, colour: str = "soft", width: float = 2) -> None:
        angle, size = math.atan2(end[1] - start[1], end[0] - start[0]), 5 + 2.5 * width

        def back(turn: float, length: float) -> Point:
            return end[0] - length * math.cos(angle + turn), end[1] - length * math.sin(
                angle + turn
            )

        self.line([start, back(0, 0.8 * size)], colour, width)
        self.area([end, back(0.45, size), back(-0.45, size)], colour)

    def text(
        self,
        at: Point,
        text: str,
        colour: str = "ink",
        size: int = NORMAL,
        anchor: str = "start",
        font: str = "plain",
        room: float = WIDTH,
    ) -> None:
        """Write one line, centred on the height `at[1]`, and cut to fit the width `room`.

        `anchor` is "start", "middle" or "end", and `font` is "plain", "bold" or "mono".
        """
        letters = int(room / text_width("n", size, font))
        if not (text := text[: letters + 1]).isprintable():
            text = "".join(c if c.isprintable() else " " for c in text)
        if len(text) > letters:
            text = text[: letters - 1] + "…" if letters > 2 else ""
        if text:
            self.marks.append(("text", _flat([at]), text, colour, size, anchor, font))

    def heading(self, at: Point, text: str, room: float = WIDTH) -> None:
        self.text(at, text, "soft", SMALL, font="bold", room=room)

    def image(self, box: Box, indices: Any, ramp: tuple[float, float] | None = None) -> None:
        if indices.size:
            if ramp:
                self.ramps[len(self.images)] = ramp
            self.images.append((box, indices))

    def notice(self, text: str) -> Scene:
        """Make this the scene of a view that has nothing to draw."""
        self.height = 70
        self.text((WIDTH / 2, 35), text, "soft", anchor="middle", room=WIDTH - 2 * MARGIN)
        return self


def text_width(text: str, size: int = NORMAL, font: str = "plain") -> float:
    return len(text) * size * {"plain": _LETTER, "mono": 0.61, "bold": 0.66}[font]


def _flat(points: Iterable[tuple[float, ...]]) -> list[float]:
    return [int(10 * number + 0.5) / 10 for point in points for number in point]
