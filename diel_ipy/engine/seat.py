"""One rank's place in one launch: what the parts of the `diel` object share."""

from __future__ import annotations

from dataclasses import dataclass

from diel_ipy.engine.counters import Counters
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive.facts import Binding, LaunchKey
from diel_ipy.serialise import Serialiser
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.wire import Wire
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan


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
