"""What a worker holds for its crews' boundaries, until they are drained."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from diel_ipy.engine.site import Site
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address, Unreceived
from diel_ipy.transport.ferry import Ferry
from diel_ipy.transport.polling import BURST, spin
from diel_ipy.transport.wire import Line, Wire
from diel_ipy.workflow.plan import Plan
from diel_ipy.workflow.planner import MAX_CHANNELS

_LULL = 0.05
"""Seconds without a new parcel, after which the main thread must ask for help again."""


@dataclass
class _Crew:
    wire: Wire
    plan: Plan | None = None
    launch: m.Launch | None = None
    expected: dict[Line, int] | None = None


class Crews:
    """Callers hold the side thread's lock, but for `move_parcels`. `ring` wakes that thread."""

    def __init__(self, site: Site, uplink: Uplink, ring: Callable[[], None]) -> None:
        self._site, self._uplink, self._ring = site, uplink, ring
        self._crews: dict[tuple[int, int], _Crew] = {}
        self._unreachable: set[str] = set()
        self.moving_since: float | None = None

    @property
    def draining(self) -> bool:
        return any(crew.expected is not None for crew in self._crews.values())

    def __bool__(self) -> bool:
        return bool(self._crews)

    def wire_for(self, order: m.Launch, plan: Plan) -> Wire:
        crew = self._crew(order.key.run, order.crew)
        crew.plan, crew.launch = plan, order._replace(run=None, group=0)
        crew.wire.first_tag = order.slot * MAX_CHANNELS
        return crew.wire

    def hear(self, message: m.Discard | m.Carried | m.Taken | m.Reachable) -> None:
        match message:
            case m.Carried():
                self._crew(message.run, message.crew).wire.ferry.land(message)
                self._uplink.bell.ring()
            case m.Taken():
                if crew := self._crews.get((message.run, message.crew)):
                    crew.wire.ferry.taken[message.receiver, message.tag] = message.messages
                    self._uplink.bell.ring()
            case m.Discard():
                crew = self._crew(message.run, message.crew)
                due = message.expected.items()
                crew.expected = {crew.wire.line(worker, tag): n for (_, worker, tag), n in due}
            case m.Reachable(site, True):
                self._unreachable.discard(site)
            case m.Reachable(site, False):
                self._unreachable.add(site)
                for crew in self._crews.values():
                    crew.wire.ferry.unreachable.add(site)

    def forget(self, run: int) -> None:
        """Let go of what no `Discard` has come for, as its sender or the executive was lost."""
        for (number, _), crew in self._crews.items():
            if number == run and crew.expected is None:
                crew.expected = {}

    def move_parcels(self) -> None:
        if (since := self.moving_since) is None:
            return
        wires = [crew.wire for crew in list(self._crews.values())]
        # While the main thread keeps coming back it moves them itself, and would only be slowed.
        if monotonic() - since > 0.0005:
            clear = spin(lambda: all([wire.move_parcels() for wire in wires]), BURST)  # noqa: C419
            if clear and monotonic() - since > _LULL and self.moving_since == since:
                self.moving_since = None

    def discard(self) -> None:
        for (run, number), crew in list(self._crews.items()):
            if (due := crew.expected) is not None and spin(partial(crew.wire.discard, due), BURST):
                del self._crews[run, number]
                if due:
                    self._uplink.send(m.Discarded(run, number, tuple(self._unreceived(crew))))

    def _crew(self, run: int, number: int) -> _Crew:
        if (run, number) not in self._crews:
            site = self._site
            ferry = Ferry(run, number, site.address, self._uplink.send_to, set(self._unreachable))
            self._crews[run, number] = _Crew(Wire(site.wire, site.addresses, self._wake, ferry))
        return self._crews[run, number]

    def _wake(self) -> None:
        """The main thread has left parcels under way."""
        idle, self.moving_since = self.moving_since is None, monotonic()
        if idle:
            self._ring()

    def _unreceived(self, crew: _Crew) -> list[Unreceived]:
        if crew.plan is None or crew.launch is None:
            return []
        bindings, group, found = crew.launch.bindings, crew.launch.key.group, []

        def label(module: str, of: int, worker: Address) -> str:
            workers = bindings[of].workers  # which a resize may have taken it from
            return f"{module}[{workers.index(worker)}]" if worker in workers else module

        for line, count in crew.wire.discarded.items():
            for name, boundary in crew.plan.boundaries.items():
                for (at, module, peer), route in boundary.routes.items():
                    channels = (route.channel_in, *[route.channel_out] * (module == peer))
                    if at == group and line[1] - crew.wire.first_tag in channels:
                        source = label(peer, route.group, crew.wire.peer(line))
                        target = label(module, group, self._site.address)
                        found.append(Unreceived(source, target, f"on boundary {name!r}", count))
        return found
