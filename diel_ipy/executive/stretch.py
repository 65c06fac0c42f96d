"""What the resource manager knows of one elastic ring."""

from __future__ import annotations

import math

from diel_ipy.executive.facts import Change, Progress
from diel_ipy.workflow.elasticity import Elasticity, Needs

FIRST_COST = 0.05
"""Seconds that a ring's resize is taken to cost, until one has been measured."""
_CALM, _CALMEST = 0.5, 60.0
_SAMPLE = 0.2
"""Seconds of steps that make a measurement which the model may rest on."""


class Stretch:
    def __init__(self, elasticity: Elasticity, needs: Needs) -> None:
        self.elasticity, self.needs = elasticity, needs
        self.epoch = 0
        self.asked = False
        """Whether its ranks have been told to check at a coming step."""
        self.change: Change | None = None
        """The resize that is under way."""
        self.cost = FIRST_COST
        self.calm_until = 0.0
        self.timings: dict[int, float] = {}
        self.remaining: float | None = None
        self.peak = (0, -math.inf)
        """The most workers that its run may need at once beside it, and until when that holds."""
        self.remarked: set[str] = set()
        self._calm, self._grew = _CALM, True
        self._began = self._settled = 0.0
        self._since: Progress | None = None

    def measure(self, size: int, progress: Progress) -> None:
        """Learn from how far rank 0 has come. The first step at a size is left out."""
        if self.change or progress.epoch != self.epoch or progress.steps < 2:
            return
        since = self._since = self._since or progress
        if (steps := progress.steps - since.steps) > 0:
            seconds = progress.seconds - since.seconds
            if seconds >= _SAMPLE:
                self.timings[size] = seconds / steps
            if progress.left is not None:
                self.remaining = progress.left * seconds / steps
        elif progress.left is not None:
            self.remaining = progress.left * progress.seconds / (progress.steps - 1)

    def begin(self, change: Change, now: float) -> None:
        self.change, self.epoch, self._began = change, change.epoch, now

    def settle(self, grew: bool, now: float) -> None:
        """Note a finished resize. Each quick reversal doubles the time for which it then rests."""
        self.cost = now - self._began
        flapped = grew != self._grew and now - self._settled < 4 * self._calm
        self._calm = min(2 * self._calm, _CALMEST) if flapped else _CALM
        self.calm_until = now + max(self._calm, 5 * self.cost)
        self._grew, self._settled = grew, now
        self.change = self._since = self.remaining = None
        self.remarked.clear()
