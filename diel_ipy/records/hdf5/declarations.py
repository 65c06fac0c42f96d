"""The workflow and the plan of a saved run, as plain rows and back."""

from __future__ import annotations

import inspect
from typing import Any

from diel_ipy.records.hdf5.pickled import Pickled, pickled
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow import Workflow, checks
from diel_ipy.workflow.declarations import Boundary, Group, Module
from diel_ipy.workflow.elasticity import Elasticity, Needs
from diel_ipy.workflow.plan import Plan, PlannedBoundary, PlannedGroup
from diel_ipy.workflow.points import points_by_rank

_MODULE = (
    *("name", "source", "command", "library", "symbol", "size", "settings", "args", "splitdir"),
    *("parallel", "template", "stdin", "threads", "gpus", "inputs", "outputs", "filename"),
    *("first_line", "files", "returns", "mpiexec", "checkpoint", "every", "resume"),
)
_GROUP = ("name", "modules", "iterations", "members", "after", "sweep")
_BOUNDARY = ("name", "length", "dtype", "chain", "periodic", "record")
_PLANNED = ("name", "modules", "sizes", "iterations", "members", "after", "gpus")

Row = dict[str, Any]


def workflow_tables(flow: Workflow, plan: Plan, serialiser: Serialiser) -> dict[str, list[Row]]:
    return {
        "modules": [
            {
                **_row(module, _MODULE),
                "function": _function(module, serialiser),
                "elasticity": _elasticity_row(module.elasticity),
                "needs": module.needs.given(),
            }
            for module in flow.modules.values()
        ],
        "groups": [_row(group, _GROUP) for group in flow.groups.values()],
        "boundaries": [
            {
                **_row(boundary, _BOUNDARY),
                "points": {str(who): points for who, points in boundary.points.items()},
                "movement": [(str(source), str(target)) for source, target in boundary.movement],
            }
            for boundary in flow.boundaries.values()
        ],
        "namespace": [{"name": name, "value": value} for name, value in flow.namespace.items()],
        "plan": [
            {
                **_row(group, _PLANNED),
                "elastic": tuple(map(_elasticity_row, group.elastic)),
                "needs": group.needs.given(),
            }
            for group in plan.groups
        ],
        "crews": [{"groups": crew} for crew in plan.crews],
    }


def workflow_from(tables: dict[str, list[Row]], gpus: int | None) -> tuple[Workflow, Plan]:
    """The plan is the one that ran, whatever today's planner would say, but has no routes."""
    for row in (*tables["modules"], *tables["plan"]):  # version 1 has none of these keys
        row["needs"] = Needs(**row.get("needs", {}))
        if "elasticity" in row:
            row["elasticity"] = _elasticity(row["elasticity"])
        if "elastic" in row:
            row["elastic"] = tuple(map(_elasticity, row["elastic"]))
    flow = Workflow(namespace={row["name"]: row["value"] for row in tables["namespace"]}, gpus=gpus)
    flow.modules = {row["name"]: Module(**row) for row in tables["modules"]}
    flow.groups = {row["name"]: Group(**row) for row in tables["groups"]}
    for row in tables["boundaries"]:
        row["points"] = {checks.who(who): points for who, points in row["points"].items()}
        row["movement"] = tuple((checks.who(a), checks.who(b)) for a, b in row["movement"])
        flow.boundaries[row["name"]] = Boundary(**row)
    return flow, Plan(
        tuple(PlannedGroup(**row) for row in tables["plan"]),
        tuple(row["groups"] for row in tables["crews"]),
        {
            name: PlannedBoundary(boundary, points_by_rank(boundary, flow.modules), {})
            for name, boundary in flow.boundaries.items()
        },
    )


def sources_of(flow: Workflow) -> dict[str, str]:
    """Return the text of each module that is a cell, or a function whose text can be found."""
    found = {}
    for name, module in flow.modules.items():
        if module.source is not None:
            found[name] = module.source
        elif module.function is not None:
            try:
                found[name] = inspect.getsource(module.function)
            except (OSError, TypeError, SyntaxError):
                continue
    return found


def _row(declared: object, words: tuple[str, ...]) -> Row:
    return {word: getattr(declared, word) for word in words}


def _elasticity_row(elasticity: Elasticity | None) -> Row | None:
    return None if elasticity is None else elasticity._asdict()


def _elasticity(row: Row | None) -> Elasticity | None:
    return None if row is None else Elasticity(**row)


def _function(module: Module, serialiser: Serialiser) -> Pickled | None:
    if module.function is None:
        return None
    try:
        return pickled(module.function, serialiser)
    except TypeError:  # one of its globals has changed since; no reason to lose the results
        return Pickled("function", module.name, (), "it was not saved")
