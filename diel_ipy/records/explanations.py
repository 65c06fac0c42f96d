"""The text of the errors that end a run: the place, the cause, and the next step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from diel_ipy.errors import DeadlockError, DielError, ModuleError, RunTimeoutError, counted
from diel_ipy.executive.facts import Deadlock, Failure, LaunchKey, Position
from diel_ipy.executive.messages import Failed
from diel_ipy.records.launches import launch_label, module_of
from diel_ipy.records.places import Places
from diel_ipy.records.wording import ranges, size_text
from diel_ipy.workflow.plan import Plan

_MOST = 20
_STALE = "  A resize gives a distributed array new memory. Read a.local and a.padded in each step."


class Explainer:
    def __init__(self, plan: Plan, places: Places) -> None:
        self._plan, self._places = plan, places

    def failure(
        self, failures: Sequence[Failed], printed: Mapping[str, str], more: Sequence[str]
    ) -> ModuleError:
        """Fold equal failures into one. `printed` has each rank's last output."""
        folded: dict[tuple[object, ...], list[Failed]] = {}
        for failed in failures:
            sameness = (failed.key.group, failed.key.position, failed.failure)
            folded.setdefault(sameness, []).append(failed)
        lines: list[str] = []
        told: set[tuple[object, ...]] = set()
        for alike in list(folded.values())[:1000]:
            first = min(alike)
            failure = first.failure
            lines.append(f"{self._who(alike)} failed with {_headline(failure)}")
            if (failure.kind, failure.stack) not in told and len(told) < _MOST:
                told.add((failure.kind, failure.stack))
                lines += self._traceback(failure)
                elastic = self._plan.groups[first.key.group].elastic
                if "read-only" in failure.message and elastic and elastic[first.key.position]:
                    lines.append(_STALE)
                last = printed.get(launch_label(self._plan, first.key, first.rank), "")
                if tail := last.splitlines()[-3:]:
                    lines += ["  Before that it printed:", *(f"    {line}" for line in tail)]
        if len(folded) > 1000:
            lines.append(f"... and {len(folded) - 1000:,} more, which run.table() lists.")
        first = min(next(iter(folded.values())))
        return ModuleError("\n".join([*lines, *more]), module_of(self._plan, first.key), first.rank)

    def deadlock(self, deadlock: Deadlock) -> DeadlockError:
        stuck = [position for position in deadlock.positions if not position.finished]
        modules = dict.fromkeys(repr(module_of(self._plan, p.key)) for p in stuck)
        sizes = {p.key: self._plan.groups[p.key.group].sizes[p.key.position] for p in stuck}
        whole = sum(p.key in sizes for p in deadlock.positions) >= sum(sizes.values())
        names = " or ".join(list(modules)[:4])
        head = (
            f"no rank of {names} can go on." if whole else f"these ranks of {names} cannot go on."
        )
        lines = [head if stuck else "the run cannot go on.", *self.positions(deadlock.positions)]
        return DeadlockError("\n".join([*lines, deadlock.shortage or _advice(deadlock.positions)]))

    def timeout(self, seconds: float, positions: Sequence[Position]) -> RunTimeoutError:
        head = f"the run was stopped after its time-out of {seconds:g} s."
        where = self.positions(positions, past=True) or ["  No rank was running."]
        return RunTimeoutError("\n".join([head, *where]))

    def overflow(self, users: Mapping[str, int], limit: int) -> DielError:
        name = max(users, key=users.__getitem__)
        return ModuleError(
            f"the tuple space has passed its limit of {size_text(limit)}: {name!r} put"
            f" {size_text(users[name])} into it that nobody has taken.\nTake tuples as they are"
            " used, or raise the limit with --tuple-memory.",
            name,
        )

    def positions(self, positions: Sequence[Position], past: bool = False) -> list[str]:
        """Return a line for each rank; if there are many, for each set that are alike."""
        alike: dict[tuple[object, ...], list[Position]] = {}
        for number, position in enumerate(positions):
            sameness = (position.key, self._doing(position, past), position.stack[-1:])
            alike.setdefault(sameness if len(positions) > 8 else (number,), []).append(position)
        rows = []
        for group in list(alike.values())[:_MOST]:
            who = launch_label(self._plan, group[0].key, ranges(p.rank for p in group))
            rows.append((f"{who} {self._doing(group[0], past)}", group[0]))
        width, lines = min(max((len(text) for text, _ in rows), default=0), 60), []
        for text, position in rows:
            lines.append(f"  {text:{width}}    {self._places.innermost(position.stack)}".rstrip())
            lines += [f"      {remark}" for remark in position.remarks[:4]]
        return lines + [f"  ... and {len(alike) - _MOST:,} more"] * (len(alike) > _MOST)

    @staticmethod
    def _doing(position: Position, past: bool) -> str:
        if position.finished:
            return "had finished" if past else "has finished"
        if position.wait:
            return f"{'waited' if past else 'waits'} in {position.wait.text}"
        return "was running" if past else "is running"

    def _who(self, alike: Sequence[Failed]) -> str:
        keys: list[LaunchKey] = sorted({failed.key for failed in alike})
        ranks = ranges(failed.rank for failed in alike)
        if len(keys) == 1:
            return launch_label(self._plan, keys[0], ranks)
        members = ranges(key.member for key in keys)
        return f"{module_of(self._plan, keys[0])}[{ranks}] (members {members})"

    def _traceback(self, failure: Failure) -> list[str]:
        lines = self._places.traceback(failure.stack)
        if cause := failure.cause:
            lines += [f"  That followed from {_headline(cause)}", *self._traceback(cause)]
        return lines


