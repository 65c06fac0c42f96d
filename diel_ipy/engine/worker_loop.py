"""A worker's main loop: it takes launches from the executive, one at a time."""

from __future__ import annotations

import faulthandler
import gc
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import psutil
from mpi4py import MPI

from diel_ipy.engine.batch import Batch
from diel_ipy.engine.batch_trace import BatchTrace
from diel_ipy.engine.binding import Affinity
from diel_ipy.engine.forming import Base
from diel_ipy.engine.interrupt import Interrupter
from diel_ipy.engine.launch import Launch
from diel_ipy.engine.output import Outputs
from diel_ipy.engine.side_thread import SideThread
from diel_ipy.engine.site import Site
from diel_ipy.engine.staging.examination import examine
from diel_ipy.engine.surroundings import Surroundings
from diel_ipy.engine.traces import DUMP_SIGNAL, trace
from diel_ipy.engine.uplink import Uplink
from diel_ipy.executive import messages as m
from diel_ipy.transport import world
from diel_ipy.workflow.job import Options, PackedGroup
from diel_ipy.workflow.plan import Plan

_GARBAGE = 20_000_000


class KnownRun(NamedTuple):
    plan: Plan
    options: Options
    groups: dict[int, PackedGroup]


class WorkerLoop:
    """Making one takes over the process: its streams, signals, imports and `mpi4py.MPI`."""

    def __init__(self, site: Site) -> None:
        self.site, self.uplink = site, Uplink(site)
        self.runs: dict[int, KnownRun] = {}
        self.services: dict[type, Callable[[Any], None]] = {m.ExamineHost: partial(examine, self)}
        """What the side thread does with each further kind of message. None may block."""
        self.chores: list[Callable[[], bool]] = []
        """The side thread calls these each round, and again soon while one returns True."""
        self.forgetters: list[Callable[[int], None]] = []
        """Called with the number of each run that is over."""
        self._batch_trace = BatchTrace(site.folder, site.rank)
        self._batch = Batch(self.uplink, self._batch_trace)
        self.chores.append(self._batch.end_if_late)
        self.base: Base | None = None
        """That of its last ring, if it was drained."""
        self.outputs = Outputs(site, self.uplink)
        self.interrupter = Interrupter()
        self.surroundings = Surroundings(site.folder)
        self._affinity = Affinity(site.rank, site.neighbours)
        self._stack_file = trace(site.folder, site.rank, "stack").open("w")
        faulthandler.enable(self._stack_file, all_threads=False)
        faulthandler.register(DUMP_SIGNAL, self._stack_file, all_threads=True)
        world.install()
        sys.setswitchinterval(0.0002)  # the side thread needs the GIL briefly, but often
        self.side = SideThread(self)
        gc.freeze()  # so that collections need not walk through all of IPython
        self._process = psutil.Process()
        self._memory = self._process.memory_info().rss

    def serve(self) -> None:
        """Run until the executive says `Quit`."""
        while not isinstance(order := self.uplink.command(), m.Quit):
            if isinstance(order, m.Forget):
                self._forget(order.run)
                continue
            if order.key.run != self.surroundings.run:
                self._affinity.restore()
            if order.run:
                self.runs[order.key.run] = KnownRun(order.run[0], order.run[1], {})
            groups = self.runs[order.key.run].groups
            for number, code in ((order.key.group, order.group), *order.sequels):
                packed = groups[code] if isinstance(code, int) else code
                groups[number] = groups[packed.number] = packed
            self._launch(order)
            del order, groups, packed, code
        self.side.quit()

    def _launch(self, order: m.Launch) -> None:
        plan = self.runs[order.key.run].plan
        self._batch.begin(order)
        while finished := Launch(self, order).run():
            if (following := self._batch.go_on(plan, finished)) is None:
                self.uplink.send(finished)
                break
            order = following
        if order.ahead:
            self._batch_trace.note(None)

    def _forget(self, run: int) -> None:
        self.uplink.give_way()
        del self.runs[run]
        for forget in self.forgetters:
            forget(run)
        if self.surroundings.run == run:
            self.surroundings.leave()
            self._affinity.rest()
            self.interrupter.install()
            while stray := MPI.COMM_SELF.Improbe(status=(status := MPI.Status())):
                stray.Recv(bytearray(status.Get_count()))
        if self._process.memory_info().rss > self._memory + _GARBAGE:
            gc.collect()  # an idle worker would keep a run's arrays in cycles for ever
            self._memory = self._process.memory_info().rss
