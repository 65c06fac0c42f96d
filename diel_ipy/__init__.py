"""Parallel workflows and coupled simulations from a Jupyter notebook, on MPI.

Importing this package starts neither MPI nor a cluster.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from diel_ipy.errors import (
    ClusterError,
    DeadlockError,
    DielError,
    ModuleError,
    RunTimeoutError,
    WorkerLostError,
    WorkflowError,
)

if TYPE_CHECKING:
    from diel_ipy.cluster import Cluster
    from diel_ipy.layouts.help import Assembly, Relation
    from diel_ipy.layouts.notation import Weighted
    from diel_ipy.records import MISSING, Run, load_run
    from diel_ipy.records.history import history
    from diel_ipy.workflow import Workflow

__all__ = [
    "MISSING",
    "Assembly",
    "Cluster",
    "ClusterError",
    "DeadlockError",
    "DielError",
    "ModuleError",
    "Relation",
    "Run",
    "RunTimeoutError",
    "Weighted",
    "WorkerLostError",
    "Workflow",
    "WorkflowError",
    "history",
    "load_run",
]

_HOMES = {
    "Assembly": "layouts.help",
    "Cluster": "cluster",
    "MISSING": "records",
    "Relation": "layouts.help",
    "Run": "records",
    "Weighted": "layouts.notation",
    "Workflow": "workflow",
    "history": "records.history",
    "load_run": "records",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that an engine loads none of what only the kernel needs."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    from diel_ipy.magics import load

    load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from diel_ipy.magics import unload

    unload(shell)
