"""What is kept of a run only so that it can be looked at. All of it is bounded."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from itertools import count
from typing import NamedTuple

from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Activity, Glance, LaunchKey, Rank
from diel_ipy.records.frames import FieldFrame
from diel_ipy.records.launches import module_of
from diel_ipy.workflow.plan import Plan

FRAMES, FRAME_BYTES, SPANS, SIZES = 240, 48 * 2**20, 20_000, 600
CALLS, HANDSHAKES, TRANSFERS = 4000, 400, 32
REELS = 6
"""How many fields are kept for replay."""


class Span(NamedTuple):
    """A rank's long wait. Its times are the clock's."""

    rank: Rank
    start: float
    end: float
    call: str


class Reel:
    """A field's frames, for replay. When it is full, every other one goes."""

    def __init__(self) -> None:
        self.frames: list[FieldFrame] = []
        self._size = self._seen = 0
        self._spacing = 1

    def add(self, frame: FieldFrame) -> None:
        if self.frames and (self.frames[-1].key, self.frames[-1].step) == (frame.key, frame.step):
            self._size -= self.frames.pop().size
        else:
            self._seen += 1
            if (self._seen - 1) % self._spacing:
                return
        if frame.size <= FRAME_BYTES // 8:
            self.frames.append(frame)
            self._size += frame.size
        while len(self.frames) > FRAMES or self._size > FRAME_BYTES:
            del self.frames[1::2]
            self._size, self._spacing = sum(kept.size for kept in self.frames), 2 * self._spacing


class Observations:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.reels: dict[str, Reel] = {}
        self.shown_by: dict[str, tuple[LaunchKey, int]] = {}
        """Each field's earliest launch, and a number that rises with each field of that launch."""
        self._offers = count()
        self.done: Counter[int] = Counter()
        """How many launches of each group have finished; `failed` has those that did not."""
        self.failed: Counter[int] = Counter()
        self.latest: dict[int, LaunchKey] = {}
        """Each group's launch that ended last."""
        self.spent: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
        """For each module and rank, the seconds of its ended launches, and the seconds waited."""
        self.activities: dict[Rank, Activity] = {}
        """The last word of each rank that is running."""
        self.spans: deque[Span] = deque(maxlen=SPANS)
        self.glance: Glance | None = None
        self.sizes: list[tuple[float, int]] = []
        """How many tuples there were, and when."""
        self.calls: list[m.Called] = []
        self.handshakes: list[m.Handshake] = []
        self.transfers: list[m.ArrayMoved] = []
        """The latest that differ in more than which launch made them."""
        self.samples: dict[tuple[str, int], m.Sampled] = {}
        """The latest of each module and rank."""

    def hear(self, event: m.Message) -> None:
        """Take an event that matters to the views alone."""
        if isinstance(event, m.Called) and len(self.calls) < CALLS:
            self.calls.append(event)
        elif isinstance(event, m.Handshake) and len(self.handshakes) < HANDSHAKES:
            self.handshakes += [event] * (event not in self.handshakes)
        elif isinstance(event, m.Resized):
            module = module_of(self._plan, event.key)
            for rank, activity in enumerate(event.retired, len(event.workers)):
                self._spend(event.key, module, rank, activity)
        elif isinstance(event, m.ArrayMoved):
            if all(event[1:] != known[1:] for known in self.transfers):
                self.transfers = [*self.transfers[1 - TRANSFERS :], event]
        elif isinstance(event, m.Sampled):
            module = module_of(self._plan, event.key)
            self.samples[module, event.rank] = event
            rank = event.size
            while self.samples.pop((module, rank), None):  # the ring has shrunk
                rank += 1

    def offered(self, event: m.Offered) -> None:
        place = event.key, next(self._offers)
        self.shown_by[event.field] = min(self.shown_by.get(event.field, place), place)

    def frame(self, frame: FieldFrame) -> None:
        if frame.name in self.reels or len(self.reels) < REELS:
            self.reels.setdefault(frame.name, Reel()).add(frame)

    def snapshot(self, event: m.Snapshot) -> None:
        self.activities.update(event.activities)
        for rank, activity in event.activities.items():
            self.spans += [Span(rank, *span) for span in activity.spans]

    def ended(self, event: m.Ended) -> None:
        key, module = event.key, module_of(self._plan, event.key)
        (self.failed if event.results is None else self.done)[key.group] += 1
        self.latest[key.group] = key
        for rank, activity in enumerate(event.activities):
            self._spend(key, module, rank, activity)

    def _spend(self, key: LaunchKey, module: str, rank: int, activity: Activity | None) -> None:
        """A rank has left its launch."""
        self.activities.pop((key, rank), None)
        if activity:
            spent = self.spent[module, rank]
            spent[0] += activity.seconds
            spent[1] += activity.waited
            if activity.spans:
                self.spans += [Span((key, rank), *span) for span in activity.spans]

    def glanced(self, glance: Glance) -> None:
        self.glance = glance
        self.sizes += glance.sizes
        if len(self.sizes) > SIZES:
            gap = 2 * (self.sizes[-1][0] - self.sizes[0][0]) / SIZES or 1.0
            peaks: dict[int, tuple[float, int]] = {}
            for sample in sorted(self.sizes, key=lambda sample: sample[1]):
                peaks[int(sample[0] / gap)] = sample
            self.sizes = sorted({self.sizes[0], *peaks.values(), self.sizes[-1]})
