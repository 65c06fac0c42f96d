"""The view of shown fields and boundaries, live or replayed."""

from __future__ import annotations

from collections.abc import Iterator
from time import monotonic
from typing import Any

import numpy as np

from diel_ipy.errors import DielError, counted, nearest
from diel_ipy.executive.facts import Edge
from diel_ipy.records import Run
from diel_ipy.records.frames import FieldFrame
from diel_ipy.records.launches import launch_label
from diel_ipy.views import plots, stills
from diel_ipy.views.colours import Scale
from diel_ipy.views.heat_map import APART, HeatMap, edge_values
from diel_ipy.views.scene import LARGE, MARGIN, NORMAL, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.view import Control, Download, View
from diel_ipy.views.wording import number, standing

_SIDE_BY_SIDE, _CURVES = 3, 3
_HISTORY_AGE = 0.25
_PLAYED = 12
"""Frames a second, in a replay."""


class FieldView(View):
    name = "field"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.only: str | None = None
        """The one field to show; with None, the first few side by side."""
        self.apart = self._fit = False
        self._first_row = self._rows = 0
        self._scales: dict[str, Scale] = {}
        self._replayed: int | None = None
        self._played_from = self._histories_at = 0.0
        self._histories: dict[Box, list[Any]] = {}

    def applies(self) -> bool:
        return bool(self.mirror.fields)

    def ask(self) -> None:
        self.run.ask_for_frames(self._names())

    def controls(self) -> list[Control]:
        names = self._all_names()
        if not names:
            return []
        found = [
            Control("toggle", "Pull apart", self.setter("apart", bool), self.apart),
            Control("toggle", "Fit colours", self.setter("_fit", bool), self._fit),
        ]
        if len(names) > 1:
            choices = [None, *names]
            chosen = choices.index(self.only) if self.only in choices else 0
            choose = self.setter("only", lambda index: choices[index])
            found.insert(0, Control("select", "Field", choose, chosen, ["side by side", *names]))
        if self.apart and self._rows > APART:
            first, bounds = self._first_row, (0, self._rows - APART, 1)
            move = self.setter("_first_row", int)
            found.append(Control("slider", "From block", move, first, bounds, str(first)))
        if self.run.state != "running" and (last := len(self._kept(self._names()[0])) - 1) > 0:
            at = last if self._replayed is None else min(self._replayed, last)
            reading = f"{at + 1} of {last + 1}"
            found += [
                Control("button", "Play", self._play, "Hold" if self.animated else "Play"),
                Control("slider", "Replay", self._seek, at, (0, last, 1), reading),
                Control("button", "Save GIF", lambda _: self._download()),
            ]
        return found

    def draw(self) -> Scene:
        names = self._names()
        if self.run.state == "running":
            self._seek(None)
        elif self.animated and names:
            self._replayed = int((monotonic() - self._played_from) * _PLAYED)
            if self._replayed >= len(self._kept(names[0])) - 1:
                self._seek(None)
        return self._draw(self._frames(self._replayed))

    def gif(self) -> bytes:
        """Return the kept frames as an animation, all on one colour scale."""
        if not (names := self._names()) or not (count := len(self._kept(names[0]))):
            hint = nearest(self.only, self._all_names()) if self.only else ""
            raise DielError(f"run {self.run.number} has no frames to replay.{hint}")
        for name in names:
            for frame in self._kept(name):
                self._scale(HeatMap(frame))
        self.pointer = None
        return stills.gif(self._draw(self._frames(index)) for index in range(count))

    def describe(self) -> str:
        lines = []
        for name in self._all_names():
            if frame := self.mirror.fields[name]:
                lines.append(f"{name}: {self._origin(frame)}; {standing(frame)}; {_spread(frame)}")
        return "\n".join(lines) or "No field has been shown."

    def _all_names(self) -> list[str]:
        with self.mirror.changed:
            return list(self.mirror.fields)

    def _names(self) -> list[str]:
        names = [name for name in self._all_names() if self.only in (None, name)]
        return names[: 1 if self.apart else _SIDE_BY_SIDE]

    def _kept(self, name: str) -> list[FieldFrame]:
        with self.mirror.changed:
            reel, last = self.mirror.observed.reels.get(name), self.mirror.fields[name]
            kept = list(reel.frames) if reel else []
        return [*kept, last] if last and last not in kept[-1:] else kept

    def _frames(self, index: int | None) -> list[FieldFrame]:
        """The newest frames; or the first field's `index`-th, and the others' closest to it."""
        reels = [kept for name in self._names() if (kept := self._kept(name))]
        if index is None or not reels:
            return [kept[-1] for kept in reels]
        lead = reels[0][min(index, len(reels[0]) - 1)]
        return [
            min(kept, key=lambda frame: (frame.key != lead.key, abs(frame.step - lead.step)))
            for kept in reels
        ]

    def _seek(self, index: Any) -> None:
        self._replayed, self.animated = None if index is None else max(int(index), 0), False

    def _play(self, _: object) -> None:
        self.animated = not self.animated
        ended = (self._replayed or 0) >= len(self._kept(self._names()[0])) - 1
        self._played_from = monotonic() - (0 if ended else self._replayed or 0) / _PLAYED

    def _download(self) -> Download:
        return Download(f"run-{self.run.number}.gif", self.gif())

    def _scale(self, picture: HeatMap) -> Scale:
        """The scale only ever widens, unless it is to fit each frame."""
        name, own = picture.frame.name, picture.limits()
        if name not in self._scales:
            self._scales[name] = HeatMap(self._kept(name)[0]).limits()
        self._scales[name] = self._scales[name].including(own if own.low <= own.high else ())
        return (own if self._fit else self._scales[name]).rounded()

    def _origin(self, frame: FieldFrame) -> str:
        shape = " x ".join(f"{n:,}" for n in frame.shape)
        ranks = counted(frame.ranks, "rank")
        return f"{shape} on {ranks} of {launch_label(self.mirror.plan, frame.key)}"

    def _draw(self, frames: list[FieldFrame]) -> Scene:
        scene = Scene(392)
        if not frames:
            if self.mirror.over or self.only:
                return scene.notice("No field to show. A module offers one with diel.show.")
            return scene.notice("Waiting for the first diel.show.")
        try:
            pictures = [HeatMap(frame) for frame in frames]
        except DielError as error:
            return scene.notice(str(error))
        if len(pictures) > 1:
            self._draw_several(scene, pictures)
        else:
            self._draw_one(scene, pictures[0])
        return scene

    def _draw_one(self, scene: Scene, picture: HeatMap) -> None:
        frame, scale, right = picture.frame, self._scale(picture), WIDTH - MARGIN
        self._rows = len(picture.rows)
        if self.apart:
            scene.height = 440
            self._first_row = max(min(self._first_row, self._rows - APART), 0)
            picture.draw_apart(scene, Box(MARGIN, 42, right - MARGIN, 388), scale, self._first_row)
            told = ", ".join(f"{word} {number(n)}" for word, n in frame.numbers.items())
        else:
            curves = list(_curves(picture))[:_CURVES]
            room = Box(MARGIN, 44, 540 if curves else right - MARGIN, 336)
            left = picture.draw(scene, room, scale) + 16
            for row, (label, draw) in enumerate(curves):
                height = (room.height + 6) / len(curves)
                scene.text((left + 62, room.y + row * height + 8), label, room=right - left - 62)
                box = Box(left, room.y + row * height + 20, right - left, height - 24)
                if label.startswith("boundary ") or self.run.state != "running":
                    draw(scene, box)
                else:
                    scene.marks += self._lately(draw, box)
            told = ""
        scene.text((MARGIN, 21), frame.name, size=LARGE, font="bold", room=300)
        beside = MARGIN + min(text_width(frame.name, LARGE, "bold"), 300) + 14
        scene.text((beside, 21), f"step {number(frame.step)}", size=LARGE)
        probed = self._probe(scene, picture)
        colour, size = ("ink", NORMAL) if probed else ("soft", SMALL)
        told = probed or told or self._origin(frame)
        scene.text((right, 22), told, colour, size, "end", room=450)

    def _lately(self, draw: Any, box: Box) -> list[Any]:
        """Return a history's marks, drawn anew only a few times a second: it hardly moves."""
        if (now := monotonic()) > self._histories_at + _HISTORY_AGE:
            self._histories, self._histories_at = {}, now
        if box not in self._histories:
            draw(scene := Scene(), box)
            self._histories[box] = scene.marks
        return self._histories[box]

    def _draw_several(self, scene: Scene, pictures: list[HeatMap]) -> None:
        width = (WIDTH - MARGIN) / len(pictures)
        for column, picture in enumerate(pictures):
            x, frame, room = MARGIN + column * width, picture.frame, width - MARGIN
            curves = list(_curves(picture))[:1]
            picture.draw(scene, Box(x, 62, room, 210 if curves else 318), self._scale(picture))
            scene.text((x, 19), frame.name, font="bold", room=room)
            told = self._probe(scene, picture) or standing(frame)
            scene.text((x, 43), told, "soft", SMALL, room=room)
            for label, draw in curves:
                scene.text((x, 292), label, size=SMALL, room=room)
                draw(scene, Box(x, 302, room, 88))

    def _probe(self, scene: Scene, picture: HeatMap) -> str:
        if not (self.pointer and (told := picture.probe(self.pointer))):
            return ""
        x, y = self.pointer
        for colour, width in (("black", 4), ("white", 2)):
            scene.rect(Box(x - 7, y - 7, 14, 14), stroke=colour, radius=7, width=width)
        return told


