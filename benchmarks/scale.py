"""Where the single executive becomes the limit. The executive is real; the workers are SIMULATED.

Each answers at once, in the same process. Only the executive's own time is counted, with the
pickling of its messages; MPI and the network are not. Launches that are shorter than the last
column would have the workers wait for the executive.
"""

from __future__ import annotations

import pickle
from collections import deque
from time import perf_counter

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.executive import messages as m
from diel_ipy.executive.executive import SURVEY, Executive
from diel_ipy.executive.facts import Activity, Address, Pilot, Tally
from diel_ipy.executive.meetings import FORMING

WORKERS = (10, 100, 1_000, 10_000)
PER_HOST = 50
ACTIVITY, TALLY = Activity(1.0, 0.0, {}, ()), Tally({}, {}, {}, {})


class Simulation:
    def __init__(self, workers: int, size: int, members: int) -> None:
        flow = dl.Workflow()
        flow.module("m", source="", size=size)
        flow.group("g", ["m"], members=members)
        self.executive = Executive({("hpc", n): Pilot(f"n{n // PER_HOST}") for n in range(workers)})
        self.seconds = self.now = 0.0
        self.events: deque[tuple[Address | None, m.Message]] = deque()
        self.running: deque[tuple[Address, m.Finished]] = deque()
        self.orders: dict[Address, m.Launch] = {}
        self.events.append((None, prepare(flow, {}, None, None).submit))

    def settle(self) -> None:
        """Answer all that the executive says, but leave the launches running."""
        while self.events:
            worker, event = self.events.popleft()
            data = pickle.dumps(tuple(event)) if worker else b""
            began = perf_counter()
            if data:
                pickle.loads(data)
            self.obey(self.executive.handle(worker, event, self.now), began)

    def obey(self, instructions: list[m.Instruction], began: float) -> None:
        for _, message in instructions:
            pickle.dumps(tuple(message))
        self.seconds += perf_counter() - began
        for worker, message in instructions:
            if worker is not None:
                self.answer(worker, message)

    def answer(self, worker: Address, message: m.Message) -> None:
        if isinstance(message, m.Launch):
            self.orders[worker] = message
            if len(message.ring) > 1:
                return self.events.append((worker, m.Attend(message.key, 0, FORMING)))
        key, alone = self.orders[worker].key, len(self.orders[worker].ring) == 1
        if isinstance(message, m.Launch | m.Reply):
            outcome = (b"",), None, None, TALLY, ACTIVITY, {}, "", m.Closed(key) if alone else None
            self.running.append((worker, m.Finished(key, (0.0,) * 4, *outcome)))
        elif isinstance(message, m.Close):
            self.events.append((worker, m.Closed(key)))
        elif isinstance(message, m.Survey):
            self.events.append((worker, m.Report(key, message.round, (), (), ACTIVITY)))

    def watch(self, seconds: float) -> float:
        """Let time pass while all ranks compute. Return the share of it that the executive took."""
        before, end = self.seconds, self.now + seconds
        while self.now < end:
            self.now += SURVEY / 5
            began = perf_counter()
            self.obey(self.executive.tick(self.now), began)
            self.settle()
        return (self.seconds - before) / seconds

    def finish(self) -> None:
        while self.running:
            self.events.append(self.running.popleft())
            self.settle()
        assert not self.executive.runs


def main() -> None:
    print(
        "| Simulated workers | Ranks a launch | Executive's time a launch | Its load from", end=""
    )
    print(" watching | Launches must be longer than |\n|---|---|---|---|---|")
    for workers in WORKERS:
        for size in (1, 10):
            members = max(3 * workers // size, 3000 // size)
            simulation = Simulation(workers, size, members)
            simulation.settle()
            load = simulation.watch(8.0)
            simulation.finish()
            each = (simulation.seconds - 8.0 * load) / members
            shortest = f"{each * workers / size / (1 - load):.2g} s" if load < 1 else "saturated"
            print(f"| {workers:,} | {size} | {each * 1e6:.0f} µs | {load:.1%} | {shortest} |")


if __name__ == "__main__":
    main()
