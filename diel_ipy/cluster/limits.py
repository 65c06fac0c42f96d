"""What this machine, or the container on it, lets us use."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path

from diel_ipy.engine.quota import Limits
from diel_ipy.errors import ClusterError, counted
from diel_ipy.records.wording import size_text
from diel_ipy.workflow.plan import Plan

WORKER_MEMORY = 70_000_000
"""What an idle worker takes once it has imported NumPy."""
BASE_MEMORY = 150_000_000
"""The controller, the executive and the launchers."""
_ALWAYS_AT_ONCE = 8
"""A workflow this small gets all its workers on any machine: lessons need ranks more than speed."""


class Quota(Limits):
    """How many workers this machine has room for."""

    def most_workers(self) -> int:
        return max((self.free_memory() - BASE_MEMORY) // WORKER_MEMORY, 0)

    def check_room(self, workers: int) -> None:
        if workers > (most := self.most_workers()):
            raise ClusterError(
                f"{counted(workers, 'worker')} would need about"
                f" {size_text(BASE_MEMORY + workers * WORKER_MEMORY)} of memory, but"
                f" {size_text(self.free_memory())} of {size_text(self.memory())} is free here."
                f"\nThere is room for {counted(most, 'worker')}."
            )

    def workers_for(self, plan: Plan) -> int:
        """Return the size of cluster that suits `plan`, when the user has named none."""
        if (wanted := plan.workers) > _ALWAYS_AT_ONCE:
            side_by_side = plan.width([group.width for group in plan.groups])
            wanted = min(wanted, max(self.cores(), min(side_by_side, 2 * _ALWAYS_AT_ONCE)))
        return max(min(wanted, self.most_workers()), plan.least_workers)


@cache
def default_tuple_memory() -> int:
    return Quota().memory() // 4


def visible_gpus() -> tuple[str, ...]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return tuple(gpu for gpu in listed.replace(" ", "").split(",") if gpu not in ("", "-1"))
    return tuple(map(str, range(len(list(Path("/dev").glob("nvidia[0-9]*"))))))