def _curves(picture: HeatMap) -> Iterator[tuple[str, Any]]:
    """Yield the title of each curve that goes with a frame, and a function that draws it."""
    frame = picture.frame
    for word, value in frame.numbers.items():
        points = frame.history.get(word) or [(frame.step, value)]
        yield f"{word} {number(value)}", lambda s, box, p=points: plots.history(s, box, p)
    shared: dict[str, list[Edge]] = {}
    for edge in (edge for part in picture.parts for edge in part.edges):
        if edge.values and not edge.side:
            shared.setdefault(edge.boundary, []).append(edge)
    for name, edges in shared.items():
        yield f"boundary {name}", lambda s, box, e=edges: _draw_boundary(s, box, e)


def _draw_boundary(scene: Scene, box: Box, edges: list[Edge]) -> None:
    along = Scale().including(np.concatenate([edge.points for edge in edges]))
    up = Scale().including(np.concatenate([edge_values(edge) for edge in edges]))
    plot = plots.Plot(scene, box, along, up.rounded())
    plot.caption("point")
    for rank, edge in enumerate(edges):
        plot.curve(edge.points, edge_values(edge), ("green", "orange")[rank % 2])


def _spread(frame: FieldFrame) -> str:
    try:
        picture = HeatMap(frame)
    except DielError as error:
        return str(error)
    low, high = picture.limits()
    about = "" if frame.whole and picture.complete else "about "
    finite = [f"values {about}from {number(low)} to {number(high)}"] if low <= high else []
    return ", and ".join(filter(None, [*finite, ", ".join(picture.odd)])) or "no values"
