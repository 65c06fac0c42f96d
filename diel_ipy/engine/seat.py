"""One rank's place in one launch: what the parts of the `diel` object share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from diel_ipy.engine.counters import Counters
from diel_ipy.engine.threads import UserThreads
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive.facts import Address, Binding, LaunchKey
from diel_ipy.serialise import Serialiser
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.wire import Wire
from diel_ipy.workflow import Module
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan

if TYPE_CHECKING:
    from diel_ipy.engine.worker_loop import WorkerLoop
    from diel_ipy.records.hdf5.send_log import SendLog


@dataclass(slots=True)
class Seat:
    key: LaunchKey
    module: str
    rank: int
    size: int
    plan: Plan
    options: Options
    bindings: dict[int, Binding]
    serialiser: Serialiser
    ledger: Ledger
    counters: Counters
    uplink: Uplink
    wire: Wire | None
    declared: Module
    worker: WorkerLoop
    threads: UserThreads
    ring: tuple[Address, ...]
    """The worker of each rank."""
    epoch: int = 0
    """How often the ring has been resized. `size` and `ring` change with it."""
    inherited: dict[Any, Any] = field(default_factory=dict)
    """Plain data, equal on all ranks between two steps, which a new rank gets from rank 0."""
    obstacles: list[Callable[[], str]] = field(default_factory=list)
    """Each says why a resize must wait, or gives no text."""
    on_resize: list[Callable[[], None]] = field(default_factory=list)
    closers: list[Callable[[bool], None]] = field(default_factory=list)
    """Called with whether the launch failed, once all its ranks have left the user's code."""
    send_log: SendLog | None = None
