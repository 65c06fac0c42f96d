"""The view of shown fields and boundaries, live or replayed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import Any

from diel_ipy.errors import DielError, counted, nearest
from diel_ipy.executive.facts import Edge
from diel_ipy.records import Run
from diel_ipy.records.frames import PIXELS, FieldFrame
from diel_ipy.records.launches import launch_label
from diel_ipy.views import boundaries, plots, stills
from diel_ipy.views.colours import Scale
from diel_ipy.views.heat_map import APART, HeatMap
from diel_ipy.views.scene import LARGE, MARGIN, NORMAL, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.stencil import Stencil, Words
from diel_ipy.views.view import Control, Download, View
from diel_ipy.views.wording import number, standing

_SIDE_BY_SIDE, _CURVES = 3, 3
_HISTORY_AGE = 0.25
_BOUNDARIES = "\0"
"""As `only`: the boundaries of the modules that show no field."""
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
        self._boundary_scales: dict[str, Scale] = {}
        self._replayed: int | None = None
        self._played_from = self._histories_at = 0.0
        self._histories: dict[Box, list[Any]] = {}
        self._stencil = Stencil(Scene(), ())
        self.span = float(PIXELS)
        """The longest side of a field, as last drawn."""

    def applies(self) -> bool:
        return bool(self.mirror.fields or self.mirror.observed.samples)

    def controls(self) -> list[Control]:
        names = self.mirror.field_names()
        if not names:
            return []
        found = [
            Control("toggle", "Pull apart", self.setter("apart", bool), self.apart),
            Control("toggle", "Fit colours", self.setter("_fit", bool), self._fit),
        ]
        extra = [_BOUNDARIES] * bool(self.mirror.observed.samples)
        if len(choices := [None, *names, *extra]) > 2:
            chosen = choices.index(self.only) if self.only in choices else 0
            choose = self.setter("only", lambda index: choices[index])
            texts = ["side by side", *names, *["other boundaries"] * len(extra)]
            found.insert(0, Control("select", "Field", choose, chosen, texts))
        if not self.names():
            return found[:-2]
        if self.apart and self._rows > APART:
            first, bounds = self._first_row, (0, self._rows - APART, 1)
            move = self.setter("_first_row", int)
            found.append(Control("slider", "From block", move, first, bounds, str(first)))
        if self.run.state != "running" and (last := len(self._kept(self.names()[0])) - 1) > 0:
            at = last if self._replayed is None else min(self._replayed, last)
            reading = f"{at + 1} of {last + 1}"
            found += [
                Control("button", "Play", self._play, "Hold" if self.animated else "Play"),
                Control("slider", "Replay", self._seek, at, (0, last, 1), reading),
                Control("button", "Save GIF", lambda _: self._download()),
            ]
        return found

    def draw(self) -> Scene:
        names = self.names()
        if not names and self.only in (None, _BOUNDARIES):
            if held := boundaries.sampled(self.mirror):
                return boundaries.draw(held, self._boundary_scales)
        elif self.run.state == "running":
            self._seek(None)
        elif self.animated and names:
            self._replayed = int((monotonic() - self._played_from) * _PLAYED)
            if self._replayed >= len(self._kept(names[0])) - 1:
                self._seek(None)
        return self._draw(self._frames(self._replayed))

    def draw_moving(self, frames: list[FieldFrame], anew: bool) -> Scene:
        """Draw live frames. Unless `anew`, the curves of earlier steps may be left as they are."""
        return (None if anew else self._stencil.filled(frames)) or self._draw(frames)

    def gif(self) -> bytes:
        """Return the kept frames as an animation, all on one colour scale."""
        if not (names := self.names()) or not (count := len(self._kept(names[0]))):
            hint = nearest(self.only, self.mirror.field_names()) if self.only else ""
            raise DielError(f"run {self.run.number} has no frames to replay.{hint}")
        for name in names:
            for frame in self._kept(name):
                self._scale(HeatMap(frame))
        self.pointer = None
        return stills.gif(self._draw(self._frames(index)) for index in range(count))

    def describe(self) -> str:
        lines = []
        for name in self.mirror.field_names():
            if frame := self.mirror.fields[name]:
                lines.append(f"{name}: {self._origin(frame)}; {standing(frame)}; {_spread(frame)}")
        lines += boundaries.describe(boundaries.sampled(self.mirror))
        return "\n".join(lines) or "No field has been shown."

    def names(self) -> list[str]:
        """Return those of the fields that it draws."""
        names = [name for name in self.mirror.field_names() if self.only in (None, name)]
        return names[: 1 if self.apart else _SIDE_BY_SIDE]

    def _kept(self, name: str) -> list[FieldFrame]:
        with self.mirror.changed:
            reel, last = self.mirror.observed.reels.get(name), self.mirror.fields[name]
            kept = list(reel.frames) if reel else []
        return [*kept, last] if last and last not in kept[-1:] else kept

    def _frames(self, index: int | None) -> list[FieldFrame]:
        """The newest frames; or the first field's `index`-th, and the others' closest to it."""
        reels = [kept for name in self.names() if (kept := self._kept(name))]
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
        ended = (self._replayed or 0) >= len(self._kept(self.names()[0])) - 1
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
        self._stencil = Stencil(scene, ())
        if not frames:
            if self.mirror.over or self.only:
                return scene.notice("No field to show. A module offers one with diel.show.")
            return scene.notice("Waiting for the first diel.show.")
        try:
            pictures = [HeatMap(frame) for frame in frames]
        except DielError as error:
            return scene.notice(str(error))
        self._stencil = Stencil(scene, () if self.apart or self._fit else frames)
        if len(pictures) > 1:
            self._draw_several(scene, pictures)
        else:
            self._draw_one(scene, pictures[0])
        self.span = max(picture.span for picture in pictures)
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
            self._stencil.images(frame, scale, picture.ramped)
            for row, (label, draw, of_one_step) in enumerate(curves):
                height = (room.height + 6) / len(curves)
                at = (left + 62, room.y + row * height + 8)
                self._stencil.text(at, frame, label, room=right - left - 62)
                self._stencil.usable &= not of_one_step
                box = Box(left, room.y + row * height + 20, right - left, height - 24)
                if of_one_step or self.run.state != "running":
                    draw(scene, box)
                else:
                    scene.marks += self._lately(draw, box)
            told = ""
        scene.text((MARGIN, 21), frame.name, size=LARGE, font="bold", room=300)
        beside = MARGIN + min(text_width(frame.name, LARGE, "bold"), 300) + 14
        self._stencil.text((beside, 21), frame, lambda f: f"step {number(f.step)}", size=LARGE)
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
            scale = self._scale(picture)
            picture.draw(scene, Box(x, 62, room, 210 if curves else 318), scale)
            self._stencil.images(frame, scale, picture.ramped)
            scene.text((x, 19), frame.name, font="bold", room=room)
            if told := self._probe(scene, picture):
                scene.text((x, 43), told, "soft", SMALL, room=room)
            else:
                self._stencil.text((x, 43), frame, standing, colour="soft", size=SMALL, room=room)
            for label, draw, of_one_step in curves:
                self._stencil.text((x, 292), frame, label, size=SMALL, room=room)
                self._stencil.usable &= not of_one_step
                draw(scene, Box(x, 302, room, 88))

    def _probe(self, scene: Scene, picture: HeatMap) -> str:
        if not (self.pointer and (told := picture.probe(self.pointer))):
            return ""
        self._stencil.usable = False
        x, y = self.pointer
        for colour, width in (("black", 4), ("white", 2)):
            scene.rect(Box(x - 7, y - 7, 14, 14), stroke=colour, radius=7, width=width)
        return told


def _curves(picture: HeatMap) -> Iterator[tuple[Words, Any, bool]]:
    """Yield for each curve beside a frame its title, what draws it, and if it is of one step."""
    frame = picture.frame
    for word, value in frame.numbers.items():
        points = frame.history.get(word) or [(frame.step, value)]
        yield partial(_reading, word), partial(plots.history, points=points), False
    shared: dict[str, list[Edge]] = {}
    for edge in (edge for part in picture.parts for edge in part.edges):
        if edge.values and not edge.side:
            shared.setdefault(edge.boundary, []).append(edge)
    for name, edges in shared.items():
        yield partial(_boundary_title, name), partial(boundaries.draw_one, edges=edges), True


def _reading(word: str, frame: FieldFrame) -> str:
    return f"{word} {number(frame.numbers[word])}"


def _boundary_title(name: str, _: FieldFrame) -> str:
    return f"boundary {name}"


def _spread(frame: FieldFrame) -> str:
    try:
        picture = HeatMap(frame)
    except DielError as error:
        return str(error)
    low, high = picture.limits()
    about = "" if frame.whole and picture.complete else "about "
    finite = [f"values {about}from {number(low)} to {number(high)}"] if low <= high else []
    return ", and ".join(filter(None, [*finite, ", ".join(picture.odd)])) or "no values"
