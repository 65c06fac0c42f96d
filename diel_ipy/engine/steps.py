"""`diel.steps`, and libADR's explicit calls, on which it is built."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from diel_ipy.engine.carry import Carry, carried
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
        seat, n = self._seat, None if n is None else operator.index(n)
        adapts = not seat.counters.loops and (self._resizer or seat.declared.checkpoint)
        return self._steps(n, Carry(carry, sys._getframe(1)) if adapts else None)

    def _steps(self, n: int | None, carry: Carry | None) -> Iterator[int]:
        counters, counter = self._seat.counters, self._seat.counters.steps
        counters.loops += 1
        try:
            if carry is not None and counters.loops == 1:
                yield from self._adapting_steps(n, carry)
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
        items, resizer = carried(carry), self._elastic()
        resizer.commit(lambda hints: self._move(items, hints))
        if not resizer.retired:
            self._resized(items)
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

    def _adapting_steps(self, n: int | None, carry: Carry) -> Iterator[int]:
        resizer, inherited = self._resizer, self._seat.inherited
        if resizer and resizer.change and resizer.loops < resizer.change.loop:
            resizer.loops += 1  # the others are past this loop
            return
        checkpoints = self._checkpoints(carry)
        step = checkpoints.restore() if checkpoints and not (resizer and resizer.joining) else 0
        first = step
        try:
            while n is None or step < n or (resizer and resizer.joining):
                if checkpoints and step != first and step % checkpoints.every == 0:
                    checkpoints.save(step)
                if resizer and n is not None:
                    resizer.left = n - step
                if self._check():
                    joining = resizer and resizer.joining
                    inherited["step"] = step, n
                    if self.commit(carry.now()):
                        raise Retired
                    step, n = inherited.pop("step")  # a rank that joins takes rank 0's
                    if joining and checkpoints:
                        checkpoints.joined()
                yield step
                step += 1
            if checkpoints:
                checkpoints.save(max(n or 0, 0))
        finally:
            if resizer:
                resizer.loops, resizer.left = resizer.loops + 1, None

    def _checkpoints(self, carry: Carry) -> Checkpoints | None:
        if not (self._seat.declared.checkpoint and carry):
            return None
        from diel_ipy.engine.checkpoints import Checkpoints

        return Checkpoints(cast("Diel", self), self._seat, carry)
