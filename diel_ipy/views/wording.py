"""Numbers and states, as the views and the progress line write them."""

from __future__ import annotations

from diel_ipy.errors import counted
from diel_ipy.records import Run
from diel_ipy.records.frames import FieldFrame


def number(value: float, digits: int = 4) -> str:
    if abs(value) < 1e9 and (value == int(value) or abs(value) >= 10**digits):
        return f"{round(value):,}"
    return f"{value:.{digits}g}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    if seconds < 99.95:
        return f"{seconds:.3g} s"
    return f"{int(seconds // 60)} min {int(seconds % 60)} s"


def standing(frame: FieldFrame) -> str:
    """Return "step 12, residual 0.3"."""
    numbers = {"step": frame.step, **frame.numbers}
    return ", ".join(f"{word} {number(value)}" for word, value in numbers.items())


def state_of(run: Run) -> str:
    """The run's state; or "pausing", while some rank has yet to hold."""
    return "pausing" if run.state == "running" and run.mirror.held else run.state


def status(run: Run) -> str:
    mirror = run.mirror
    if not mirror.plan.groups:
        return f"The cluster: {counted(sum(number >= 0 for _, number in mirror.pilots), 'worker')}"
    seconds = duration(run.seconds) if mirror.over else f"{run.seconds:.0f} s"
    parts = [f"Run {run.number}: {state_of(run)}", seconds]
    if mirror.plan.launches > 1:
        parts.append(f"{mirror.done:,} of {mirror.plan.launches:,} launches")
    return " · ".join(parts)


def warning(run: Run) -> str:
    """Say which teaching switches are on, or that one has been."""
    dials = run.mirror.dials
    on = [f"seam {dials.dropped[1]} of {dials.dropped[0]} is dropped"] if dials.dropped else []
    on += [f"{dials.slowed[0]}[{dials.slowed[1]}] is slowed"] if dials.slowed else []
    if on:
        return f"Teaching switch: {', and '.join(on)}"
    return "A teaching switch was used in this run" if run.mirror.switched else ""
