"""A worker's second thread: it answers "where are you?" and "stop" while users' code runs."""

from __future__ import annotations

import os
import threading
import traceback
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from diel_ipy.engine import stacks
from diel_ipy.engine.surroundings import end_children
from diel_ipy.engine.traces import FAULT
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey, Unreceived
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import BURST, spin
from diel_ipy.transport.post import SIDE, Inbox
from diel_ipy.transport.wire import Line, Wire
from diel_ipy.workflow.plan import Plan
from diel_ipy.workflow.planner import MAX_CHANNELS

if TYPE_CHECKING:
    from diel_ipy.engine.launch import Launch
    from diel_ipy.engine.worker_loop import WorkerLoop

_TICK = 0.05
_INSIST_AFTER = 0.25
"""Seconds that `except` and `finally` blocks get, after a stop."""


@dataclass
class _Crew:
    """What this worker holds for a crew with boundaries, until they are drained."""

    wire: Wire
    plan: Plan | None = None
    launch: m.Launch | None = None
    expected: dict[Line, int] | None = None


class SideThread:
    def __init__(self, worker: WorkerLoop) -> None:
        self._worker, self._site = worker, worker.site
        self._inbox, self._bell = Inbox(worker.site.post, SIDE), worker.site.own_bell(SIDE)
        self.lock = threading.Lock()
        self._launch: Launch | None = None
        self._early: list[m.Message] = []
        """Messages for a launch that the main thread has yet to begin."""
        self._last_key: LaunchKey | None = None
        self._stop_at: float | None = None
        self._crews: dict[tuple[int, int], _Crew] = {}
        self._moving_since: float | None = None
        self._dozing = self._quitting = False
        self._main = threading.get_ident()
        self._thread = threading.Thread(target=self._serve, name="diel-side", daemon=True)
        self._thread.start()

    def watch(self, launch: Launch | None) -> None:
        """Attend to `launch` from now on. After `watch(None)` no more signals are sent."""
        with self.lock:
            self._launch, self._stop_at = launch, None
            if launch:
                self._last_key = launch.key
                early, self._early = self._early, []
                for message in early:
                    if message[0] == launch.key:  # the others came too late for theirs
                        self._handle(message)
                if self._dozing or self._stop_at:
                    self._dozing = False
                    self._bell.ring()

    def wire_for(self, order: m.Launch, plan: Plan) -> Wire | None:
        if order.key.group not in order.bindings:
            return None
        with self.lock:
            crew = self._crew(order.key.run, order.crew)
            crew.plan, crew.launch = plan, order._replace(run=None, group=None)
            crew.wire.first_tag = order.slot * MAX_CHANNELS
            return crew.wire

    def quit(self) -> None:
        self._quitting = True
        self._bell.ring()
        self._thread.join()

    def _crew(self, run: int, number: int) -> _Crew:
        if (run, number) not in self._crews:
            self._crews[run, number] = _Crew(
                Wire(self._site.wire, self._site.addresses, self._wake)
            )
        return self._crews[run, number]

    def _wake(self) -> None:
        """The main thread has left parcels under way."""
        idle, self._moving_since = self._moving_since is None, monotonic()
        if idle:
            self._bell.ring()

    def _serve(self) -> None:
        try:
            rang = False
            while not self._quitting:
                with self.lock:
                    if rang and self._launch:
                        self._launch.counters.hurry()
                    while received := spin(self._inbox.poll, 0):
                        self._handle(received[1])
                    self._stop_if_due()
                    self._discard()
                    seconds = self._interval()
                self._move_parcels()
                self._worker.outputs.flush()
                rang = self._bell.sleep(seconds)
        except BaseException:  # a worker that cannot be stopped must not go on
            os.write(2, traceback.format_exc().encode())
            os._exit(FAULT)

    def _interval(self) -> float:
        draining = any(crew.expected is not None for crew in self._crews.values())
        if draining or self._inbox.arriving:
            return 0.001
        if self._stop_at is not None:
            return 0.01
        if self._moving_since is not None:
            return 0.001 if monotonic() - self._moving_since < 1 else 0.01
        if self._launch is None and 0 in self._site.neighbours:
            self._dozing = self._last_key is None
            self._last_key = None
            return 1.0 if self._dozing else _TICK
        return _TICK if 0 in self._site.neighbours else 0.01

    def _handle(self, message: m.Message) -> None:
        launch, send = self._launch, self._worker.uplink.send
        if isinstance(message, m.Discard):
            due = {(self._site.rank_of(w), tag): n for (_, w, tag), n in message.expected.items()}
            self._crew(message.run, message.crew).expected = due
        elif launch is None or launch.key != message[0]:
            self._early = [*self._early[-100:], message]
        elif isinstance(message, m.Stop):
            self._stop_at = monotonic() + message.delay
        elif isinstance(message, m.Survey):
            send(self._report(launch, message.round))
        elif isinstance(message, m.Propose):
            send(m.Promise(launch.key, message.ticket, launch.counters.promise(message)))
        elif isinstance(message, m.Decide):
            launch.counters.decide(message)
            self._worker.uplink.bell.ring()
        elif isinstance(message, m.Release):
            launch.counters.release(message.one_step)
            self._worker.uplink.bell.ring()

    def _report(self, launch: Launch, number: int) -> m.Report:
        frames = stacks.frames_now(self._main)
        ledger, stack = launch.ledger, stacks.places(frames)
        activity, looping = launch.counters.activity(), launch.counters.loops > 0
        report = m.Report(launch.key, number, tuple(launch.stamps), stack, activity)
        if (blocked := ledger.blocked) is None:
            brief = any(frame.f_code is Ledger.until.__code__ for frame, _ in frames)
            return report._replace(looping=looping, brief=brief)
        serial, wait, tally, posted, remarks = blocked
        if launch.threads.may_act():
            wait = wait._replace(certain=False)
        return m.Report(*report[:5], wait, serial, ledger.polls, tally, posted, remarks, looping)

    def _stop_if_due(self) -> None:
        if (
            self._launch
            and self._stop_at is not None
            and (late := monotonic() - self._stop_at) >= 0
        ):
            self._launch.ledger.cancelled = True
            self._worker.uplink.bell.ring()
            self._worker.interrupter.interrupt(insist=late > _INSIST_AFTER)
            if late > _INSIST_AFTER:
                end_children(reap=False)

    def _move_parcels(self) -> None:
        if (since := self._moving_since) is None:
            return
        wires = [crew.wire for crew in list(self._crews.values())]
        # While the main thread keeps coming back it moves them itself, and would only be slowed.
        if monotonic() - since > 0.0005:
            clear = spin(lambda: all([wire.move_parcels() for wire in wires]), BURST)  # noqa: C419
            if clear and monotonic() - since > _TICK and self._moving_since == since:
                self._moving_since = None

    def _discard(self) -> None:
        for (run, number), crew in list(self._crews.items()):
            if (due := crew.expected) is not None and spin(partial(crew.wire.discard, due), BURST):
                del self._crews[run, number]
                if due:
                    self._worker.uplink.send(
                        m.Discarded(run, number, tuple(self._unreceived(crew)))
                    )

    def _unreceived(self, crew: _Crew) -> list[Unreceived]:
        if crew.plan is None or crew.launch is None:
            return []
        bindings, group, found = crew.launch.bindings, crew.launch.key.group, []
        own = bindings[group].workers.index(self._site.addresses[self._site.rank])
        for (rank, tag), count in crew.wire.discarded.items():
            for name, boundary in crew.plan.boundaries.items():
                for (at, module, peer), route in boundary.routes.items():
                    channels = (route.channel_in, *[route.channel_out] * (module == peer))
                    if at == group and tag - crew.wire.first_tag in channels:
                        theirs = bindings[route.group].workers.index(self._site.addresses[rank])
                        ends = (f"{peer}[{theirs}]", f"{module}[{own}]")
                        found.append(Unreceived(*ends, f"on boundary {name!r}", count))
        return found
