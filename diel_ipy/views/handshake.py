"""How two sites opened their link, drawn step by step from what each of them recorded."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence

from diel_ipy.executive.messages import Handshake
from diel_ipy.views.scene import LARGE, MARGIN, SMALL, WIDTH, Box, Scene

_SAID = {"dial": "hello", "accept": "yes", "refuse": "no"}
_DONE = {"dial": "dials", "accept": "accepts", "refuse": "refuses", "hang up": "drops its own call"}
_COLOURS = {"open": "green", "refused": "red", "dialling": "orange"}
_LINES, _TOP, _ROWS = (330, 630), 118, 8


def links(steps: Iterable[Handshake]) -> list[list[Handshake]]:
    """Return each link's steps. A word is heard after it is said, whatever the clocks say."""
    sides: dict[frozenset[str], dict[str, deque[Handshake]]] = {}
    for step in steps:
        link = sides.setdefault(frozenset((step.site, step.peer)), {})
        link.setdefault(step.site, deque()).append(step)
    found = []
    for link in sides.values():
        ordered: list[Handshake] = []
        while queues := [queue for queue in link.values() if queue]:
            queue = min(queues, key=lambda q: (_is_early(q[0], ordered), q[0].time))
            ordered.append(queue.popleft())
        found.append(ordered)
    return found


def told(step: Handshake) -> str:
    cause = "has something to send" if step.event == "need" else f'hears "{step.event}"'
    done = [_DONE.get(action, action) for action in step.actions]
    return f"{step.site} {cause}" + (f", and {' and '.join(done)}" if done else "")


def draw(link: Sequence[Handshake], at: int) -> Scene:
    """Draw the steps up to number `at`, which stands out."""
    scene, first, step = Scene(392), link[0], link[at]
    sites = sorted(zip(first.ids, (first.site, first.peer), strict=True))
    xs = {site: x for (_, site), x in zip(sites, _LINES, strict=True)}
    scene.text((MARGIN, 21), told(step), size=LARGE, font="bold", room=WIDTH - 2 * MARGIN)
    scene.text((MARGIN, 50), _why(step), room=WIDTH - 2 * MARGIN)
    for number, site in sites:
        scene.line([(xs[site], _TOP - 16), (xs[site], scene.height - 8)], "faint", 3)
        scene.rect(box := Box(xs[site] - 120, _TOP - 46, 240, 30), "card", "faint", 8)
        scene.text(box.centre, f"{site[:15]} (id {number})", "ink", SMALL, "middle", "bold")
    lowest = max(at + 1 - _ROWS, 0)
    lane = min((scene.height - _TOP - 6) / min(len(link), _ROWS), 70)

    def y(number: int) -> float:
        return _TOP + (number - lowest + 0.5) * lane

    for number, one in enumerate(link[lowest : at + 1], lowest):
        ink, way = "ink" if number == at else "soft", 1 if xs[one.site] < WIDTH / 2 else -1
        if (said := _speaker(one, link[:number])) is not None and said >= lowest:
            start, end = (xs[one.peer] - 46 * way, y(said)), (xs[one.site] + 48 * way, y(number))
            scene.arrow(start, end, "blue" if number == at else "soft", 3 if number == at else 2)
            middle = [0.72 * a + 0.28 * b for a, b in zip(start, end, strict=True)]
            word = Box(middle[0] - 27, middle[1] - 11, 54, 22)
            scene.rect(word, "paper", "faint", 11)
            scene.text(word.centre, one.event, ink, SMALL, "middle", "mono")
        pill, colour = Box(xs[one.site] - 44, y(number) - 13, 88, 26), _COLOURS.get(one.after)
        scene.rect(pill, "paper", colour or "soft", 13, width=3 if number == at else 1.5)
        scene.text(pill.centre, one.after, colour or "soft", SMALL, "middle")
        done = ", ".join(_DONE.get(action, action) for action in one.actions)
        beside = (xs[one.site] - 54 * way, y(number))
        scene.text(beside, done, ink, SMALL, "end" if way > 0 else "start", room=270)
    return scene


def _speaker(step: Handshake, earlier: Sequence[Handshake]) -> int | None:
    """Which of the `earlier` steps said the word that `step` hears."""
    heard = sum(one.site == step.site and one.event == step.event for one in earlier)
    said = [
        number
        for number, one in enumerate(earlier)
        if one.site == step.peer and step.event in map(_SAID.get, one.actions)
    ]
    return said[heard] if heard < len(said) else None


def _is_early(step: Handshake, earlier: Sequence[Handshake]) -> bool:
    return step.event != "need" and _speaker(step, earlier) is None


def _why(step: Handshake) -> str:
    own, other = step.ids
    if step.event == "hello" and step.before == "dialling":
        rule = "lower, so it accepts" if own < other else "higher, so it refuses"
        return f"Both have dialled at once. Its id, {own}, is the {rule}."
    if step.before == step.after:
        return f"Its end of the link stays {step.after}."
    return f"Its end of the link was {step.before}, and is now {step.after}."
