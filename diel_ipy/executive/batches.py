"""Batches: a lone worker goes on to further launches by itself, while they are brief and silent.

Before it says anything else, it reports those that it has finished, and that ends the batch. So a
launch that prints, waits or takes long is always known, and holds up no member behind it.

A batch goes through a group's launches and members, or along a chain of groups (`Plan.sequels`).
"""

from __future__ import annotations

from diel_ipy.executive.facts import LaunchKey
from diel_ipy.workflow.plan import Plan, PlannedGroup

SECONDS = 0.005
"""After this long, a batch starts no further launch."""
MOST = 128
SEQUEL = "the group before it has ended on this worker"


def next_length(length: int, seconds: float) -> int:
    """Return how many further launches to allow, after a silent one of `seconds` ended a batch."""
    return min(4 * length + 1, int(SECONDS / max(seconds, 1e-6)), MOST)


def after(plan: Plan, key: LaunchKey, launches: int) -> LaunchKey:
    """Return the launch that is so many after `key`, through iterations, members and sequels."""
    group = plan.groups[key.group]
    while group.members == 1 and launches > (left := left_of_member(group, key)):
        launches, key = launches - left - 1, LaunchKey(key.run, plan.sequels[key.group], 0, 0, 0)
        group = plan.groups[key.group]
    turns, position = divmod(key.position + launches, len(group.modules))
    members, iteration = divmod(key.iteration + turns, group.iterations)
    return LaunchKey(key.run, key.group, key.member + members, iteration, position)


def left_of_member(group: PlannedGroup, key: LaunchKey) -> int:
    return group.launches - 1 - key.iteration * len(group.modules) - key.position
