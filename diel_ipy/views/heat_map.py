"""One frame of a field, drawn: blocks with their outlines, ghost rows and seams, or curves."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from diel_ipy.executive.facts import Edge
from diel_ipy.records.frames import PIXELS, FieldFrame, Part
from diel_ipy.records.wording import size_text
from diel_ipy.views.colours import LEVELS, MARKED, Scale, marked, series
from diel_ipy.views.plots import Plot, short
from diel_ipy.views.scene import SMALL, Box, Point, Scene
from diel_ipy.views.wording import number

APART = 5
"""How many rows of blocks are pulled apart at once."""
BAR = 92
"""The width of a colour bar with its labels."""
_GAP, _GHOST = 54, 9


class HeatMap:
    """Of a field with more than two axes, the first slice; of a complex one, the magnitude."""

    def __init__(self, frame: FieldFrame) -> None:
        self.frame, self.shape = frame, frame.shape[:2]
        planes = [_plane(part) for part in frame.coded_parts() if not any(part.at[2:])]
        self.parts = [part for part in planes if part.values.size]
        self._shown = {part.rank: self._thinned(part) for part in self.parts}
        self._levels: dict[int, Any] = {}
        """The blocks that came as bytes. For those, `_shown` has the lowest and highest value."""
        for part in (part for part in self.parts if part.limits):
            self._levels[part.rank] = self._shown[part.rank]
            self._shown[part.rank] = np.array(part.limits)
        self.ramped: dict[int, int] = {}
        """Once it is drawn, which of the scene's images each of those blocks is."""
        self.odd = sorted({word for values in self._shown.values() for word in marked(values)})
        self.rows = sorted({part.at[0] for part in self.parts})
        """Where each row of blocks begins."""
        self._boxes: list[tuple[Box, Part]] = []
        self.span = float(PIXELS)
        """The length of its longer side in the scene."""

    @property
    def complete(self) -> bool:
        """Whether every value of the field is drawn."""
        return len(self.frame.shape) <= 2 and max(self.shape) <= PIXELS

    def limits(self) -> Scale:
        return reduce(Scale.including, self._shown.values(), Scale())

    def draw(self, scene: Scene, room: Box, scale: Scale) -> float:
        """Draw the field at the left of `room`, and return where it ends on the right."""
        if len(self.shape) == 1:
            self._draw_curves(scene, room, scale, ghosts=False)
            return room.right
        rows, columns = (max(n, 1) for n in self.shape)
        aspect = min(max(columns / rows, 1 / 3), 4)
        width = min(room.height * aspect, room.width - BAR - 28)
        whole = Box(room.x + 28, room.y, width, width / aspect)
        self.span = max(whole.width, whole.height)
        across, down = whole.width / columns, whole.height / rows
        for part in self.parts:
            corner = whole.x + part.at[1] * across, whole.y + part.at[0] * down
            self._place(
                scene, Box(*corner, part.shape[1] * across, part.shape[0] * down), part, scale
            )
        self._label_ranks(scene, whole.x)
        self._draw_bar(scene, whole, scale)
        return whole.right + BAR

    def draw_apart(self, scene: Scene, room: Box, scale: Scale, first: int) -> None:
        """Draw `APART` rows of blocks from the `first`, and beside each seam what crossed it."""
        if len(self.shape) == 1:
            self._draw_curves(scene, room, scale, ghosts=True)
            return
        rows = self.rows[first : first + APART]
        parts = [part for part in self.parts if part.at[0] in rows]
        columns = sorted({part.at[1] for part in parts})
        whole = Box(room.x + 28, room.y + _GHOST, 0.42 * room.width, room.height - 2 * _GHOST)
        span = max((part.at[0] + part.shape[0] - rows[0] for part in parts), default=1)
        down = (whole.height - _GAP * (len(rows) - 1)) / span
        gap = min(12, 0.3 * whole.width / max(len(columns), 1))
        across = (whole.width - gap * (len(columns) - 1)) / max(self.shape[1], 1)
        for part in parts:
            x = whole.x + part.at[1] * across + gap * columns.index(part.at[1])
            y = whole.y + (part.at[0] - rows[0]) * down + _GAP * rows.index(part.at[0])
            box = Box(x, y, part.shape[1] * across, part.shape[0] * down)
            self._place(scene, box, part, scale)
            for side, edge in _ghosts(part).items() if len(columns) == 1 else ():
                top = box.y - _GHOST - 2 if side == "up" else box.bottom + 2
                strip = Box(box.x, top, box.width, _GHOST)
                scene.image(strip, scale.indices(edge_values(edge)[None]))
                scene.rect(strip, stroke=_side_colour(edge))
        self._label_ranks(scene, whole.x)
        self._draw_bar(scene, whole, scale)
        if len(columns) > 1:  # a chain's seams lie between rows of the full width
            return
        beside = Box(left := whole.right + BAR + 10, whole.y, room.right - left, whole.height)
        caption = "The ghost rows (the thin strips), as curves"
        scene.text((beside.right, beside.y + 4), caption, "soft", SMALL, "end")
        for (box, above), (lower, below) in pairwise(self._boxes):
            if lower.y > box.y:
                _draw_seam(scene, box, beside, above, below, scale)

    def probe(self, point: Point) -> str:
        """Describe the value at a point of the scene, or return ""."""
        for box, part in self._boxes:
            if box.holds(point):
                along = [(point[1] - box.y) / box.height, (point[0] - box.x) / box.width]
                pairs = zip(along[-len(part.shape) :], part.values.shape, strict=True)
                index = tuple(int(share * n) for share, n in pairs)
                place = [a + i * n for a, i, n in zip(part.at, index, part.strides, strict=True)]
                value = float(part.meaning(part.values[index]))
                told = f"= {number(value, 6)}" if self.frame.exact else f"≈ {short(value)}"
                rank = part.rank if part.owners is None else part.owners[index]
                return f"{place} {told} on rank {rank}"
        return ""

    def _thinned(self, part: Part) -> Any:
        wanted = [-(-n // PIXELS) for n in self.shape]
        steps = [max(a // b, 1) for a, b in zip(wanted, part.strides, strict=True)]
        values = part.values[tuple(slice(None, None, n) for n in steps)]
        return values if part.limits else np.asarray(values, np.float64)

    def _place(self, scene: Scene, box: Box, part: Part, scale: Scale) -> None:
        if part.limits:
            self.ramped[part.rank] = len(scene.images)
            scene.image(box, self._levels[part.rank], scale.ramp(*part.limits))
        else:
            scene.image(box, scale.indices(self._shown[part.rank]))
        thin = min(box.width, box.height) < 14
        scene.rect(box, stroke="white", opacity=0.4 if thin else 0.75, width=0.5 if thin else 1)
        self._boxes.append((box, part))

    def _label_ranks(self, scene: Scene, left: float) -> None:
        free = 0.0
        tiled = any(part.at[1] for _, part in self._boxes)
        for box, part in (one for one in self._boxes if one[1].owners is None):
            if tiled and min(box.width, box.height) > 30:
                scene.rect(tag := Box(box.x + 3, box.y + 3, 26, 20), "black", radius=4, opacity=0.6)
                scene.text(tag.centre, str(part.rank), "white", SMALL, "middle")
            elif not tiled and box.centre[1] > free:
                scene.text((left - 7, box.centre[1]), str(part.rank), "soft", SMALL, "end")
                free = box.centre[1] + 22

    def _draw_bar(self, scene: Scene, beside: Box, scale: Scale) -> None:
        bar = Box(beside.right + 12, beside.y, 14, max(beside.height - 24 * len(self.odd), 40))
        scene.image(bar, np.arange(LEVELS, dtype=np.uint8)[::-1, None])
        for share in (0, 0.5, 1):
            y = bar.bottom - 7 - share * (bar.height - 14)
            value = scale.low + share * (scale.high - scale.low)
            scene.text((bar.right + 6, y), short(value), "soft", SMALL)
        for row, word in enumerate(self.odd):
            scene.rect(
                swatch := Box(bar.x, bar.bottom + 10 + 24 * row, 14, 14), MARKED[word], "soft"
            )
            scene.text((bar.right + 6, swatch.centre[1]), word, "red", SMALL, font="bold")

    def _draw_curves(self, scene: Scene, room: Box, scale: Scale, ghosts: bool) -> None:
        plot, free = Plot(scene, room, Scale(0, self.shape[0] - 1), scale), 0.0
        along = "index; the dots are ghost values" if ghosts else "index"
        plot.caption(f"red ticks: {', '.join(self.odd)}" if self.odd else along)
        for part in self.parts:
            values, start, stop = self._shown[part.rank], part.at[0], part.at[0] + part.shape[0]
            left, right = plot.x(start - 0.5), plot.x(stop - 0.5)
            band = Box(left, plot.box.y, max(right - left, 0.1), plot.box.height)
            scene.rect(band, series(part.rank), opacity=0.16)
            if band.centre[0] > free and part.owners is None:
                scene.text((band.centre[0], band.y + 24), str(part.rank), "soft", SMALL, "middle")
                free = band.centre[0] + 30
            plot.curve(np.linspace(start, stop - 1, len(values)), values)
            self._boxes.append((band, part))
        for part in self.parts if ghosts else ():
            for side, edge in _ghosts(part).items():
                if np.isfinite(value := edge_values(edge)[:1]).any():
                    x = plot.x(part.at[0] - 1 if side == "up" else part.at[0] + part.shape[0])
                    scene.dot((x, plot.y(value[0])), _side_colour(edge), 6)


def edge_values(edge: Edge) -> Any:
    return np.frombuffer(edge.values, np.float64)


def _plane(part: Part) -> Part:
    part = part.decoded() if len(part.shape) == 1 else part
    values: Any = part.values
    owners = part.owners
    if values.size:
        first = (..., *[0] * (values.ndim - 2))
        values, owners = values[first], None if owners is None else owners[first]
    values = abs(values) if values.dtype.kind == "c" else values
    flat = (part.rank, part.at[:2], part.shape[:2], part.strides[:2])
    return Part(*flat, values, part.edges, part.limits, owners)


def _ghosts(part: Part) -> dict[str, Edge]:
    """Return the ghost rows of the rank's first chain, by side."""
    return {edge.side: edge for edge in reversed(part.edges) if edge.side and edge.values}


def _side_colour(edge: Edge) -> str:
    return "red" if edge.dropped else "blue" if edge.side == "up" else "orange"


def _draw_seam(scene: Scene, box: Box, beside: Box, above: Part, below: Part, scale: Scale) -> None:
    """`box` is that of the block `above`. What goes down arrives in the upper ghost row `below`."""
    y = box.bottom + _GAP / 2
    crossing = [(_ghosts(below).get("up"), 0.1, 1), (_ghosts(above).get("down"), 0.58, -1)]
    edges = [edge for edge, _, _ in crossing if edge]
    if any(edge.dropped for edge in edges):
        at = (box.centre[0], y)
        scene.text(at, "dropped: nothing crosses", "red", SMALL, "middle", "bold")
    elif not any(edge.size for edge in edges):
        scene.text((box.centre[0], y), "no exchange in this step", "soft", SMALL, "middle")
    for edge, share, way in crossing:
        if edge and edge.size:
            x, colour = box.x + share * box.width, _side_colour(edge)
            scene.arrow((x, y - 12 * way), (x, y + 13 * way), colour, 2.5)
            ranks = (above.rank, below.rank)[::way]
            scene.text(
                (x + 12, y), f"{ranks[0]} to {ranks[1]}: {size_text(edge.size)}", colour, SMALL
            )
    if not edges:
        return
    frame = Box(beside.x + 76, y - 38, beside.width - 76, 76)
    scene.text((frame.x - 10, y), f"seam {above.rank}", "soft", SMALL, "end")
    scene.rect(frame, "card", radius=6)
    half = frame.height / 2
    for row, edge in enumerate(reversed(edges), 1):  # in the order of the strips
        values = edge_values(edge)
        xs = np.linspace(frame.x + 6, frame.right - 6, len(values))[np.isfinite(values)]
        ys = frame.y + row * half - 3 - (half - 6) * scale.part(values[np.isfinite(values)])
        if len(xs) > 1:
            scene.line(zip(xs, ys, strict=True), _side_colour(edge), 2.5)
