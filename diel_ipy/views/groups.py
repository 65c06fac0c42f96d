"""The workflow's graph, with how each group stands. Callers hold `mirror.changed`."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from diel_ipy.errors import counted
from diel_ipy.records.mirror import Mirror
from diel_ipy.views.scene import MARGIN, SMALL, WIDTH, Box, Scene

_COLUMNS, _ROWS, _TOLD = 4, 3, 12
_COLOURS = {"running": "blue", "done": "green", "failed": "red", "waiting": "orange"}


class _Standing(NamedTuple):
    name: str
    state: str
    detail: str
    share: float
    reason: str
    """Why it, or some of its members, cannot start."""


def describe(mirror: Mirror) -> list[str]:
    lines = []
    for number in range(min(count := len(mirror.plan.groups), _TOLD)):
        name, state, detail, _, reason = _standing(mirror, number)
        lines.append(f"group {name}: {', '.join(filter(None, (state, detail, reason)))}")
    return lines + [f"... and {count - _TOLD:,} more groups"] * (count > _TOLD)


def draw(scene: Scene, mirror: Mirror, top: float) -> float:
    """Draw the groups that fit, from just before those that run. Return where the graph ends."""
    places = _places(mirror)
    columns, rows = (1 + max(place[axis] for place in places.values()) for axis in (0, 1))
    gap = 36 if any(mirror.plan.groups[number].after for number in places) else 12
    width = min((WIDTH - 2 * MARGIN + gap) / columns - gap, 340)
    boxes = {
        number: Box(MARGIN + column * (width + gap), top + row * 58, width, 51)
        for number, (column, row) in places.items()
    }
    for number, box in boxes.items():
        for before in (boxes[n] for n in mirror.plan.groups[number].after if n in boxes):
            scene.arrow((before.right, before.centre[1]), (box.x - 2, box.centre[1]))
    reasons = []
    for number, box in boxes.items():
        name, state, detail, share, reason = _standing(mirror, number)
        colour = _COLOURS.get(state, "soft")
        scene.rect(box, "card", colour if state in ("running", "failed") else "faint", 8, width=2)
        if share:
            done = Box(box.x + 8, box.bottom - 7, (box.width - 16) * share, 3)
            scene.rect(done, colour, radius=1.5)
        scene.text((box.x + 10, box.y + 14), name, font="bold", size=SMALL, room=box.width - 88)
        scene.text((box.right - 10, box.y + 14), state, colour, SMALL, "end")
        scene.text((box.x + 10, box.y + 33), detail, "soft", SMALL, room=box.width - 14)
        who = f"The next member of {name}" if state == "running" else name
        reasons += [f"{who} waits: {reason}"] if reason else []
    hidden = len(mirror.plan.groups) - len(boxes)
    notes = [(reason, "orange") for reason in reasons[:2]]
    notes += [(f"and {hidden:,} more groups", "soft")] * bool(hidden)
    y = top + rows * 58
    for row, (note, colour) in enumerate(notes):
        scene.text((MARGIN, y + 8 + 21 * row), note, colour, SMALL, room=WIDTH - 2 * MARGIN)
    return y + 21 * len(notes)


def _places(mirror: Mirror) -> dict[int, tuple[int, int]]:
    """Give each group a column after those that it follows, and a row."""
    plan = mirror.plan
    order = [number for crew in plan.crews for number in crew]
    places = _laid_out(mirror, order)
    busy = {key.group for key in mirror.live} | {failed.key.group for failed in mirror.failures}
    if not (busy := busy or set(list(mirror.observed.latest)[-1:])) <= places.keys():
        first = next(at for at, number in enumerate(order) if number in busy)
        places = _laid_out(mirror, order[max(first - 1, 0) :])
    if not any(column for column, _ in places.values()):  # no order, so side by side
        unordered = [
            n for n in order[order.index(next(iter(places))) :] if not plan.groups[n].after
        ]
        numbers = sorted({*places, *unordered[: _COLUMNS * 2]})[: _COLUMNS * 2]
        return {number: divmod(at, _COLUMNS)[::-1] for at, number in enumerate(numbers)}
    return places


def _laid_out(mirror: Mirror, order: list[int]) -> dict[int, tuple[int, int]]:
    depths: dict[int, int] = {}
    filled: Counter[int] = Counter()
    places = {}
    for number in order[:200]:
        before = (depths[n] for n in mirror.plan.groups[number].after if n in depths)
        column = depths[number] = 1 + max(before, default=-1)
        if column < _COLUMNS and filled[column] < _ROWS:
            places[number] = column, filled[column]
            filled[column] += 1
    return places


def _standing(mirror: Mirror, number: int) -> _Standing:
    group, observed = mirror.plan.groups[number], mirror.observed
    total, done, failed = (
        group.members * group.launches,
        observed.done[number],
        observed.failed[number],
    )
    live = [key for key in mirror.live if key.group == number]
    if mirror.over and not observed.latest:  # a saved run, or one whose workers were lost
        outcomes = Counter(r.outcome for r in mirror.rings.values() if r.group == group.name)
        done, failed = outcomes["done"], outcomes["failed"]
    if done == total:
        state = "done"
    elif live:
        state = "running"
    elif failed:
        state = "stopped" if mirror.state == "cancelled" else "failed"
    else:
        state = ("stopped" if done else "not run") if mirror.over else "waiting"
    details = [f"{done // group.launches:,} of {group.members:,} members"] * (group.members > 1)
    if group.iterations > 1:
        rounds = done // len(group.modules) // group.members
        details.append(f"{rounds:,} of {group.iterations:,} iterations")
    if not details and group.modules == (group.name,):
        ranks = counted(group.widest, "rank")
        details.append(f"{group.width} to {ranks}" if group.widest > group.width else ranks)
    elif not details or len(group.modules) > 1:
        details.append(group.modules[live[0].position] if live else ", ".join(group.modules[:8]))
    reason = "" if mirror.over or done == total else mirror.snapshot.waiting.get(number, "")
    if state == "waiting" and not reason:
        groups = mirror.plan.groups
        due = [n for n in group.after if observed.done[n] < groups[n].members * groups[n].launches]
        details = [f"after {', '.join(groups[n].name for n in due[:8])}"] if due else details
    return _Standing(group.name, state, ", ".join(details), done / total, reason)