def _headline(failure: Failure) -> str:
    if failure.kind == "SystemExit":
        return f"SystemExit: it called sys.exit({failure.message})"
    return f"{failure.kind}: {failure.message}" if failure.message else failure.kind


def _advice(positions: Sequence[Position]) -> str:
    waits = [position.wait for position in positions if position.wait]
    needs = [need for wait in waits for need in wait.needs]
    kinds = {need.kind for need in needs}
    if any(need.call == "ssend" for need in needs):
        return "An ssend waits until its peer receives. Let one side receive first, or use send."
    if any(need.call == "array" for need in needs):
        return (
            "The other module sends nothing more for this call. Check that sends and receives pair"
            " up, and that all ranks make them."
        )
    if any(need.call == "depot" for need in needs):
        return (
            "What was sent is not being received. Receive it sooner, send less ahead, or raise the"
            " limit of send_array."
        )
    if any(need.call == "boundary" for need in needs):
        return "What was sent is not being received. Receive it sooner, or send less ahead."
    if any(need.call == "mail" for need in needs):
        return "That module does not run at the same time, and has sent nothing more for this one."
    if collectives := {wait.text for wait in waits if wait.collective}:
        if len(collectives) > 1:
            return (
                "All ranks must call the same collectives, in the same order, with the same root."
            )
        return "Every rank must make this call, or none. Is it under an `if`, or in unequal loops?"
    receivers = [p for p in positions if p.wait and any(n.kind == "receive" for n in p.wait.needs)]
    if any(position.remarks for position in receivers):
        return (
            "A message is there, but its tag or source is not the one asked for. Make them agree."
        )
    if "reply" in kinds:
        return "No module that could still put such a tuple is able to run. Check the pattern."
    if any(position.finished for position in positions):
        return "It waits for a rank that has finished. Check that sends and receives pair up."
    other = "the other" if len(waits) <= 2 else "another"
    if kinds == {"send"}:
        return (
            f"Each waits for {other} to receive first: MPI need not buffer a send."
            " Let one of them receive first, or use sendrecv."
        )
    if len(waits) == 1:
        return "Nothing that it waits for can happen until it has gone on itself."
    if kinds == {"receive"}:
        return f"Each waits for {other} to send first. Let one of them send first, or use sendrecv."
    return f"These {counted(len(waits), 'rank')} wait for each other. Check their order and tags."
