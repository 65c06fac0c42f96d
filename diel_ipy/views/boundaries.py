"""Boundaries as curves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from diel_ipy.executive.facts import Edge
from diel_ipy.records.launches import module_of
from diel_ipy.records.mirror import Mirror
from diel_ipy.views.colours import Scale
from diel_ipy.views.heat_map import edge_values
from diel_ipy.views.plots import Plot
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Scene
from diel_ipy.views.wording import number

_SHOWN, _CURVES = 4, 32
Held = dict[tuple[str, str], list[Edge]]
"""What the ranks hold, by boundary and module."""


def draw_one(scene: Scene, box: Box, edges: Sequence[Edge], up: Scale | None = None) -> None:
    along = Scale().including(np.concatenate([edge.points for edge in edges]))
    plot = Plot(scene, box, along, (up or _limits(edges)).rounded())
    chain = any(edge.side for edge in edges)
    plot.caption("ghost rows: upper blue, lower orange" if chain else "point")
    thinning = -(-len(edges) // 4)  # the ranks share one picture
    for rank, edge in enumerate(edges[:_CURVES] if chain else edges):
        colour = {"up": "blue", "down": "orange"}.get(edge.side, ("green", "orange")[rank % 2])
        plot.curve(edge.points[::thinning], edge_values(edge)[::thinning], colour)


def sampled(mirror: Mirror) -> Held:
    """Return the boundaries of the modules that show no field."""
    with mirror.changed:
        samples = sorted(mirror.observed.samples.items())
    held: Held = {}
    for _, sample in samples:
        for edge in (edge for edge in sample.edges if edge.values):
            held.setdefault((edge.boundary, module_of(mirror.plan, sample.key)), []).append(edge)
    return dict(sorted(held.items()))


def draw(held: Held, scales: dict[str, Scale]) -> Scene:
    """Both sides of a boundary have one scale, kept in `scales`, which only widens."""
    scene, shown = Scene(392), list(held.items())[:_SHOWN]
    for (name, _), edges in shown:
        scales[name] = _limits(edges, scales.get(name, Scale()))
    columns, rows = min(len(shown), 2), -(-len(shown) // 2)
    width, height = (WIDTH - MARGIN) / columns, (scene.height - 26) / rows
    for place, ((name, module), edges) in enumerate(shown):
        x, y, room = MARGIN + place % 2 * width, place // 2 * height, width - MARGIN
        scene.text((x, y + 20), f"boundary {name}, in {module}", font="bold", room=room)
        draw_one(scene, Box(x, y + 34, room, height - 36), edges, scales[name])
    more = f" {len(shown)} of {len(held)} are shown." * (len(held) > len(shown))
    note = f"Each rank is sampled on its own, so their steps may differ.{more}"
    scene.text((MARGIN, scene.height - 13), note, "soft", SMALL)
    return scene


def describe(held: Held) -> list[str]:
    lines = []
    for (name, module), edges in held.items():
        low, high = _limits(edges)
        values = f"sampled from {number(low)} to {number(high)}" if low <= high else "not finite"
        lines.append(f"boundary {name}, in {module}: values {values}")
    return lines


def _limits(edges: Sequence[Edge], before: Scale | None = None) -> Scale:
    return (before or Scale()).including(np.concatenate([edge_values(edge) for edge in edges]))
