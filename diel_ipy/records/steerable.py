"""How a `Run` is steered: pause, step, speed, controls and the teaching switches."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Set
from typing import TYPE_CHECKING, Any

from diel_ipy.errors import DielError, counted, nearest
from diel_ipy.executive import messages as m
from diel_ipy.records.mirror import Mirror
from diel_ipy.workflow import Module

if TYPE_CHECKING:
    from diel_ipy.records.run import Control

_RESIZE = 2.0
_DECLARATION = 5.0
"""Seconds that `set` gives the modules to come to their call of `diel.control`."""


class Steerable:
    """Each change reaches all ranks of a module between the same two of its `diel.steps()`.

    With `wait=False` a method returns at once; otherwise when the ranks have agreed on the step.
    """

    mirror: Mirror
    control: Control

    def pause(self, wait: bool = True) -> None:
        """Hold each module between two steps, and return once its ranks hold."""
        self._steer("pause", wait)

    def step(self, wait: bool = True) -> None:
        """Let a paused run take one step, and return once it holds again. Pause a running one."""
        self._steer("step", wait)

    def resume(self, wait: bool = True) -> None:
        """Let a paused run go on."""
        self._steer("resume", wait)

    def speed(self, steps_per_second: float | None, wait: bool = True) -> None:
        """Take at most this many steps a second; with None, as many as can be."""
        if steps_per_second is not None:
            _check_number("the steps per second", steps_per_second, 0.1, math.inf)
        self._adjust(wait, pace=1 / steps_per_second if steps_per_second else 0.0)

    def set(self, name: str, value: float, wait: bool = True) -> None:
        """Change what `diel.control(name, ...)` returns."""
        mirror = self.mirror
        self._until(lambda: name in mirror.controls, _DECLARATION)
        self._check_running()
        if name not in mirror.controls:
            hint = nearest(name, mirror.controls)
            raise DielError(f"no module has called diel.control({name!r}, ...) yet.{hint}")
        declared = mirror.controls[name]
        _check_number(f"control {name!r}", value, declared.low, declared.high)
        if declared.whole and value != int(value):
            raise DielError(f"control {name!r} takes whole numbers, not {value!r}.")
        kind = int if declared.whole else float
        self._adjust(wait, controls={**mirror.dials.controls, name: kind(value)})

    def resize(self, module: str, size: int | None, wait: bool = True) -> None:
        """Hold an elastic module at `size` ranks. With None, the resource manager decides again.

        It returns when that is done, or after two seconds if the resize has to wait.
        """
        mirror = self.mirror
        self._check_running()
        if (elasticity := self._module(module).elasticity) is None:
            raise DielError(f"module {module!r} has a fixed size. Declare it with --size MIN:MAX.")
        if size is not None:
            whole = isinstance(size, numbers.Integral) and not isinstance(size, bool)
            if not whole or not elasticity.allows(size := int(size)):
                raise DielError(f"module {module!r} has the sizes {elasticity}, and not {size!r}.")
            self._until(lambda: bool(mirror.pilots), _RESIZE)
            most = max(Counter(site for site, _ in mirror.pilots).values(), default=size)
            if size > most:
                raise DielError(
                    f"module {module!r} cannot have {size} ranks, as no site has more than"
                    f" {counted(most, 'worker')}."
                )
        self.control.send(m.Resize(mirror.number, module, size))
        if wait and size and not mirror.held:
            self._until(lambda: self._sizes(module) == {size}, _RESIZE)

    def drop_seam(self, boundary: str | None, seam: int = 0, wait: bool = True) -> None:
        """For teaching: let nothing cross a chain between ranks `seam` and `seam + 1`.

        The results are then wrong, and the run's `notes` say so. With None, mend it again.
        """
        if boundary is not None:
            chains = self.seams
            if not chains.get(boundary):
                hint = nearest(boundary, chains)
                raise DielError(f"this run has no chain {boundary!r} with a seam.{hint}")
            _check_index(f"chain {boundary!r}", "seam", seam, chains[boundary])
            self._mark(f"the exchange at seam {seam} of {boundary!r} was dropped")
        self._adjust(wait, dropped=None if boundary is None else (boundary, int(seam)))

    def slow_rank(
        self, module: str | None, rank: int = 0, seconds: float = 0.02, wait: bool = True
    ) -> None:
        """For teaching: make each step of one rank take `seconds` longer. With None, stop that."""
        if module is not None:
            size = max(self._sizes(module), default=self._module(module).largest)
            _check_index(f"module {module!r}", "rank", rank, size)
            _check_number("the delay in seconds", seconds, 0, 10)
            self._mark(f"{module}[{rank}] was slowed by {seconds:g} s a step")
        self._adjust(wait, slowed=None if module is None else (module, int(rank), float(seconds)))

    @property
    def seams(self) -> dict[str, int]:
        """How many seams each chain has."""
        return {
            name: max(self._sizes(chain), default=self._module(chain).size)
            - (not boundary.periodic)
            for name, boundary in self.mirror.workflow.boundaries.items()
            if (chain := boundary.chain)
        }

    def _module(self, name: str) -> Module:
        modules = self.mirror.workflow.modules
        if name not in modules:
            raise DielError(f"this run has no module {name!r}.{nearest(name, modules)}")
        return modules[name]

    def _sizes(self, module: str) -> Set[int]:
        """Return the sizes of a module's live rings."""
        with self.mirror.changed:
            rings = [self.mirror.rings[key] for key in self.mirror.live]
        return {len(ring.workers) for ring in rings if ring.module == module}

    def _mark(self, text: str) -> None:
        self._check_running()
        self.mirror.switched = True
        self.mirror.note(f"teaching switch: {text}.")

    def _check_running(self) -> None:
        if self.mirror.over:
            raise DielError(f"run {self.mirror.number} is {self.mirror.state}: nothing can change.")

    def _adjust(self, wait: bool, **changes: Any) -> None:
        self._check_running()
        with self.mirror.changed:
            self.mirror.dials = self.mirror.dials._replace(**changes)
        self._steer("adjust", wait)

    def _steer(self, action: str, wait: bool) -> None:
        mirror = self.mirror
        with mirror.steering:  # so that requests leave in the order of their serials
            if mirror.over:
                return
            serial = mirror.steered = mirror.steered + 1
            if action != "adjust":
                mirror.held = action != "resume"
            self.control.send(m.Steer(mirror.number, action, serial, mirror.dials))
        if wait:
            self._until(lambda: mirror.answered >= serial, None)

    def _until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Wait for `condition`, or for the end of the run."""
        with self.mirror.changed:
            return self.mirror.changed.wait_for(lambda: self.mirror.over or condition(), timeout)


def _check_number(what: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        bounds = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise DielError(f"{what} must be a number, {bounds}, not {value!r}.")


def _check_index(owner: str, noun: str, index: Any, count: int) -> None:
    if not isinstance(index, numbers.Integral) or not 0 <= int(index) < count:
        raise DielError(f"{owner} has {counted(count, noun)}, counted from 0, so no {index!r}.")
