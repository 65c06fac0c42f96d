"""A worker's second thread: it answers "where are you?" and "stop" while users' code runs."""

from __future__ import annotations

import os
import threading
import traceback
from collections import deque
from time import monotonic
from typing import TYPE_CHECKING

from diel_ipy.engine import stacks
from diel_ipy.engine.children import end_children
from diel_ipy.engine.crews import Crews
from diel_ipy.engine.traces import FAULT
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.polling import BURST, GLANCES, spin
from diel_ipy.transport.post import SIDE, Inbox
from diel_ipy.transport.wire import Wire
from diel_ipy.workflow.plan import Plan

if TYPE_CHECKING:
    from diel_ipy.engine.launch import Launch
    from diel_ipy.engine.worker_loop import WorkerLoop

_TICK = 0.05
_INSIST_AFTER = 0.25
"""Seconds that `except` and `finally` blocks get, after a stop."""
_FOR_LAUNCH = (m.Stop, m.Survey, m.Propose, m.Decide, m.Release)
_FOR_CREWS = (m.Discard, m.Carried, m.Taken, m.Reachable)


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
        self._crews = Crews(worker.site, worker.uplink, self._bell.ring)
        self._unserved: list[m.Message] = []
        """Messages for services that the main thread has yet to register."""
        self._services = 0
        self._over: deque[int] = deque(maxlen=64)
        """The last runs to have ended, for which nothing more is kept."""
        self._heard_at = 0.0
        worker.forgetters.append(self._forget)
        self._quitting = False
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
                if self._stop_at:  # otherwise the first survey wakes it soon enough
                    self._bell.ring()

    def wire_for(self, order: m.Launch, plan: Plan) -> Wire | None:
        if order.key.group not in order.bindings:
            return None
        with self.lock:
            return self._crews.wire_for(order, plan)

    def wake(self) -> None:
        """Begin a round now: there is a new service, or work for a chore."""
        self._bell.ring()

    def quit(self) -> None:
        self._quitting = True
        self._bell.ring()
        self._thread.join()

    def _forget(self, run: int) -> None:
        with self.lock:
            self._over.append(run)
            self._crews.forget(run)
            self._unserved = [held for held in self._unserved if m.run_of(held) != run]

    def _serve(self) -> None:
        try:
            rang, outbox = False, self._worker.uplink.outbox
            while not self._quitting:
                self._take_messages(rang)
                with self.lock:
                    if rang and self._launch:
                        self._launch.counters.hurry()
                    self._stop_if_due()
                    self._crews.discard()
                    seconds = self._interval()
                self._crews.move_parcels()
                if any([chore() for chore in self._worker.chores]):  # noqa: C419
                    seconds = min(seconds, 0.001)
                if outbox.leaving and not spin(outbox.advance, BURST):
                    late = monotonic() - outbox.due
                    seconds = min(seconds, 0.0 if late < 0 else 0.001 if late < 1 else 0.01)
                self._worker.outputs.flush()
                rang = self._bell.sleep(seconds)
        except BaseException:  # a worker that cannot be stopped must not go on
            os.write(2, traceback.format_exc().encode())
            os._exit(FAULT)

    def _take_messages(self, rang: bool) -> None:
        inbox, services = self._inbox, self._worker.services
        until = monotonic() + _TICK  # or a flood would keep a stop from being carried out
        while True:
            if self._services != len(services):
                with self.lock:
                    self._services, held, self._unserved = len(services), self._unserved, []
                for message in held:
                    self._give(message)
            if monotonic() > until:
                return self._bell.ring()
            received = spin(inbox.poll, BURST if inbox.arriving else 0)
            # A probe takes in one message, and the main thread's may be ahead of the one that rang.
            for _ in GLANCES if rang and not received else ():
                if received := inbox.poll() or inbox.poll():
                    break
            if not received:
                return None
            if type(message := received[1]) in _FOR_LAUNCH:
                with self.lock:
                    self._handle(message)
            elif isinstance(message, _FOR_CREWS):
                with self.lock:
                    self._heard_at = monotonic()
                    if not (type(message) is m.Carried and message.run in self._over):
                        self._crews.hear(message)
            else:
                self._heard_at = monotonic()
                self._give(message)

    def _give(self, message: m.Message) -> None:
        service = self._worker.services.get(type(message))
        if service and not any(type(held) is type(message) for held in self._unserved):
            return service(message)
        with self.lock:
            if m.run_of(message) not in self._over:
                self._unserved.append(message)

    def _interval(self) -> float:
        if self._inbox.arriving:  # its sender keeps it moving
            return 0.0
        if self._crews.draining:
            return 0.001
        if self._stop_at is not None:
            return 0.01
        if (since := self._crews.moving_since) is not None:
            return 0.001 if monotonic() - since < 1 else 0.01
        if len(self._site.neighbours) < self._site.size:  # not every sender can ring
            if monotonic() - self._heard_at < _TICK:
                return 0.001
            return 0.01 if self._launch or self._crews else _TICK
        if self._launch is None:
            lately, self._last_key = self._last_key, None
            return _TICK if lately else 1.0
        return 0.005 if self._unserved else _TICK

    def _handle(self, message: m.Message) -> None:
        launch, send = self._launch, self._worker.uplink.send
        if launch is None or launch.key != message[0]:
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
