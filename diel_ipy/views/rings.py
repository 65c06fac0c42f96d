"""The view of rings and groups: the graph, the timeline, the life cycle, and each rank's doing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.executive.facts import LaunchKey, Position
from diel_ipy.executive.ring import STATES
from diel_ipy.executive.steering import LIMIT, PAUSE
from diel_ipy.records.launches import launch_label, module_of
from diel_ipy.records.wording import ranges
from diel_ipy.views import groups, timeline
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Scene, text_width
from diel_ipy.views.view import View

_ROWS, _CYCLE, _HEIGHT = 4, 12, 490
_RIGHT = WIDTH - MARGIN


class _Doing(NamedTuple):
    who: str
    what: str
    where: str
    colour: str


class RingsView(View):
    name = "rings"

    def draw(self) -> Scene:
        scene = Scene()
        with self.mirror.changed:
            y = groups.draw(scene, self.mirror, 12)
            if self.mirror.deadlocks:
                y = self._draw_deadlock(scene, y, self.mirror.deadlocks[0].positions)
            else:
                y = timeline.Timeline(self.mirror, self.run.seconds).draw(scene, y, self.pointer)
                y = self._draw_life_cycle(scene, y)
                y = self._draw_doings(scene, y)
        scene.height = round(y + 6)
        return scene

    def describe(self) -> str:
        with self.mirror.changed:
            lines = groups.describe(self.mirror) + timeline.describe(self.mirror)
            doings = self._doings()
            lines += ["Deadlock:"] * bool(self.mirror.deadlocks)
        lines += [f"{d.who} {d.what}  {d.where}".rstrip() for d in doings[:_CYCLE]]
        return "\n".join(lines)

    def _draw_life_cycle(self, scene: Scene, y: float) -> float:
        mirror, width = self.mirror, (_RIGHT - MARGIN) / len(STATES)
        live = [mirror.rings[key] for key in sorted(mirror.live)]
        out = len(mirror.rings) - len(live)
        passed = {"Done": mirror.done, "Failed": out - mirror.done, "Out": out}
        scene.heading(
            (MARGIN, y + 8), "Life cycle of the rings" + ", as last reported" * bool(live)
        )
        x = float(MARGIN)
        for state in STATES:
            here = [ring.module for ring in live if ring.state == state]
            box = Box(x, y + 22, width - 7 + 8 * (len(state) - 6.45), 26)
            x = box.right + 8
            scene.rect(box, "blue" if here else "card", radius=13)
            scene.text(box.centre, state, "paper" if here else "soft", SMALL, "middle")
            told = here[0] if len(here) == 1 else counted(len(here), "ring")
            told = told if here else f"{passed.get(state, 0):,}"
            if here or passed.get(state):
                at, colour = (box.centre[0], box.bottom + 13), "ink" if here else "soft"
                scene.text(at, told, colour, SMALL, "middle", room=width + 20)
        return y + 74

    def _doings(self) -> list[_Doing]:
        """What the ranks do, or did when the run was cut short. Those that do alike are folded."""
        mirror = self.mirror
        positions = [p for p in mirror.snapshot.positions if p.key in mirror.live]
        if mirror.deadlocks or mirror.over:
            cut_short = (
                mirror.deadlocks[0].positions if mirror.deadlocks else mirror.stopped.values()
            )
            positions = list(islice(cut_short, 256))
        alike: dict[tuple[LaunchKey, str, str, str], list[int]] = {}
        for key, rank, failure in mirror.failures[:64]:
            what, where = f"failed: {failure.kind}", mirror.places.innermost(failure.stack)
            alike.setdefault((key, what, where, "red"), []).append(rank)
        for position in positions:
            what, colour = _doing(position, stopped=mirror.over and not mirror.deadlocks)
            where = mirror.places.innermost(position.stack)
            alike.setdefault((position.key, what, where, colour), []).append(position.rank)
        heard = {position.key for position in positions}
        for key in () if mirror.deadlocks else sorted(mirror.live - heard):
            alike[key, "has just been launched", "", "soft"] = [
                *range(len(mirror.rings[key].workers))
            ]
        return [
            _Doing(launch_label(mirror.plan, key, ranges(ranks)), *rest)
            for (key, *rest), ranks in alike.items()
        ]

    def _draw_doings(self, scene: Scene, y: float) -> float:
        doings = self._doings()
        rows = max(min(int(_HEIGHT - y) // 22 - 1, _ROWS), 2)
        if len(doings) > rows:  # then those that wait or have failed come first
            doings.sort(key=lambda doing: doing.colour not in ("red", "orange"))
        if not doings and self.mirror.over:
            return y
        more = f" ({len(doings) - rows} more not shown)" if len(doings) > rows else ""
        scene.heading(
            (MARGIN, y + 8), ("Ranks at the end" if self.mirror.over else "Ranks now") + more
        )
        names = min(max((text_width(d.who, SMALL) for d in doings), default=0) + 14, 280)
        whats = min(max((text_width(d.what, SMALL) for d in doings), default=0) + 10, 330)
        for row, doing in enumerate(doings[:rows]):
            at, x = y + 32 + 22 * row, MARGIN + 18
            scene.dot((MARGIN + 5, at), doing.colour)
            scene.text((x, at), doing.who, size=SMALL, room=names)
            scene.text((x + names, at), doing.what, doing.colour, SMALL, room=330)
            x += round(names + max(whats, 180))
            scene.text((x, at), doing.where, "soft", SMALL, font="mono", room=_RIGHT - x)
        # While it runs the height stays, so that the controls below do not jump about.
        widest = min(self.mirror.plan.workers, rows)
        return y + 22 + 22 * (min(len(doings), rows) if self.mirror.over else widest)

    def _draw_deadlock(self, scene: Scene, y: float, positions: Sequence[Position]) -> float:
        shown, plan = positions[:_CYCLE], self.mirror.plan
        more = f" ({len(shown)} of {len(positions)} ranks)" if len(positions) > _CYCLE else ""
        title = f"Deadlock: each arrow points at the rank that is waited for{more}"
        scene.text((MARGIN, y + 12), title, "red", font="bold")
        boxes, width = {}, 118 if len(shown) <= 8 else 84
        for number, position in enumerate(shown):
            angle = 2 * math.pi * number / len(shown) - math.pi * (0.5 if len(shown) > 2 else 1)
            centre = 225 + 150 * math.cos(angle), y + 168 + 112 * math.sin(angle)
            boxes[position.key, position.rank] = Box(
                centre[0] - width / 2, centre[1] - 16, width, 32
            )
        for position in shown:
            own = boxes[position.key, position.rank]
            for other in (boxes[peer] for peer in position.waits_for if peer in boxes):
                _draw_wait(scene, own, other)
        for position in shown:
            box = boxes[position.key, position.rank]
            scene.rect(box, "card", "soft" if position.finished else "red", 8, width=2)
            rank = f"[{position.rank}]"
            letters = int(width / text_width("n", SMALL)) - len(rank)
            label = module_of(plan, position.key)[:letters] + rank
            scene.text(box.centre, label, size=SMALL, anchor="middle")
        doings = self._doings()[:6]
        for row, doing in enumerate(doings):
            at = y + 168 + 46 * (row - len(doings) / 2) + 12
            scene.text((460, at), f"{doing.who} {doing.what}", room=_RIGHT - 460)
            scene.text((460, at + 20), doing.where, "soft", SMALL, font="mono", room=_RIGHT - 460)
        if shortage := self.mirror.deadlocks[0].shortage:
            scene.text((MARGIN, y + 318), shortage, "orange", SMALL, room=_RIGHT - MARGIN)
        return y + (330 if shortage else 306)


def _doing(position: Position, stopped: bool) -> tuple[str, str]:
    if position.finished:
        return "has finished", "soft"
    if stopped:
        return f"stopped in {position.wait.text}" if position.wait else "stopped", "soft"
    if position.wait is None:
        return ("waits briefly", "orange") if position.brief else ("computes", "blue")
    if position.wait.text in (PAUSE, LIMIT):
        return f"is held by {position.wait.text}", "soft"
    return f"waits in {position.wait.text}", "orange"


def _draw_wait(scene: Scene, own: Box, other: Box) -> None:
    """Draw an arrow from rim to rim, a little to one side, to leave room for one the other way."""
    (x0, y0), (x1, y1) = own.centre, other.centre
    if not (length := math.hypot(x1 - x0, y1 - y0)):
        return
    dx, dy = (x1 - x0) / length, (y1 - y0) / length
    rim = min(own.width / 2 / (abs(dx) or 1e-9), own.height / 2 / (abs(dy) or 1e-9)) + 8
    rim = min(rim, length / 2 - 5)
    start = x0 + rim * dx + 7 * dy, y0 + rim * dy - 7 * dx
    scene.arrow(start, (x1 - rim * dx + 7 * dy, y1 - rim * dy - 7 * dx), "red", 3)
