"""`diel.steps`, and libADR's explicit calls, on which it is built."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from diel_ipy.engine.resizer import ResizeHints, Resizer, Retired
from diel_ipy.engine.seat import Seat
from diel_ipy.errors import WorkflowError
from diel_ipy.executive.messages import Advise
from diel_ipy.workflow.elasticity import Needs

if TYPE_CHECKING:
    from diel_ipy.engine.checkpoints import Checkpoints
    from diel_ipy.engine.diel import Diel

_NEEDS_IN_ADVICE = ("memory", "ranks_per_host")


class Steps:
    _seat: Seat
    _resizer: Resizer | None = None
    _advised = -1

    def steps(self, n: int | None = None, carry: Iterable[Any] = ()) -> Iterator[int]:
        """Count from 0, to `n` or for ever. Between two steps the run can be paused.

        `carry` names the distributed arrays and dicts that follow a resize, and that a checkpoint
        holds. Of nested loops, only the outer one resizes.
        """
        seat = self._seat
        counters, counter = seat.counters, seat.counters.steps
        plain = counters.loops or not (self._resizer or seat.declared.checkpoint)
        counters.loops += 1
        try:
            if not plain:
                yield from self._adapting_steps(n, _carried(carry))
                return
            for step in count() if n is None else range(n):
                counter.count += 1
                if counter.count >= counter.due:
                    counters.attend(counter)
                yield step
        finally:
            counters.loops -= 1

    def adapt_check(self) -> bool:
        """In a loop of your own, on all ranks: return whether a resize has begun.

        If so, move your data over `resize_hints().comm`, and then `commit()`.
        """
        if self._resizer and self._seat.counters.loops:
            raise RuntimeError("diel.steps() checks for a resize by itself. Use one or the other.")
        return self._check()

    def resize_hints(self) -> ResizeHints:
        """Describe the resize that has begun. The first call waits for the ranks that join."""
        return self._elastic().hints()

    def is_terminating(self) -> bool:
        """Whether this rank retires in the resize that has begun, or has retired."""
        resizer = self._resizer
        change = resizer and resizer.change
        return bool(resizer and resizer.retired) or bool(
            change and self._seat.rank >= len(change.ring)
        )

    def commit(self, carry: Iterable[Any] = ()) -> bool:
        """Finish the resize, and return whether this rank has retired and should now return."""
        carried, resizer = _carried(carry), self._elastic()
        resizer.commit(lambda hints: self._move(carried, hints))
        if not resizer.retired:
            self._resized(carried)
        return resizer.retired

    def advice_wanted(self) -> bool:
        """Whether the resource manager has had no advice since the module last changed size."""
        return self._resizer is not None and self._advised != self._seat.epoch

    def advise(self, **advice: Any) -> None:
        """Change what the resource manager goes by. Call it on all ranks; rank 0's counts.

        It takes what a declaration's `advice` does; `least` and `most`, within the declared sizes;
        and `memory` and `ranks_per_host`. At a fixed size it does nothing.
        """
        seat = self._seat
        if (declared := seat.declared.elasticity) is None:
            return
        needs = seat.plan.groups[seat.key.group].needs
        now, needs = seat.inherited.get("advice", (declared, needs))
        bounds = {name: advice.pop(name, getattr(now, name)) for name in ("least", "most")}
        asked = {name: advice.pop(name) for name in _NEEDS_IN_ADVICE if name in advice}
        if not all(n in range(declared.least, declared.most + 1) for n in bounds.values()):
            raise ValueError(f"least and most must lie within the declared sizes, {declared}")
        bounds["least"] = max(bounds["least"], declared.smallest)
        try:
            of = f"of module {seat.module!r}"
            now = now._replace(**{name: int(n) for name, n in bounds.items()}).advised(advice, of)
            needs = Needs.of({**needs.given(), **asked}, of)
        except WorkflowError as error:
            raise ValueError(str(error)) from None
        seat.inherited["advice"], self._advised = (now, needs), seat.epoch
        if seat.rank == 0:
            seat.uplink.send(Advise(seat.key, now, needs))

    def _move(self, carried: list[Any], hints: ResizeHints) -> None:
        raise NotImplementedError

    def _resized(self, carried: list[Any]) -> None:
        raise NotImplementedError

    def _elastic(self) -> Resizer:
        if self._resizer is None:
            raise RuntimeError("this module has a fixed size. Declare it with --size MIN:MAX.")
        return self._resizer

    def _check(self) -> bool:
        counters, resizer = self._seat.counters, self._resizer
        if resizer is None or resizer.change is None:
            counter = counters.steps
            counter.count += 1
            if counter.count >= counter.due:
                counters.attend(counter)
        return resizer is not None and resizer.check()

    def _adapting_steps(self, n: int | None, carried: list[Any]) -> Iterator[int]:
        resizer, inherited = self._resizer, self._seat.inherited
        if resizer and resizer.change and resizer.loops < resizer.change.loop:
            resizer.loops += 1  # the others are past this loop
            return
        checkpoints = self._checkpoints(carried)
        step = checkpoints.restore() if checkpoints and not (resizer and resizer.joining) else 0
        first = step
        try:
            while n is None or step < n or (resizer and resizer.joining):
                if checkpoints and step != first and step % checkpoints.every == 0:
                    checkpoints.save(step)
                if resizer and n is not None:
                    resizer.left = n - step
                if self._check():
                    inherited["step"] = step
                    if self.commit(carried):
                        raise Retired
                    step = inherited.pop("step")
                yield step
                step += 1
            if checkpoints:
                checkpoints.save(max(n or 0, 0))
        finally:
            if resizer:
                resizer.loops, resizer.left = resizer.loops + 1, None

    def _checkpoints(self, carried: list[Any]) -> Checkpoints | None:
        if not (self._seat.declared.checkpoint and carried):
            return None
        from diel_ipy.engine.checkpoints import Checkpoints

        return Checkpoints(cast("Diel", self), self._seat, carried)


def _carried(carry: Any) -> list[Any]:
    alone = isinstance(carry, dict) or hasattr(carry, "_resize") or hasattr(carry, "dtype")
    carried = [carry] if alone else list(carry)
    for item in carried:
        if not isinstance(item, dict) and not hasattr(item, "_resize"):
            raise TypeError(
                f"carry takes distributed arrays and dicts, not a {type(item).__name__}."
                " Make it with diel.array, or put it in a dict if it is the same on all ranks."
            )
    return list({id(item): item for item in carried}.values())
