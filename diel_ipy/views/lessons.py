"""Stepping through what a run recorded: its calls to MPI, and the handshakes of its links."""

from __future__ import annotations

from typing import Any

from diel_ipy.errors import counted
from diel_ipy.executive.messages import RECORDED_CALLS, Called, Handshake
from diel_ipy.records.calls import Exchange, exchanges
from diel_ipy.records.mirror import Mirror
from diel_ipy.views import calls, handshake
from diel_ipy.views.scene import Point, Scene
from diel_ipy.views.view import Control

_TOLD = 12


class Lesson:
    """A row of pictures, of which one is shown."""

    title: str

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.at = mirror, 0

    def labels(self) -> list[str]:
        raise NotImplementedError

    def draw(self, pointer: Point | None) -> Scene:
        raise NotImplementedError

    def describe(self) -> list[str]:
        raise NotImplementedError

    def controls(self) -> list[Control]:
        if not (labels := self.labels()):
            return []

        def go(to: Any) -> None:
            self.at = max(min(int(to), len(labels) - 1), 0)

        go(self.at)
        choices = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
        return [
            Control("button", "Previous", lambda _: go(self.at - 1)),
            Control("button", "Next", lambda _: go(self.at + 1)),
            Control("select", "Go to", go, self.at, choices),
        ]


class Calls(Lesson):
    title = "recorded calls"

    def __init__(self, mirror: Mirror) -> None:
        super().__init__(mirror)
        self._heard: list[Called] = []
        self._exchanges: list[Exchange] = []

    def labels(self) -> list[str]:
        return [calls.title(exchange) for exchange in self._all()]

    def draw(self, pointer: Point | None) -> Scene:
        if not (found := self._all()):
            return Scene().notice("No call of diel.comm has been recorded.")
        return calls.draw(self.mirror, found[min(self.at, len(found) - 1)], pointer)

    def describe(self) -> list[str]:
        found = self._all()
        lines = [f"recorded: {counted(len(found), 'exchange')}, from the first {RECORDED_CALLS}"]
        lines[0] += " calls of each rank"
        for exchange in found[self.at - self.at % _TOLD :][:_TOLD]:
            lines += [f"  {line}" for line in calls.describe(self.mirror, exchange)]
        return lines

    def _all(self) -> list[Exchange]:
        if len(self.mirror.observed.calls) != len(self._heard):
            with self.mirror.changed:
                self._heard = list(self.mirror.observed.calls)
            self._exchanges = exchanges(self._heard)
        return self._exchanges


class Handshakes(Lesson):
    title = "link handshake"

    def labels(self) -> list[str]:
        return [f"{link[at].site}: {link[at].event}" for link, at in self._steps()]

    def draw(self, pointer: Point | None) -> Scene:
        if not (steps := self._steps()):
            return Scene().notice("No two sites have opened a link.")
        return handshake.draw(*steps[min(self.at, len(steps) - 1)])

    def describe(self) -> list[str]:
        steps = [link[at] for link, at in self._steps()[:_TOLD]]
        lines = [f"  {handshake.told(s)}; its link to {s.peer} is {s.after}" for s in steps]
        return ["link handshake:", *lines]

    def _steps(self) -> list[tuple[list[Handshake], int]]:
        with self.mirror.changed:
            links = handshake.links(self.mirror.observed.handshakes)
        return [(link, at) for link in links for at in range(len(link))]
