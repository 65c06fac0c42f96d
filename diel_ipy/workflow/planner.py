"""From declarations to a `Plan`, with the checks that need the whole workflow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError
from itertools import combinations_with_replacement
from typing import Any

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow import checks
from diel_ipy.workflow.declarations import Boundary, Group, Module
from diel_ipy.workflow.elasticity import Needs
from diel_ipy.workflow.order import in_order
from diel_ipy.workflow.plan import Plan, PlannedBoundary, PlannedGroup, Route
from diel_ipy.workflow.points import any_overlap, points_by_rank
from diel_ipy.workflow.who import Who

MAX_CHANNELS = 32_768
"""The channels of one workflow: two for each boundary and pair of modules that it joins."""


def make_plan(
    modules: Mapping[str, Module],
    groups: Mapping[str, Group],
    boundaries: Mapping[str, Boundary],
    only: tuple[str, ...] = (),
    namespace: Mapping[str, Any] | None = None,
) -> Plan:
    if not modules:
        raise WorkflowError("there is nothing to run. Declare a module first.")
    graph = _Graph(modules, groups, boundaries)
    chosen = graph.needed_by(only) if only else list(graph.groups)
    number = {name: n for n, name in enumerate(chosen)}
    planned = tuple(_plan_group(graph, graph.groups[name], number) for name in chosen)
    _sorted([group.after for group in planned], chosen, "these groups wait for each other")
    running = {module for group in planned for module in group.modules}
    used = [b for b in boundaries.values() if not only or running.intersection(b.modules)]
    router = _Router(Plan(planned, (), {}), modules)
    routed = {boundary.name: router.route(boundary) for boundary in used}
    listeners = frozenset(name for name in running if graph.listens(name, namespace or {}))
    return Plan(planned, router.crews(), routed, listeners)


class _Graph:
    """All groups, with one for each module that is in none, and what ties them together."""

    def __init__(
        self,
        modules: Mapping[str, Module],
        groups: Mapping[str, Group],
        boundaries: Mapping[str, Boundary],
    ) -> None:
        self.modules, self.groups = modules, dict(groups)
        self.homes: dict[str, list[str]] = defaultdict(list)
        for group in groups.values():
            for module in dict.fromkeys(group.modules):
                self.homes[module].append(group.name)
        self.writers: dict[str, list[str]] = defaultdict(list)
        for module, declared in modules.items():
            if module not in self.homes:
                if module in groups:
                    raise WorkflowError(
                        f"{module!r} names both a group and a module that is in no group."
                        " Rename one of them."
                    )
                self.groups[module], self.homes[module] = Group(module, (module,)), [module]
            for output in declared.outputs:
                self.writers[output].append(module)
        self.partners: dict[str, set[str]] = defaultdict(set)
        for boundary in boundaries.values():
            for module in boundary.modules if not boundary.chain else ():
                self.partners[module].update(set(boundary.modules) - {module})
        self._names = {**self.groups, **modules}

    def named(self, name: str, context: str) -> list[str]:
        """Return the group of that name, or else the groups that run the module of that name."""
        checks.known(name, self._names, context, "a group or module")
        return [name] if name in self.groups else self.homes[name]

    def module_of(self, group: Group, name: str) -> Module:
        return self.modules[
            checks.known(name, self.modules, f"group {group.name!r} runs", "a module")
        ]

    def listens(self, name: str, namespace: Mapping[str, Any]) -> bool:
        if not self.modules[name].elasticity:
            return False
        from diel_ipy.workflow.listening import may_listen

        return bool(self.partners[name]) or may_listen(self.modules[name], namespace)

    def before(self, group: Group) -> Iterator[str]:
        for name in group.after:
            yield from self.named(name, f"group {group.name!r} comes after")
        for position, name in enumerate(group.modules):
            for data in self.module_of(group, name).inputs:
                checks.known(
                    data, self.writers, f"module {name!r} reads", "an output of any module"
                )
                writers = self.writers[data]
                others = [g for w in writers for g in self.homes[w] if g != group.name]
                if not others and set(writers).isdisjoint(group.modules[:position]):
                    raise WorkflowError(
                        f"module {name!r} reads {data!r}, but group {group.name!r} runs it before"
                        f" {writers[0]!r} has written that."
                    )
                yield from others

    def needed_by(self, names: Iterable[str]) -> list[str]:
        todo = [group for name in names for group in self.named(name, "cannot run")]
        needed: set[str] = set()
        while todo:
            group = self.groups[todo.pop()]
            if group.name not in needed:
                needed.add(group.name)
                todo += self.before(group)
                todo += [g for m in group.modules for p in self.partners[m] for g in self.homes[p]]
        return [name for name in self.groups if name in needed]


def _plan_group(graph: _Graph, group: Group, number: Mapping[str, int]) -> PlannedGroup:
    modules = [graph.module_of(group, name) for name in group.modules]
    elastic = tuple(module.elasticity for module in modules)
    return PlannedGroup(
        group.name,
        group.modules,
        tuple(module.smallest for module in modules),
        group.iterations,
        group.members,
        tuple(sorted({number[name] for name in graph.before(group)})),
        max(module.gpus for module in modules),
        elastic if any(elastic) else (),
        Needs.of_all([module.needs for module in modules], f"group {group.name!r}"),
    )


def _sorted(after: list[tuple[int, ...]], names: list[str], problem: str) -> list[int]:
    try:
        return in_order(after)
    except CycleError as error:
        cycle = " -> ".join(names[node] for node in error.args[1])
        raise WorkflowError(f"{problem}, in a cycle: {cycle}.") from None


class _Router:
    """Finds each boundary's routes, and from them the groups that must start together."""

    def __init__(self, plan: Plan, modules: Mapping[str, Module]) -> None:
        self._plan, self._modules = plan, modules
        self._homes: dict[str, list[int]] = defaultdict(list)
        for number, group in enumerate(plan.groups):
            for module in dict.fromkeys(group.modules):
                self._homes[module].append(number)
        self._crew_of = [[number] for number in range(len(plan.groups))]
        self._channels = 0

    def route(self, boundary: Boundary) -> PlannedBoundary:
        points = points_by_rank(boundary, self._modules)
        moving = {frozenset((a.module, b.module)) for a, b in boundary.movement}
        routes = {}
        for a, b in combinations_with_replacement(boundary.modules, 2):
            if a != b and not (
                any_overlap(boundary, points, Who(a), Who(b))
                and (not moving or frozenset((a, b)) in moving)
            ):
                continue
            there, back = self._channels, self._channels + 1
            self._channels += 2
            if self._channels > MAX_CHANNELS:
                raise WorkflowError(f"the boundaries need more than {MAX_CHANNELS:,} channels.")
            if a == b and not boundary.chain:
                back = there  # a chain alone needs two, to tell up from down
            for x, y in self._group_pairs(boundary, a, b):
                together = x != y and not self._plan.ordered(x, y)
                if together:
                    self._join(x, y)
                direct, concurrent = together or x == y, together or a == b
                routes[y, b, a] = Route(x, direct, concurrent, back, there)
                routes[x, a, b] = Route(y, direct, concurrent, there, back)
        return PlannedBoundary(boundary, points, routes)

    def _group_pairs(self, boundary: Boundary, a: str, b: str) -> list[tuple[int, int]]:
        ours, theirs = self._homes[a], self._homes[b]
        if ours == theirs:
            return [(number, number) for number in ours]
        if why := self._plan.mismatch(f"boundary {boundary.name!r}", (a, ours), (b, theirs)):
            raise WorkflowError(why)
        return [(ours[0], theirs[0])]

    def _join(self, x: int, y: int) -> None:
        kept, merged = self._crew_of[x], self._crew_of[y]
        if kept is not merged:
            kept += merged
            for number in merged:
                self._crew_of[number] = kept

    def crews(self) -> tuple[tuple[int, ...], ...]:
        groups = self._plan.groups
        crews = [tuple(sorted(c)) for n, c in enumerate(self._crew_of) if n == c[0]]
        place = {number: n for n, crew in enumerate(crews) for number in crew}
        after = [tuple(place[b] for number in crew for b in groups[number].after) for crew in crews]
        names = ["+".join(groups[number].name for number in crew) for crew in crews]
        problem = "groups that share a boundary (+) must start together, yet wait for each other"
        return tuple(crews[n] for n in _sorted(after, names, problem))
