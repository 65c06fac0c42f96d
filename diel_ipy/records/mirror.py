"""The state of a run, built up from the executive's events."""

from __future__ import annotations

import threading
import time
from array import array
from collections import deque
from collections.abc import Callable
from typing import Any

from diel_ipy.errors import DielError, WorkerLostError
from diel_ipy.executive import batches
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import (
    Address,
    Deadlock,
    Dials,
    LaunchKey,
    Pilot,
    Position,
)
from diel_ipy.executive.ring import STATES
from diel_ipy.records.frames import FieldFrame
from diel_ipy.records.launches import Decision, RingRecord, add_traffic, launch_label, module_of
from diel_ipy.records.observations import Observations
from diel_ipy.records.outcome import Leftovers, error_of
from diel_ipy.records.places import Places
from diel_ipy.records.transcript import Transcript
from diel_ipy.serialise import Packed
from diel_ipy.workflow import Workflow
from diel_ipy.workflow.job import Options
from diel_ipy.workflow.plan import Plan

DECISIONS = 10_000
"""How many of the scheduler's last choices are kept."""
_INSPECTED = 100
"""How many failed launches keep their variables."""
_FIRST_STATES = STATES[:2]
_ALL_STATES = tuple(state for state in STATES if state != "Failed")


class Mirror:
    """One thread applies events. Readers hold `changed`, which is notified after each."""

    def __init__(self, number: int, workflow: Workflow, plan: Plan, options: Options) -> None:
        self.number, self.workflow, self.plan, self.options = number, workflow, plan, options
        self.changed = threading.Condition()
        self.listeners: list[Callable[[m.Message], None]] = []
        """Called with each event, on the thread that applies them. They must be quick."""
        self.finishers: list[Callable[[Mirror], None]] = []
        """Called as the run ends, in whatever way, before anyone can see that it has."""
        self.recorders: list[Callable[[Mirror], None]] = []
        """Called once the run has its last state and its error. They must be quick."""
        self.lost: DielError | None = None
        """Why the run cannot go on, if it has lost workers that it needs."""
        self.state = "running"
        self.error: DielError | None = None
        self.began, self.seconds = time.time(), 0.0
        self.rings: dict[LaunchKey, RingRecord] = {}
        self.pilots: dict[Address, Pilot] = {}
        self.live: set[LaunchKey] = set()
        self.done = 0
        self.results: dict[LaunchKey, tuple[Packed | None, ...]] = {}
        self.variables: dict[LaunchKey, tuple[Packed | None, ...]] = {}
        self.failures: list[m.Failed] = []
        self.deadlocks: list[Deadlock] = []
        self.decisions: deque[Decision] = deque(maxlen=DECISIONS)
        self.traffic: dict[tuple[tuple[str, int], tuple[str, int]], list[int]] = {}
        self.fields: dict[str, FieldFrame | None] = {}
        self.whole_fields: dict[str, FieldFrame] = {}
        self.tuples: list[Packed] = []
        self.snapshot = m.Snapshot(number, {}, (), {}, {})
        self.observed = Observations(plan)
        self.controls: dict[str, m.Declared] = {}
        self.dials = Dials()
        self.held = self.switched = False
        """Whether the run has been told to pause, and whether a teaching switch was ever used."""
        self.steering = threading.Lock()
        self.steered = self.answered = 0
        """The serials of the last request to steer, and of the last that was carried out."""
        self.transcript = Transcript()
        self.notes: list[str] = []
        self.places = Places(workflow.modules.values(), options.folder)
        self.stopped: dict[tuple[LaunchKey, int], Position] = {}
        self.stop: tuple[str, float] | None = None
        self.overflow: m.Overflowed | None = None
        self._unreceived = Leftovers()
        self._shared: dict[Any, Any] = {}

    @property
    def over(self) -> bool:
        return self.state not in ("running", "paused")

    @property
    def failing(self) -> bool:
        return bool(self.failures or self.deadlocks or self.overflow)

    def field_names(self) -> list[str]:
        """Return them in the order of the results, whichever launch was the first to show one."""
        with self.changed:
            return sorted(self.fields, key=lambda name: self.observed.shown_by.get(name, ()))

    def apply(self, event: m.Message) -> None:
        with self.changed:
            if not self.over:
                self._apply(event)
                self.changed.notify_all()
        for listener in list(self.listeners):
            listener(event)

    def note(self, text: str) -> None:
        """Tell the user something that is not an error, in the cell and on the record."""
        with self.changed:
            if text not in self.notes:
                self.notes.append(text)
                self.transcript.note(f"diel: {text}")
                self.changed.notify_all()

    def move_on(self, key: LaunchKey, noted: LaunchKey | None) -> LaunchKey:
        """A worker was lost in a batch that began with `key`. Return the launch that it was in."""
        with self.changed:
            if noted is None or noted in self.rings or noted.run != key.run or key not in self.live:
                return key
            ring = self.rings[key]  # it ended well, or the worker would not have gone on
            ring.names, ring.times = _ALL_STATES, ring.times[:1] * len(_ALL_STATES)
            self.live.remove(key)
            where = tuple((ring.site, number) for number in ring.workers)
            self._started(m.Started(noted, where, time.time(), ""))
            return noted

    def stopping(self, reason: str, seconds: float = 0.0) -> None:
        """Note that the run has been told to stop: "cancel", or a "timeout" of `seconds`."""
        if self.stop is None and (self.options.keep_going or not self.failing):
            self.stop = reason, seconds

    def end(self, error: DielError | None = None) -> None:
        """End the run, with `error` unless it was already ending for a reason of its own."""
        with self.changed:
            if self.over:
                return
            self.seconds = time.time() - self.began
            for key in self.live:
                ring = self.rings[key]
                ring.names += ("Out",) if ring.outcome != "running" else ("Failed", "Out")
                ring.times.extend([self.seconds] * (len(ring.names) - len(ring.times)))
            self.live.clear()
            self.transcript.release(final=True)
            for text in self._unreceived.notes():
                self.note(text)
            for finish in self.finishers:
                finish(self)
            self.error = error_of(self, error or self.lost)
            finished = self.done == self.plan.launches
            self.state = "failed" if self.error else "done" if finished else "cancelled"
            for record in self.recorders:
                record(self)
            self.changed.notify_all()

    def _apply(self, event: m.Message) -> None:
        match event:
            case m.Started():
                self._started(event)
            case m.Ended():
                self._ended(event)
            case m.Ran():
                self._ran(event)
            case m.Output():
                source = launch_label(self.plan, event.key, event.rank)
                self.transcript.add(source, event.stream, event.content, event.skipped)
            case m.Frame():
                self._frame(FieldFrame(event))
            case m.Offered():
                self.fields.setdefault(event.field, None)
                self.observed.offered(event)
            case m.Snapshot():
                self.snapshot = event
                self.observed.snapshot(event)
                self.transcript.release()
                for key in self.live.intersection(event.rings):
                    self._set_states(key, *zip(*event.rings[key], strict=True))
            case m.Decided():
                name, when = self.plan.groups[event.group].name, event.time - self.began
                where = event.member, tuple([number for _, number in event.workers])
                self.decisions.append(
                    Decision(when, event.action, name, *where, event.reason, event.numbers)
                )
            case m.Resized():
                self._resized(event)
            case m.Withdrawn():
                self._withdrawn(event)
            case m.RunLost():
                said = f"this run lost its workers on site {event.site!r}: {event.cause}"
                self.lost = self.lost or WorkerLostError(said + "." * ("\n" not in said))
            case m.Failed():
                self.failures.append(event)
            case m.Deadlocked():
                self.deadlocks.append(event.deadlock)
            case m.Stopped():
                self.stopped[event.position.key, event.position.rank] = event.position
            case m.Overflowed():
                self.overflow = event
            case m.Leftovers():
                self._unreceived.add(event.unreceived)
            case m.Paused():
                self.state = "paused" if event.paused else "running"
                self.answered = event.serial
            case m.Declared():
                self.controls[event.name] = event
            case m.Glanced():
                self.observed.glanced(event.glance)
            case m.Tuples():
                self.tuples = event.tuples
            case m.RunOver():
                self.tuples = event.tuples
                self.end()
            case m.Pilots():
                self.pilots = {**self.pilots, **event.pilots}
            case _:
                self.observed.hear(event)

    def _once(self, value: Any) -> Any:
        """Return the one copy of a value that many launches have."""
        return self._shared.setdefault(value, value)

    def _started(self, event: m.Started) -> None:
        key, when = event.key, max(event.time - self.began, 0.0)
        group, workers = (
            self.plan.groups[key.group],
            self._once(tuple([n for _, n in event.workers])),
        )
        self.rings[key] = RingRecord(
            *(group.modules[key.position], group.name, key.member, key.iteration),
            *(self._once(event.workers[0][0]), workers, _FIRST_STATES, array("d", (when, when))),
        )
        self.live.add(key)
        if event.reason:
            self.decisions.append(
                Decision(when, "start", group.name, key.member, workers, event.reason)
            )

    def _set_states(self, key: LaunchKey, names: tuple[str, ...], times: tuple[float, ...]) -> None:
        ring, began = self.rings[key], self.began
        ring.names, ring.times = self._once(names), array("d", [max(t - began, 0.0) for t in times])

    def _ended(self, event: m.Ended) -> None:
        key = event.key
        self._set_states(key, event.states, event.times)
        self.live.discard(key)  # `move_on` may have come first
        self.observed.ended(event)
        if event.results is not None:
            self.results[key] = event.results
            self.done += 1
        if event.variables is not None and len(self.variables) < _INSPECTED:
            self.variables[key] = event.variables
        for rank, activity in enumerate(event.activities):
            if activity and activity.heard:
                add_traffic(self.traffic, (module_of(self.plan, key), rank), activity)

    def _ran(self, event: m.Ran) -> None:
        key, observed = event.key, self.observed
        first, began = self.rings[key], self.began
        start, times = first.times[0], [max(t - began, first.times[0]) for t in event.times]
        self.live.discard(key)
        observed.activities.pop((key, 0), None)
        for n, result in enumerate(event.results):
            key, own = batches.after(self.plan, key, min(n, 1)), times[5 * n : 5 * n + 5]
            group = self.plan.groups[key.group]
            if key.group != event.key.group and key[3:] == (0, 0):
                why = batches.SEQUEL
                self.decisions.append(Decision(start, "start", group.name, 0, first.workers, why))
            module, end = group.modules[key.position], own[-1]
            self.rings[key] = RingRecord(
                *(module, group.name, key.member, key.iteration, first.site, first.workers),
                *(_ALL_STATES, array("d", (start, start, *own, end))),
            )
            self.results[key] = (result,)
            observed.spent[module, 0][0] += end - start
            observed.done[key.group] += 1
            observed.latest[key.group], start = key, end
        self.done += len(event.results)

    def _resized(self, event: m.Resized) -> None:
        ring, workers = self.rings[event.key], tuple([number for _, number in event.workers])
        earlier = ring.sizes or ((ring.times[0], ring.workers),)
        ring.workers, ring.sizes = workers, (*earlier, (event.time - self.began, workers))
        for rank, activity in enumerate(event.retired, len(workers)):
            self.observed.activities.pop((event.key, rank), None)
            if activity:
                add_traffic(self.traffic, (ring.module, rank), activity)
        self.observed.hear(event)

    def _withdrawn(self, event: m.Withdrawn) -> None:
        ring, when = self.rings[event.key], event.time - self.began
        ring.names, ring.times = (
            (*_FIRST_STATES, "Failed", "Out"),
            ring.times[:2] + array("d", [when] * 2),
        )
        self.live.discard(event.key)
        if event.final:
            label = launch_label(self.plan, event.key)
            self.lost = self.lost or WorkerLostError(f"{label} could not start: {event.reason}.")
        else:
            where = ring.group, ring.member, ring.workers
            self.decisions.append(Decision(when, "requeue", *where, event.reason))

    def _frame(self, frame: FieldFrame) -> None:
        self.fields[frame.name] = frame
        self.observed.frame(frame)
        kept = self.whole_fields.get(frame.name)
        # Of launches that show the same field, the last in the results' order has the last word.
        if frame.whole and (kept is None or kept.key <= frame.key):
            self.whole_fields[frame.name] = frame
