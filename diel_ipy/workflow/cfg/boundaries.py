"""The keys that declare boundaries: `shared_bc_sizes`, `boundaries`, `points` and `movement`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from diel_ipy.workflow import checks
from diel_ipy.workflow.cfg.nodes import Node
from diel_ipy.workflow.who import Who
from diel_ipy.workflow.workflow import Workflow

KEYS: dict[str, Callable[[Node], Any]] = {
    "name": Node.text,
    "length": Node.count,
    "dtype": Node.text,
    "chain": Node.text,
    "periodic": Node.flag,
    "record": Node.text,
}
POINTS_KEYS = ("boundary", "rank", "start", "stop")
MOVEMENT_KEYS = ("boundary", "from", "to")


@dataclass
class _Draft:
    node: Node
    options: dict[str, Any]
    numbered: bool = False
    points: dict[str, tuple[int, int]] = field(default_factory=dict)
    movement: list[tuple[str, str]] = field(default_factory=list)


class Boundaries:
    """Collects what is said of each boundary, in several places of a file."""

    def __init__(self, top: dict[str, Node]) -> None:
        self._top = top
        self._drafts: dict[str, _Draft] = {}
        for number, size in enumerate(_listed(top, "shared_bc_sizes")):
            self._drafts[f"bc{number}"] = _Draft(size, {"length": size.count(0)}, numbered=True)
        for node in _listed(top, "boundaries"):
            keys = node.section("a boundary", KEYS, required=["name"])
            options = {key: KEYS[key](value) for key, value in keys.items()}
            if (name := keys["name"].text()) in self._drafts:
                raise keys["name"].error(f"boundary {name!r} is repeated.")
            del options["name"]
            self._drafts[name] = _Draft(node, options)

    def add_points(self, module: str, size: int, points: Node) -> None:
        for node in points.items():
            if not isinstance(node.value, dict):
                raise node.wrong("groups such as { boundary = 0; start = 0; stop = 60; }")
            keys = node.section("an entry of points", POINTS_KEYS)
            draft = self._meant(node, keys)
            who = Who(module, keys["rank"].count(0) if "rank" in keys else None)
            if (who.rank or 0) >= size:
                raise keys["rank"].wrong(f"a number below the module's size, {size}")
            if str(who) in draft.points:
                raise node.error(f"{who} is given two ranges of one boundary, and can have one.")
            length = draft.options.get("length", 0)
            start = keys["start"].count(0) if "start" in keys else 0
            stop = keys["stop"].count() if "stop" in keys else length
            if length and not start < stop <= length:
                raise node.error(f"the points {start}:{stop} are not a part of 0:{length}.")
            draft.points[str(who)] = start, stop

    def declare(self, flow: Workflow) -> dict[str, Node]:
        """Declare the boundaries, and return their places."""
        for node in _listed(self._top, "movement"):
            keys = node.section("a movement", MOVEMENT_KEYS, required=("from", "to"))
            ends = keys["from"].text(), keys["to"].text()
            with node.blamed():
                for end in ends:
                    checks.known(checks.who(end).module, flow.modules, "this names", "a module")
            self._meant(node, keys).movement.append(ends)
        for name, draft in self._drafts.items():
            if draft.points or draft.movement or not draft.numbered:
                points = draft.points if draft.points or "chain" not in draft.options else None
                with draft.node.blamed():
                    flow.boundary(name, points=points, movement=draft.movement, **draft.options)
        return {name: draft.node for name, draft in self._drafts.items()}

    def _meant(self, node: Node, keys: dict[str, Node]) -> _Draft:
        if (named := keys.get("boundary")) is None:
            if len(self._drafts) != 1:
                raise node.error("this needs the key 'boundary', unless the file has exactly one.")
            return next(iter(self._drafts.values()))
        name = f"bc{named.value}" if type(named.value) is int else named.text()
        with named.blamed():
            return self._drafts[checks.known(name, self._drafts, "this names", "a boundary")]


def _listed(keys: dict[str, Node], key: str) -> list[Node]:
    """An empty group, as the paper writes for `depend`, is as good as an empty list."""
    return keys[key].items() if key in keys and keys[key].value != {} else []
