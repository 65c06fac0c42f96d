"""The view of the tuple space."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

from diel_ipy.errors import counted
from diel_ipy.executive.facts import Glance, Rank, TupleRow
from diel_ipy.executive.glances import ROWS, passes
from diel_ipy.executive.messages import FilterTuples
from diel_ipy.executive.tuple_space import preview
from diel_ipy.records import Run
from diel_ipy.records.launches import module_of
from diel_ipy.records.wording import size_text
from diel_ipy.views.colours import Scale
from diel_ipy.views.plots import Plot
from diel_ipy.views.scene import LARGE, MARGIN, SMALL, WIDTH, Box, Scene
from diel_ipy.views.view import Control, View
from diel_ipy.views.wording import duration

_MIDDLE, _RIGHT = 500, WIDTH - MARGIN
_VERBS = {"put": "green", "take": "blue", "read": "soft"}


class TuplesView(View):
    name = "tuples"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._filter = ""
        self._found: tuple[Glance | None, str, Sequence[TupleRow]] = (None, "", ())

    def applies(self) -> bool:
        return self.mirror.observed.glance is not None

    def controls(self) -> list[Control]:
        return [Control("search", "Filter", self._set_filter, self._filter)]

    def draw(self) -> Scene:
        scene = Scene(392)
        if (glance := self.mirror.observed.glance) is None:
            return scene.notice("No tuple has been put or asked for.")
        scene.text((MARGIN, 21), counted(glance.held, "tuple"), size=LARGE, font="bold")
        scene.text((_MIDDLE - 24, 22), _totals(glance), "soft", SMALL, "end")
        self._draw_contents(scene, glance)
        self._draw_sizes(scene, Box(_MIDDLE, 8, _RIGHT - _MIDDLE, 130))
        blocked = [(self._who(who), call) for who, call in glance.blocked]
        more = f" ({len(blocked) - 4} more not shown)" if len(blocked) > 4 else ""
        scene.heading((_MIDDLE, 154), f"Blocked{more}" if blocked else "Nobody is blocked")
        for row, (who, call) in enumerate(blocked[:4]):
            scene.text((_MIDDLE, 177 + 22 * row), who, size=SMALL, room=130)
            scene.text(
                (_MIDDLE + 134, 177 + 22 * row), call, "orange", SMALL, font="mono", room=312
            )
        y = 186 + 22 * min(len(blocked), 4)
        scene.heading((_MIDDLE, y), "Latest")
        for verb, rank, text in reversed(glance.recent):
            if (y := y + 22) < scene.height - 10:
                scene.text((_MIDDLE, y), self._who(rank), size=SMALL, room=130)
                scene.text((_MIDDLE + 134, y), verb, _VERBS[verb], SMALL, font="mono")
                scene.text((_MIDDLE + 178, y), text, size=SMALL, font="mono", room=268)
        return scene

    def describe(self) -> str:
        if (glance := self.mirror.observed.glance) is None:
            return "The tuple space was not used."
        lines = [f"tuple space: {counted(glance.held, 'tuple')}, {_totals(glance)}"]
        lines += [f"  {preview(k)[:100]} from {self._who(who)}" for k, who in self._rows(glance)]
        lines += [f"  {self._who(who)} is blocked in {call}" for who, call in glance.blocked[:ROWS]]
        return "\n".join(lines)

    def _set_filter(self, text: Any) -> None:
        self._filter = str(text)[:200]
        if not self.mirror.over:
            self.run.control.send(FilterTuples(self.run.number, self._filter))

    def _rows(self, glance: Glance) -> Sequence[TupleRow]:
        """The executive filters while the run lasts. Its last glance is filtered here."""
        if self._found[0] is not glance or self._found[1] != self._filter:
            passing = (row for row in glance.rows if passes(row.keys, self._filter))
            self._found = glance, self._filter, list(islice(passing, ROWS))
        return self._found[2]

    def _who(self, rank: Rank | None) -> str:
        if rank is None:
            return "the notebook"
        key, plan = rank[0], self.mirror.plan
        member = f" #{key.member}" if plan.groups[key.group].members > 1 else ""
        return f"{module_of(plan, key)}[{rank[1]}]{member}"

    def _draw_contents(self, scene: Scene, glance: Glance) -> None:
        rows, right = self._rows(glance), _MIDDLE - 24
        text = self._filter or glance.filter
        scene.heading((MARGIN + 8, 54), f"Oldest with {text}" if text else "Oldest first", 330)
        scene.text((right - 8, 54), "put by", "soft", SMALL, "end", "bold")
        for row, (keys, putter) in enumerate(rows):
            box = Box(MARGIN, 68 + 25 * row, right - MARGIN, 25)
            if row % 2 == 0:
                scene.rect(box, "card", radius=4)
            y = box.centre[1]
            scene.text((box.x + 8, y), preview(keys), size=SMALL, font="mono", room=325)
            scene.text((right - 8, y), self._who(putter), "soft", SMALL, "end", room=122)
        if text:
            partly = self.mirror.over and len(glance.rows) < glance.held
            none = f"none among the oldest {len(glance.rows):,}" if partly else "none"
            note = "searching…" if glance.searching else "" if rows else none
        else:
            note = f"and {glance.held - len(rows):,} more" if glance.held > len(rows) else ""
        note = note if glance.held else "The space is empty."
        scene.text((MARGIN + 8, 80 + 25 * len(rows)), note, "soft", SMALL)

    def _draw_sizes(self, scene: Scene, box: Box) -> None:
        with self.mirror.changed:
            sizes = [(max(t - self.mirror.began, 0), n) for t, n in self.mirror.observed.sizes]
        times, counts = zip((0.0, 0), *sizes, strict=True)
        top = Scale(0, max(*counts, 2)).rounded()
        plot = Plot(scene, box, Scale(0, times[-1]), top, label=duration)
        plot.caption("tuples over time")
        points = plot.curve(times, counts)
        scene.area([*points, (points[-1][0], plot.box.bottom), points[0]], "blue", 0.15)


def _totals(glance: Glance) -> str:
    return f"{glance.puts:,} put, {glance.puts - glance.held:,} taken, {size_text(glance.size)}"
