"""The controls that steer a run. None of them waits for the ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from diel_ipy.records import Run
from diel_ipy.views.view import Control
from diel_ipy.views.wording import number

_SPEEDS = (1, 2, 5, 10, 20, 50, 100, 200)
_MOST = 200
"""The longest list of seams or ranks."""


def buttons(run: Run) -> list[Control]:
    held = run.mirror.held
    toggle = run.resume if held else run.pause
    return [
        Control("button", "Pause", lambda _: toggle(wait=False), "Resume" if held else "Pause"),
        Control("button", "Step", lambda _: run.step(wait=False)),
        Control("button", "Stop", lambda _: run.control.cancel(run.number)),
    ]


def speed(run: Run) -> Control:
    pace, speeds = run.mirror.dials.pace, (*_SPEEDS, None)
    at = sum(pace * limit < 0.999 for limit in _SPEEDS)
    reading = f"{number(1 / pace)} steps/s" if pace else "full"

    def choose(index: int) -> None:
        run.speed(speeds[index], wait=False)

    return Control("slider", "Speed", choose, at, (0, len(_SPEEDS), 1), reading)


def sliders(run: Run) -> list[Control]:
    """One for each `diel.control`."""
    with run.mirror.changed:
        declared = list(run.mirror.controls.values())
    found = []
    for _, name, default, low, high, whole in declared[:12]:
        value = run.mirror.dials.controls.get(name, default)
        bounds = (low, high, 1 if whole else (high - low) / 200)
        move = partial(_move, run, name, low, high)
        found.append(Control("slider", name, move, value, bounds, number(value)))
    return found


def switches(run: Run) -> list[Control]:
    dials, modules = run.mirror.dials, run.workflow.modules
    seams = ((name, seam) for name, count in run.seams.items() for seam in range(count))
    ranks = ((name, rank) for name in modules for rank in range(modules[name].largest))
    found = [
        _switch("Drop a seam", "{}, seam {}", seams, dials.dropped, run.drop_seam),
        _switch("Slow a rank", "{}[{}]", ranks, dials.slowed and dials.slowed[:2], run.slow_rank),
    ]
    return [control for control in found if len(control.choices) > 1]


def _move(run: Run, name: str, low: float, high: float, value: float) -> None:
    run.set(name, min(max(value, low), high), wait=False)  # the browser's sums may overshoot


def _switch(
    label: str, form: str, targets: Any, chosen: object, turn: Callable[..., None]
) -> Control:
    choices: Sequence[Any] = [(None,), *islice(targets, _MOST)]
    texts = ["none", *(form.format(*choice) for choice in choices[1:])]
    at = choices.index(chosen) if chosen in choices else 0
    return Control("select", label, lambda index: turn(*choices[index], wait=False), at, texts)
