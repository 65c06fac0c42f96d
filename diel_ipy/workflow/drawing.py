"""A plan as text: the groups in their order, and the workers that they need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from diel_ipy.errors import counted
from diel_ipy.workflow.order import in_order
from diel_ipy.workflow.plan import Plan, PlannedBoundary, PlannedGroup

_WHOLE = 40
"""A plan with more groups than this is shortened, to `_FEW` stages of `_FEW` groups."""
_FEW = 6


def draw(plan: Plan) -> str:
    """The text is ASCII, and its length is bounded."""
    launches = f"{plan.launches:,} launch{'es' * (plan.launches > 1)}"
    boundaries = [_boundary(boundary) for boundary in list(plan.boundaries.values())[:_WHOLE]]
    if (left := len(plan.boundaries) - _WHOLE) > 0:
        boundaries.append(f"... and {left:,} more")
    paragraphs = [
        f"{counted(len(plan.modules), 'module')} in {counted(len(plan.groups), 'group')},"
        f" {launches}",
        _table([("stage", "group", "workers", "runs"), *_rows(plan)]),
        "\n".join(boundaries),
        f"{counted(plan.workers, 'worker')} to run as much at once as it allows"
        f" (mpiexec -n {plan.workers + 1}); {plan.least_workers:,} at the least.",
    ]
    return "\n\n".join(filter(None, paragraphs))


def _stages(plan: Plan) -> list[list[int]]:
    """A group's stage is one later than the last that it waits for."""
    depth = [0] * len(plan.groups)
    for number in in_order([group.after for group in plan.groups]):
        depth[number] = max((depth[b] + 1 for b in plan.groups[number].after), default=0)
    stages: list[list[int]] = [[] for _ in range(max(depth) + 1)]
    for number, stage in enumerate(depth):
        stages[stage].append(number)
    return stages


def _rows(plan: Plan) -> Iterator[Sequence[str]]:
    stages, most = _stages(plan), _WHOLE if len(plan.groups) <= _WHOLE else _FEW
    crews = {number: crew for crew in plan.crews for number in crew}
    hidden = range(most - 1, len(stages) - 1)
    for stage, numbers in enumerate(stages):
        if stage in hidden:
            if stage == hidden[0]:
                yield ":", f"... and {counted(len(hidden), 'more stage')}"
            continue
        edge = "|" * (stage < len(stages) - 1)
        for place, number in enumerate(numbers[:most]):
            group = plan.groups[number]
            workers = f"{group.members:,} x " * (group.members > 1) + f"{group.width:,}"
            workers += f":{group.widest:,}" * (group.widest > group.width)
            yield edge if place else str(stage + 1), group.name, workers, _runs(group)
            partners = [other for other in crews[number] if other != number]
            for word, others in (("after", group.after), ("starts with", partners)):
                if others:
                    yield edge, "", "", f"{word} {_some([plan.groups[n].name for n in others])}"
        if len(numbers) > most:
            yield edge, f"... and {counted(len(numbers) - most, 'more group')}"
        if edge:
            yield "v", ""


def _runs(group: PlannedGroup) -> str:
    modules = [
        f"{name} (on {elastic})" if elastic else name + f" (on {size:,})" * (size != group.width)
        for name, size, elastic in zip_longest(group.modules, group.sizes, group.elastic)
    ]
    notes = [f"{group.iterations:,} times"] * (group.iterations > 1)
    notes += [f"{group.members:,} members"] * (group.members > 1)
    notes += [counted(group.gpus, "GPU")] * (group.gpus > 0)
    return ", ".join([_some(modules, " -> "), *notes])


def _boundary(boundary: PlannedBoundary) -> str:
    declared = boundary.declared
    if declared.chain:
        what = f"a {'periodic ' * declared.periodic}chain through {declared.chain}"
    else:
        what = f"{counted(declared.length or 0, 'point')}, shared by {_some(declared.modules)}"
    return f"boundary {declared.name}: {what}"


def _some(words: Sequence[str], between: str = ", ") -> str:
    return between.join(words if len(words) <= 2 * _FEW else [*words[:_FEW], "...", words[-1]])


def _table(rows: list[Sequence[str]]) -> str:
    """A row of two cells is a remark, which may run across the columns."""
    name, workers = (max(len(row[n]) for row in rows if len(row) > 2) for n in (1, 2))
    return "\n".join(
        f"{row[0]:^5}  {row[1]:{name}}  {row[2]:>{workers}}  {row[3]}"
        if len(row) > 2
        else f"{row[0]:^5}  {row[1]}".rstrip()
        for row in rows
    )
