"""Which run wrote a checkpoint, and which fresh starts that run knew of.

A checkpoint is stale if any file tells of a later fresh start of its module. All times are the
callers', so the hosts' clocks need not agree.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan, PlannedGroup


class Origin(NamedTuple):
    submitted: float
    starts: dict[str, float]
    """When each module, by its `label`, was last run without resume."""

    @classmethod
    def of(cls, plan: Plan, options: Options) -> Origin:
        afresh = set(options.afresh)
        labels = [label(g, n) for g in plan.groups for n, m in enumerate(g.modules) if m in afresh]
        return cls(options.submitted, dict.fromkeys(labels, options.submitted))

    @classmethod
    def read(cls, attributes: Mapping[str, Any]) -> Origin:
        """The first checkpoints had only the time of writing."""
        submitted = attributes.get("submitted", attributes["time"])
        return cls(float(submitted), json.loads(attributes.get("starts", "{}")))

    def attributes(self) -> dict[str, Any]:
        return {"submitted": self.submitted, "starts": json.dumps(self.starts)}

    def continuing(self, other: Origin) -> Origin:
        return self._replace(starts=latest([self.starts, other.starts]))


def label(group: PlannedGroup, position: int) -> str:
    return f"{group.name}/{group.modules[position]}"


def latest(accounts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    merged: dict[str, float] = {}
    for starts in accounts:
        for name, time in starts.items():
            merged[name] = max(time, merged.get(name, time))
    return merged
