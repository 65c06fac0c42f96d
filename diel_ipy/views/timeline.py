"""The workers' timeline: lanes by site and host, rings that resize, and the decisions to resize.

Callers hold `mirror.changed`.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from itertools import groupby

from diel_ipy.executive.facts import Address
from diel_ipy.records.launches import RESIZINGS, Decision, RingRecord
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.stays import stays
from diel_ipy.records.wording import ranges
from diel_ipy.views.colours import SERIES, series
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Point, Scene, text_width
from diel_ipy.views.wording import duration

_BARS, _MARKS, _TOLD = 600, 200, 12
_LOOKS = 2 * SERIES
"""When the colours run out, they come again, underlined."""
_COUNT = 100
"""The room that the key keeps for counting the modules that it leaves out."""
_RIGHT = WIDTH - MARGIN
_ACTIONS = {"grow": "green", "shrink": "red", "keep": "soft"}


def describe(mirror: Mirror) -> list[str]:
    workers = {(ring.site, stay.worker) for ring in _recent(mirror) for stay in stays(ring)}
    hosts = _by_host(mirror, workers)
    lines = [
        f"{name}: workers {ranges(number for _, number in own)}"
        for name, own in hosts[:_TOLD] * (len(hosts) > 1)
    ]
    return lines + [str(decision) for decision in _resizings(mirror)[-_TOLD:]]


class Timeline:
    def __init__(self, mirror: Mirror, now: float) -> None:
        self._mirror, self._now, self._rings = mirror, now, _recent(mirror)
        self._every = len(self._rings) == len(mirror.rings)
        ended = [ring.times[0] for ring in self._rings if ring.state == "Out"]
        self._start = 0.0 if self._every else min(ended, default=0.0)
        self._left = MARGIN + 84.0
        self._looks = {name: n % _LOOKS for n, name in enumerate(mirror.workflow.modules)}

    def draw(self, scene: Scene, y: float, pointer: Point | None) -> float:
        """Draw it from the height `y`, and return where it ends."""
        if not (rings := self._rings):
            return y
        title = "Workers" if self._every else f"The last {len(rings)} launches"
        scene.heading((MARGIN, y + 10), title)
        y += self._draw_key(scene, y + 10, MARGIN + max(text_width(title, SMALL, "bold"), 84))
        decisions = [d for d in _resizings(self._mirror) if d.time >= self._start]
        top = y + (44 if decisions else 26)
        tops, lane = self._draw_lanes(scene, top)
        bottom = max(tops.values()) + lane
        for ring in rings:
            self._draw_ring(scene, ring, tops, lane)
        for x, time, anchor in ((self._left, self._start, "start"), (_RIGHT, self._now, "end")):
            scene.text((x, bottom + 13), duration(time), "soft", SMALL, anchor)
        if not decisions:
            return bottom + 32
        return self._draw_decisions(scene, decisions, top, bottom, pointer)

    def _x(self, time: float) -> float:
        share = max(time - self._start, 0) / max(self._now - self._start, 1e-6)
        return self._left + (_RIGHT - self._left) * min(share, 1)

    def _draw_lanes(self, scene: Scene, y: float) -> tuple[dict[Address, float], float]:
        workers = {(ring.site, stay.worker) for ring in self._rings for stay in stays(ring)}
        hosts = _by_host(self._mirror, workers)
        lane = max(min(23, 120 / len(workers)), min(2.5, 240 / len(workers)))
        lane = max(lane, min(19, 152 / len(workers)))
        gap, tops = min(6, 40 / len(hosts)), {}
        names = min(max(text_width(name, SMALL) for name, _ in hosts) + 12, 200) * (len(hosts) > 1)
        self._left += names
        named = numbered = -math.inf
        for name, own in hosts:
            scene.rect(Box(self._left, y, _RIGHT - self._left, lane * len(own)), "card", radius=4)
            if names and y >= named + 18:
                scene.text((MARGIN, (named := y) + max(lane, 18) / 2), name, size=SMALL, room=names)
            for address in own:
                if y >= numbered + 18:
                    at = (MARGIN + names, (numbered := y) + lane / 2)
                    scene.text(at, f"worker {address[1]}", "soft", SMALL)
                tops[address], y = y, y + lane
            y += gap
        return tops, lane

    def _draw_ring(
        self, scene: Scene, ring: RingRecord, tops: dict[Address, float], lane: float
    ) -> None:
        look, states, gap = self._looks[ring.module], dict(ring.states), min(lane / 10, 2)
        out = states.get("Out", self._now)
        unheard = ring.state == "Accumulating"  # a young ring may have got further
        running = ring.times[0] if unheard else states.get("Running", out)
        failed = ring.outcome == "failed" and self._mirror.state != "cancelled"
        label = ring.module + self._which(ring)
        for worker, _, came, left_at in stays(ring):
            top, left = tops[ring.site, worker] + gap, self._x(came)
            begun, right = self._x(max(running, came)), self._x(min(left_at, out))
            if begun - left > 1:  # the ring is forming
                scene.rect(Box(left, top, begun - left, lane - 2 * gap), series(look), opacity=0.35)
            bar = Box(begun, top, max(right - begun - 1, 1), lane - 2 * gap)
            _draw_bar(scene, bar, look, min(3, bar.width / 3, gap), failed)
            if lane >= 18 and bar.width > 48:
                scene.text((bar.x + 6, bar.centre[1]), label, "black", SMALL, room=bar.width - 8)

    def _draw_decisions(
        self, scene: Scene, found: list[Decision], top: float, bottom: float, pointer: Point | None
    ) -> float:
        """Mark them all above the lanes. Below, tell the latest, or that nearest the pointer."""
        moves = [decision for decision in found if decision.action != "keep"][-_MARKS:]
        kept = {self._x(d.time) // 8: d for d in found if d.action == "keep"}
        marked = [*kept.values(), *moves]
        chosen = marked[-1]
        if pointer and top - 20 <= pointer[1] <= bottom:
            chosen = min(marked, key=lambda d: abs(self._x(d.time) - pointer[0]))
        xs = [self._x(decision.time) for decision in marked]
        for x, decision in zip(xs, marked, strict=True):
            colour = _ACTIONS[decision.action]
            if decision.action != "keep" or decision is chosen:
                scene.line([(x, top - 4), (x, bottom)], colour, 2.5 if decision is chosen else 1)
            _draw_mark(scene, (x, top - 11), decision.action)
            room = min([other - 8 for other in xs if other > x], default=WIDTH) - x - 10
            if text_width(sizes := _sizes(decision), SMALL) < room:
                scene.text((x + 10, top - 11), sizes, colour, SMALL)
        hint = "Point at a mark for its reasons." * (len(marked) > 1)
        scene.text(((self._left + _RIGHT) / 2, bottom + 13), hint, "soft", SMALL, "middle")
        _draw_mark(scene, (MARGIN + 6, y := bottom + 35), chosen.action)
        for row, line in enumerate(_wrapped(_told(chosen), _RIGHT - MARGIN - 20)):
            scene.text((MARGIN + 20, y + 20 * row), line, size=SMALL, room=_RIGHT - MARGIN - 20)
        return y + 36

    def _which(self, ring: RingRecord) -> str:
        group = next(group for group in self._mirror.plan.groups if group.name == ring.group)
        member = f" #{ring.member}" if group.members > 1 else ""
        return member + (f" {ring.iteration}" if group.iterations > 1 else "")

    def _draw_key(self, scene: Scene, y: float, left: float) -> float:
        """Name the modules that fit and can be told apart. Return the height that this adds."""
        latest = {self._looks[ring.module]: ring.module for ring in self._rings}
        unnamed = len({ring.module for ring in self._rings})
        x, below = left, 0
        for look, module in sorted(latest.items()):
            width = min(text_width(module, SMALL), 140) + 32
            if x + width + _COUNT * (unnamed > 1) > _RIGHT:
                if below:
                    break
                x, below = left, 20
            _draw_bar(scene, Box(x, y + below - 7, 14, 14), look, 3)
            scene.text((x + 19, y + below), module, "soft", SMALL, room=141)
            x, unnamed = x + width, unnamed - 1
        if unnamed:
            scene.text((x, y + below), f"and {unnamed} more", "soft", SMALL)
        return below


def _recent(mirror: Mirror) -> list[RingRecord]:
    """The rings that are live, and as many of the latest as can be told apart."""
    rings, bars = {key: mirror.rings[key] for key in mirror.live}, 0
    for key in reversed(mirror.rings):
        rings[key] = mirror.rings[key]
        if (bars := bars + len(rings[key].workers)) >= _BARS:
            break
    return sorted(rings.values(), key=lambda ring: ring.times[0])


def _by_host(mirror: Mirror, workers: Iterable[Address]) -> list[tuple[str, list[Address]]]:
    """Sites are in the order in which they came."""
    sites = {site: n for n, site in enumerate(dict.fromkeys(site for site, _ in mirror.pilots))}

    def place(worker: Address) -> tuple[int, str, str]:
        pilot = mirror.pilots.get(worker)
        return sites.get(worker[0], len(sites)), worker[0], pilot.host if pilot else ""

    ordered = sorted(workers, key=lambda worker: (place(worker), worker))
    return [
        (" · ".join(filter(None, names)), list(own)) for (_, *names), own in groupby(ordered, place)
    ]


def _resizings(mirror: Mirror) -> list[Decision]:
    return [decision for decision in mirror.decisions if decision.action in RESIZINGS]


def _told(decision: Decision) -> str:
    who = decision.group + (f" #{decision.member}" if decision.member else "")
    return f"{duration(max(decision.time, 0))}, {decision.action} {who}: {decision.reason}"


def _sizes(decision: Decision) -> str:
    sizes = [decision.numbers.get(word) for word in ("size", "new_size")]
    return " to ".join(f"{size:g}" for size in dict.fromkeys(sizes) if size is not None)


def _wrapped(text: str, room: float) -> list[str]:
    return textwrap.wrap(text, int(room / text_width("n", SMALL)), max_lines=2, placeholder="…")


def _draw_bar(scene: Scene, bar: Box, look: int, radius: float, failed: bool = False) -> None:
    scene.rect(bar, series(look), "red" * failed, radius, width=2.5)
    if look >= SERIES and bar.width > 3:
        foot = min(bar.height / 4, 3.5)
        scene.rect(Box(bar.x, bar.bottom - foot, bar.width, foot), "ink")


def _draw_mark(scene: Scene, at: Point, action: str) -> None:
    """Their shapes differ as well as their colours."""
    (x, y), way = at, {"grow": 1, "shrink": -1}.get(action)
    if way:
        scene.area([(x - 7, y + 6 * way), (x + 7, y + 6 * way), (x, y - 6 * way)], _ACTIONS[action])
    else:
        scene.dot(at, _ACTIONS[action], 4)
