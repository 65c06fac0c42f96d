"""The progress line that stands in for the panel in a terminal."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

from diel_ipy.records import Run
from diel_ipy.views.wording import standing, state_of


class ProgressLine:
    """It counts launches if there are several, and gives the step of the first shown field."""

    def __init__(self, run: Run) -> None:
        self._run, launches = run, run.mirror.plan.launches
        bar = "{l_bar}{bar}| {n:,}/{total:,} launches [{elapsed}<{remaining}{postfix}]"
        self._bar: Any = tqdm(
            total=launches,
            initial=run.mirror.done,
            bar_format=bar if launches > 1 else "{desc} [{elapsed}{postfix}]",
            desc=f"run {run.number}",
            file=sys.stderr,
            leave=False,
            dynamic_ncols=True,
        )

    def update(self) -> None:
        mirror = self._run.mirror
        frame = next(filter(None, map(mirror.fields.get, mirror.field_names())), None)
        told = [standing(frame)] if frame else []
        told += [state_of(self._run)] if mirror.held else []
        self._bar.n = mirror.done
        self._bar.set_postfix_str(", ".join(told))

    def clear(self) -> None:
        self._bar.clear()

    def close(self) -> None:
        self._bar.close()
