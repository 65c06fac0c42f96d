"""A panel without its widget: the views of a run, the one that is chosen, and the controls."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from diel_ipy.errors import DielError
from diel_ipy.records import Run
from diel_ipy.views import check_names, steering, stills, wording
from diel_ipy.views.arrays import ArraysView
from diel_ipy.views.field import FieldView
from diel_ipy.views.machine import MachineView
from diel_ipy.views.rings import RingsView
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH
from diel_ipy.views.traffic import TrafficView
from diel_ipy.views.tuples import TuplesView
from diel_ipy.views.view import Control, View


class Board:
    """With no `names`, it has the views that apply to the run."""

    def __init__(self, run: Run, names: Sequence[str] = ()) -> None:
        if not isinstance(run, Run):
            raise DielError(f"a view needs a Run, such as %diel run returns, not {run!r:.60}.")
        check_names(names)
        self.run, self._names = run, names
        self.field, self.traffic, self.arrays = FieldView(run), TrafficView(run), ArraysView(run)
        others = (RingsView(run), TuplesView(run), self.traffic, self.arrays, MachineView(run))
        self._views: dict[str, View] = {view.name: view for view in (self.field, *others)}
        self._chosen: View | None = None
        self._teaching = False

    @property
    def views(self) -> list[View]:
        named = [self._views[name] for name in dict.fromkeys(self._names)]
        return named or [view for view in self._views.values() if view.applies()]

    @property
    def view(self) -> View:
        """The one that the user chose, or else the one that says most."""
        if self._chosen or self._names:
            return self._chosen or self.views[0]
        mirror = self.run.mirror
        order = ["traffic"] * mirror.options.record_calls + ["field"] * bool(mirror.fields)
        order = ["rings"] if mirror.deadlocks else [*order, "tuples", "arrays", "field", "rings"]
        return next(self._views[name] for name in order if self._views[name].applies())

    def controls(self) -> dict[str, list[Control]]:
        """Return the controls, by their place in the panel."""
        views, view, run = self.views, self.view, self.run
        tabs = [
            Control("tab", other.name.title(), partial(self._choose, other), other is view)
            for other in (views if len(views) > 1 else ())
        ]
        places = {"tabs": tabs, "run": [], "view": view.controls(), "dials": []}
        if not run.mirror.over:
            teaching = Control("toggle", "Teaching", self._teach, self._teaching)
            places["run"] = steering.buttons(run)
            places["view"][:0] = [teaching, steering.speed(run)]
            places["dials"] = steering.sliders(run) + steering.switches(run) * self._teaching
        return places

    def text(self) -> str:
        lines = [wording.status(self.run), wording.warning(self.run)]
        return "\n".join(filter(None, [*lines, *(view.describe() for view in self.views)]))

    def png(self) -> bytes:
        self.view.pointer = None
        scene = self.view.draw()
        y, scene.height = scene.height + 12, scene.height + 30
        scene.text((MARGIN, y), wording.status(self.run), "soft", SMALL)
        warning = wording.warning(self.run)
        scene.text((WIDTH - MARGIN, y), warning, "red", SMALL, "end", room=560)
        return stills.png(scene)

    def still(self) -> dict[str, Any]:
        """Return the picture and the text that stay in a saved notebook."""
        return {"image/png": base64.b64encode(self.png()).decode(), "text/plain": self.text()}

    def _choose(self, view: View, _: object) -> None:
        self._chosen = view

    def _teach(self, shown: object) -> None:
        self._teaching = bool(shown)
