"""What a run that ends has to tell: which of its troubles is its error, and what was left over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from diel_ipy.errors import DielError, counted
from diel_ipy.executive.facts import Unreceived
from diel_ipy.records.explanations import Explainer

if TYPE_CHECKING:
    from diel_ipy.records.mirror import Mirror

_KINDS = 10
"""How many kinds of message that nobody received are named. The rest are only counted."""


def error_of(mirror: Mirror, given: DielError | None) -> DielError | None:
    """Return the `given` error, unless the run was already ending for a reason of its own."""
    cut_short = mirror.stop if mirror.stop and mirror.done < mirror.plan.launches else None
    if not (cut_short or given or mirror.failing):
        return None
    explainer, keep_going = Explainer(mirror.plan, mirror.places), mirror.options.keep_going
    failures, printed = mirror.failures, mirror.transcript.last_lines

    def with_failures(error: DielError) -> DielError:
        """A run that kept going may have had failures before what ended it."""
        if failures and keep_going:
            error.args = (f"{error}\nBefore that, {explainer.failure(failures, printed, [])}",)
        return error

    if cut_short:
        reason, seconds = cut_short
        if reason == "timeout":
            positions = [mirror.stopped[key] for key in sorted(mirror.stopped)]
            return with_failures(explainer.timeout(seconds, positions))
        if failures and keep_going:
            failed = counted(len({failed.key for failed in failures}), "ring")
            mirror.note(f"{failed} had failed before it was cancelled; see run.table().")
        return None
    if mirror.overflow:
        return explainer.overflow(mirror.overflow.users, mirror.options.tuple_memory)
    if given and (keep_going or not mirror.failing):
        return with_failures(given)
    deadlocks = [explainer.deadlock(deadlock) for deadlock in mirror.deadlocks]
    if not failures:
        return deadlocks[0]
    more = [f"There was also a deadlock: {deadlock}" for deadlock in deadlocks[:3]]
    if keep_going:
        launches = mirror.plan.launches
        more.append(
            f"Of {launches:,} launches, {mirror.done:,} finished and"
            f" {launches - len(mirror.rings):,} were skipped. The error's .run has the results."
        )
    return explainer.failure(failures, printed, more)


class Leftovers:
    """The messages that nobody received."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str, str], int] = {}

    def add(self, unreceived: Iterable[Unreceived]) -> None:
        for source, target, what, messages in unreceived:
            kind = source, target, what
            if len(self._counts) >= _KINDS and kind not in self._counts:
                kind = "other ranks", "others", ""
            self._counts[kind] = self._counts.get(kind, 0) + messages

    def notes(self) -> list[str]:
        found = []
        for (source, target, what), messages in self._counts.items():
            sent = f"{counted(messages, 'message')} from {source} to {target} {what}".rstrip()
            found.append(f"{sent} {'was' if messages == 1 else 'were'} never received.")
        return found
