"""One launch on one rank: forming the ring, running the user's code, and draining."""

from __future__ import annotations

import builtins
import os
import sys
import time
from contextlib import ExitStack
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from diel_ipy.engine import stacks
from diel_ipy.engine.children import end_children
from diel_ipy.engine.counters import Counters
from diel_ipy.engine.diel import Diel
from diel_ipy.engine.entry import Entry
from diel_ipy.engine.forming import Base, base_for, book_of, give_way_if_crowded
from diel_ipy.engine.inert import are_inert
from diel_ipy.engine.resizer import Retired
from diel_ipy.engine.seat import Seat
from diel_ipy.engine.threads import UserThreads
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Block, Failure, Place, Unreceived
from diel_ipy.executive.ring import expected_by
from diel_ipy.serialise import Packed, Serialiser
from diel_ipy.transport.cancelled import Cancelled
from diel_ipy.transport.drain import close, drain
from diel_ipy.transport.handles import point_at
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.requests import Request
from diel_ipy.transport.world import WORLD

if TYPE_CHECKING:
    from diel_ipy.engine.worker_loop import WorkerLoop

_abandoned: list[Ledger] = []
"""Launches that MPI may still write for. Their buffers and communicators are kept for good."""


class Launch:
    def __init__(self, worker: WorkerLoop, order: m.Launch) -> None:
        self._worker, self._order, self.key = worker, order, order.key
        plan, options, groups = worker.runs[order.key.run]
        self._group = groups[order.key.group]
        module = plan.groups[order.key.group].modules[order.key.position]
        self._main = ModuleType("__main__")
        serialiser = Serialiser(module, vars(self._main))
        self.ledger = Ledger(serialiser, worker.uplink.bell.sleep, options.strict_sends)
        self.ledger.wire = wire = worker.side.wire_for(order, plan)
        self.threads = UserThreads()
        self.stamps: list[float] = []
        rank = order.ring.index(worker.site.addresses[worker.site.rank])
        send = worker.uplink.send
        self.counters = Counters(self.ledger, worker.side.lock, order, (module, rank), send)
        self._seat = Seat(
            *(order.key, module, rank, len(order.ring), plan, options, order.bindings),
            *(serialiser, self.ledger, self.counters, worker.uplink, wire),
            *(self._group.modules[module].declared, worker, self.threads, order.ring),
        )
        self._frames: list[FrameType] = []
        self._base: Base | None = None

    def run(self) -> m.Finished | None:
        """A ring of one returns its report, which the caller may keep for a batch."""
        worker, ledger, seat = self._worker, self.ledger, self._seat
        said = worker.uplink.last_sent
        worker.surroundings.enter(self.key, seat.options)
        worker.outputs.begin(self.key, seat.rank)
        worker.side.watch(self)
        Request.current_ledger = ledger
        change, pid = self._order.change, os.getpid()
        diel = Diel(seat, WORLD, change)
        try:
            if not change and not self._form_ring():
                worker.side.watch(None)
                worker.outputs.end()
                return None
            result, failure, stack = self._run_users_code(diel)
        except Cancelled:
            result, failure, stack = None, None, ()
        if diel._resizer:
            diel._resizer.lift_bar()
        if os.getpid() != pid:  # a child that the user forked must not go on as the worker
            os._exit(result is None)
        worker.side.watch(None)
        worker.interrupter.stand_down()
        try:
            blocks = self._last_blocks(diel)
        except Exception as error:
            blocks, result, failure = {}, None, failure or stacks.failure(error)
        if failure:  # at once, so that the run's deadline covers the tidying below
            worker.outputs.flush_lines()
            worker.uplink.send(m.Failed(self.key, seat.rank, failure))
        if result is None:
            end_children()
        doubt = ledger.uncounted if result is None else ""
        ledger.unsafe = ledger.unsafe or doubt or self.threads.left_running()
        ledger.finish()
        worker.outputs.end()
        tally, activity = ledger.tally(), self.counters.activity()
        told = None if failure or result else stack, ledger.stopped_in
        stamps = tuple(self.stamps)
        # An elastic ring may have been given further ranks that this one has not heard of.
        if seat.size > 1 or diel._resizer:
            outcome = result, *told, tally, activity, blocks, ledger.unsafe
            tidy = result is not None and not ledger.unsafe and self._is_tidy()
            worker.uplink.send(m.Finished(self.key, stamps, *outcome, None, tidy=tidy))
            del result, outcome, blocks
            give_way_if_crowded(seat)
            order = worker.uplink.command(m.Close, heavy=self._is_sending)
            closed = self._close(order)
            if order.answer:
                worker.uplink.send(closed)
            return None
        me = seat.ring[0]
        expected = expected_by({me: tally}).get(me, {}) if tally.sent else {}
        closed = self._close(m.Close(expected, not result, False))
        eventful = blocks or activity.heard or activity.spans or ledger.unsafe or closed.unreceived
        silent = not eventful and worker.uplink.last_sent == said
        alone = result, *told, tally if seat.wire else None, activity, blocks, ledger.unsafe
        return m.Finished(self.key, stamps, *alone, closed, silent)

    def _form_ring(self) -> bool:
        """Take the ring from Accumulating, through Starting, to the end of RingInit."""
        seat = self._seat
        if (base := base_for(seat, self.stamps)) is None:
            return False
        self._base = base
        self.stamps.append(time.time())
        raw = base.raw.Dup()  # collective, so a test
        WORLD.open(self.ledger, book_of(seat, "ring", raw, seat.ring), base.raw)
        if seat.options.record_calls:
            from diel_ipy.engine.lessons import record

            record(seat, WORLD)
        return True

    def _run_users_code(
        self, diel: Diel
    ) -> tuple[Packed | None, Failure | None, tuple[Place, ...]]:
        entry = Entry(diel, self._group, self._main)
        vars(builtins)["diel"] = diel
        try:
            with ExitStack() as exits:
                exits.callback(_close_figures)
                entry.load(self._order.gpus, exits)
                self.stamps.append(time.time())
                Ledger.check(self.ledger)  # its own is barred, on a rank that joins
                self.stamps.append(time.time())
                try:
                    value = entry.call()
                except SystemExit as exit:
                    if exit.code not in (0, None):
                        raise
                    value = None
                except Retired:
                    value = None
                if diel._resizer:
                    diel._resizer.check_finished()
                    value = None if diel._resizer.retired else value
                    for boundary in () if diel._resizer.retired else diel._vectors():
                        boundary._hand_over()  # to the next launch, which may have another size
                self.threads.join(self.ledger)
                _show_figures()
                self._frames, entry.frames = entry.frames, []
                return self._packed(value), None, ()
        except BaseException as error:
            frames = stacks.frames_of(error)
            self._frames = [frame for frame, _ in frames]
            if isinstance(error, Cancelled) or _follows_a_stop(error, self.ledger):
                return None, None, stacks.places(frames)
            return None, stacks.failure(error), ()

    def _packed(self, value: Any) -> Packed:
        try:
            return self._seat.serialiser.pack(value)
        except Exception as error:
            raise TypeError(f"the module's result cannot be pickled: {error}") from None

    def _last_blocks(self, diel: Diel) -> dict[str, Block]:
        return {name: field.block(None) for name, field in diel._fields.items() if field.has_block}

    def _is_tidy(self) -> bool:
        ledger, scopes = self.ledger, (vars(self._main), *(f.f_locals for f in self._frames))
        if self._seat.closers or ledger.pending or ledger.uncounted or len(ledger.at_close) != 1:
            return False
        return are_inert(v for scope in scopes for k, v in scope.items() if k != "__builtins__")

    def _is_sending(self) -> bool:
        self.ledger.settle()
        return bool(self.ledger.pending)

    def _close(self, order: m.Close) -> m.Closed:
        ledger, unreceived = self.ledger, tuple[Unreceived, ...]()
        variables = stacks.variables(self._frames, ledger.serialiser) if order.failed else None
        self._frames = []
        for closer in self._seat.closers:
            closer(order.failed)
        known = order.unsafe or ledger.unsafe
        if not known:
            ledger.unsafe = ledger.uncounted if order.failed else ""
            if not ledger.unsafe:
                unreceived = drain(ledger, order.expected)
                close(ledger)
        if known or ledger.unsafe:
            _abandoned.append(ledger)
        elif self._base:
            self._worker.base = self._base
        point_at(WORLD, MPI.COMM_NULL)
        # Before the ring is Out, so that a file left open is written when the next module starts.
        vars(self._main).clear()
        vars(builtins).pop("diel", None)
        return m.Closed(self.key, unreceived, variables, "" if known else ledger.unsafe)


def _follows_a_stop(error: BaseException, ledger: Ledger) -> bool:
    """Whether `error` is only what the user's code made of being stopped."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, Cancelled):
        cause = cause.__context__
    killed_child = type(error).__name__ in ("CalledProcessError", "BrokenProcessPool")
    return cause is not None or (ledger.cancelled and killed_child)


def _show_figures() -> None:
    """Like a notebook's cell, a module shows the figures that it leaves open."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and "inline" in pyplot.get_backend():
        pyplot.show()


def _close_figures() -> None:
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and pyplot.get_fignums():
        pyplot.close("all")
