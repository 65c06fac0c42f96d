"""A student's attempt at an exercise: running it, and reading what it gave."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from diel_ipy.views.follow import show

if TYPE_CHECKING:
    from diel_ipy.cluster.request import RunOptions
    from diel_ipy.magics.notebook import Notebook
    from diel_ipy.records import Run

PATIENCE = 60
"""Seconds after which an attempt is taken to be an endless loop."""


class NotYet(Exception):
    """The attempt is wrong. The text says how, and what to try."""


class Attempt:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook, self.flow = notebook, notebook.flow

    def need(self, *names: str) -> None:
        for name in names:
            if name not in self.flow.modules and name not in self.flow.groups:
                raise NotYet(f"Nothing is named {name!r}. Run the cells above this one first.")

    def begin(self, *names: str, **options: Unpack[RunOptions]) -> Run:
        """Start these modules or groups on the notebook's cluster, as its current run."""
        self.need(*names)
        options = {"only": names, "timeout": PATIENCE, "quiet": True, **options}
        return self._notebook.add_run(self._notebook.cluster.begin(self.flow, options))

    def finish(self, run: Run) -> Run:
        """Wait for `run`, and show what it prints."""
        return show(run, quiet=True, background=False)

    def run(self, *names: str, **options: Unpack[RunOptions]) -> Run:
        return self.finish(self.begin(*names, **options))


def pairs(results: list[Any], wanted: str) -> list[tuple[Any, Any]]:
    """Return the ranks' results, each of which must be the two things named in `wanted`."""
    for rank, result in enumerate(results):
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise NotYet(f"Rank {rank} returned {result!r:.60}. End main with: return {wanted}")
    return [(first, second) for first, second in results]


def equal(given: Any, wanted: Any) -> bool:
    """Whether `given`, which may be any object, is these numbers, but for rounding."""
    try:
        return np.shape(given) == np.shape(wanted) and np.allclose(given, wanted, rtol=1e-9)
    except (TypeError, ValueError):
        return False
