"""The checks of the exercises that end the course's notebooks."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from diel_ipy.course.attempt import Attempt, NotYet
from diel_ipy.course.exercises import EXERCISES
from diel_ipy.errors import DielError

__all__ = ["Mark", "check"]


@dataclass(frozen=True, repr=False)
class Mark:
    """True if the exercise is solved. Printing it says why, or what to try next."""

    solved: bool
    text: str

    def __bool__(self) -> bool:
        return self.solved

    def __repr__(self) -> str:
        return f"{'✓ Solved.' if self.solved else '✗ Not yet.'} {self.text}"


def check(number: int) -> Mark:
    """Run what this notebook has declared for the exercise of notebook `number`, and mark it.

    A wrong answer raises nothing, even if its run fails. `%diel watch` then shows that run.
    """
    if number not in range(1, len(EXERCISES) + 1):
        raise DielError(f"the exercises are numbered 1 to {len(EXERCISES)}, not {number!r:.40}.")
    ipython = sys.modules.get("IPython")
    notebook = getattr(ipython and ipython.get_ipython(), "diel_notebook", None)
    if notebook is None:
        raise DielError("a check needs its notebook. Run that from the top, with %load_ext.")
    try:
        return Mark(True, EXERCISES[int(number) - 1](Attempt(notebook)))
    except NotYet as hint:
        return Mark(False, str(hint))
    except DielError as error:
        return Mark(False, f"The check met an error.\n\n{type(error).__name__}: {error}")
