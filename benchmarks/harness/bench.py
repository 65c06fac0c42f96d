"""What a row is given: its sizes, a cluster, its peers, and the ways to record a figure."""

import os
from pathlib import Path

import numpy as np

import diel_ipy as dl
from benchmarks.harness.figures import AT_MOST, GROWTH, SPEED_UP, Figure
from benchmarks.harness.processes import Program, Unavailable
from benchmarks.timing import Sample, once


def one_module(code, size=1, members=1, **declaration):
    """Return a workflow of the module "m": a function, or the text of a cell."""
    flow = dl.Workflow()
    flow.module(
        "m", size=size, **{"source" if isinstance(code, str) else "function": code}, **declaration
    )
    if members > 1:
        flow.group("g", ["m"], members=members)
    return flow


class Bench:
    def __init__(self, smoke, repeats, peers):
        self.smoke, self._repeats, self._peers = smoke, repeats, Path(peers).absolute()
        self.figures = []
        self._cluster, self._workers = None, 0

    def size(self, full, smoke):
        return smoke if self.smoke else full

    def repeats(self, usual=5):
        return self._repeats or self.size(usual, 1)

    def cluster(self, workers=2):
        """Return a started cluster. There is one at a time, so that no other takes a share."""
        if workers != self._workers:
            self.stop_cluster()
            self._cluster, self._workers = dl.Cluster(workers), workers
        return self._cluster.start()

    def stop_cluster(self):
        if self._cluster:
            self._cluster.stop()
        self._cluster, self._workers = None, 0

    def run(self, flow, workers=2, **options):
        return self.cluster(workers).run(flow, quiet=True, **options)

    def first_result(self, flow, workers=2, **options):
        """Return a side that runs `flow`, whose module "m" times itself."""
        return lambda: self.run(flow, workers, **options).results["m"][0]

    def peer(self, name, **how):
        """Return a program that needs the peers' own environment."""
        python = self._peers / "bin" / "python"
        if not os.access(python, os.X_OK):
            raise Unavailable(f"there are no peers in {self._peers}. `make bench` installs them.")
        return Program(f"peers.{name}", python, **how)

    def record(self, work, ours, kind=AT_MOST, **details):
        self.figures.append(figure := Figure(work, [float(one) for one in ours], kind, **details))
        print(f"  {figure}", flush=True)

    def compare(self, work, ours, peer, theirs, repeats=5, **targets):
        """Run two sides in turn. Each returns a `Sample`, and their answers must agree."""
        pairs = [(ours(), theirs()) for _ in range(self.repeats(repeats))]
        self.record_pairs(work, peer, pairs, **targets)

    def record_pairs(self, work, peer, pairs, **targets):
        pairs = [(Sample(*mine), Sample(*other)) for mine, other in pairs]
        for mine, other in pairs:
            same_answer(f"{work}, beside {peer}", mine.answer, other.answer)
        mine, other = ([sample.seconds for sample in side] for side in zip(*pairs, strict=True))
        self.record(work, mine, SPEED_UP, peer=peer, theirs=other, **targets)

    def time(self, work, action, repeats=3, **targets):
        """Time `action`, which has no peer, and return its last value."""
        times, value = [], None
        for _ in range(self.repeats(repeats)):
            del value  # freeing a large one takes time too
            seconds, value = once(action)
            times.append(seconds)
        self.record(work, times, **targets)
        return value

    def growth(self, noun, seconds_for, count, repeats=3):
        """Compare `seconds_for(count)` with the same for a tenth of `count`."""
        seconds_for(count // 100 + 1)
        rounds = range(self.repeats(repeats))
        pairs = [(seconds_for(count), seconds_for(count // 10)) for _ in rounds]
        large, small = map(list, zip(*pairs, strict=True))
        tenth = f"{count // 10:,}"
        self.record(f"{count:,} {noun}", large, GROWTH, peer=tenth, theirs=small, must=12)


def same_answer(work, ours, theirs):
    if ours is None or np.shape(ours) != np.shape(theirs) or not np.allclose(ours, theirs, 1e-9, 0):
        raise AssertionError(f"{work}: we computed {ours}, and the other side {theirs}")
