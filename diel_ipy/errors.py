"""The errors that users see."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class DielError(Exception):
    """The base of all our errors. One that ended a run has that run as `.run`."""

    run: Any = None

    def _render_traceback_(self) -> list[str]:
        """Have IPython show the message alone: it names the user's frames, and ours are noise."""
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class WorkflowError(DielError):
    """A declaration or file is wrong. Nothing has run."""


class ModuleError(DielError):
    """A module's own code failed, first on rank `.rank` of module `.module`."""

    def __init__(self, message: str, module: str = "", rank: int = 0) -> None:
        super().__init__(message)
        self.module = module
        self.rank = rank


class DeadlockError(DielError):
    """Some ranks wait for something that can no longer happen."""


class WorkerLostError(DielError):
    """A worker's process died, or had to be killed, during the run."""


class RunTimeoutError(DielError, TimeoutError):
    """The run took longer than it was allowed, or than the caller would wait."""


class ClusterError(DielError):
    """The cluster could not start, or cannot do what was asked."""


def nearest(name: object, choices: Iterable[str]) -> str:
    """Return a line that suggests the closest of `choices`, or "" if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    return f"\nDid you mean {by_lower[close[0]]!r}?" if close else ""


def counted(number: int, noun: str) -> str:
    """Return "1 worker" or "2 workers"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
