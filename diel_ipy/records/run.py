"""`Run`: one execution of a workflow, while it runs and afterwards."""

from __future__ import annotations

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from diel_ipy.errors import DielError, RunTimeoutError, counted, nearest
from diel_ipy.executive import messages as m
from diel_ipy.executive.matching import stored_tuple
from diel_ipy.records.frames import PIXELS
from diel_ipy.records.launches import Decision, RingRecord, Traffic, add_traffic, module_of
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.observations import REELS
from diel_ipy.records.results import Results
from diel_ipy.records.steerable import Steerable
from diel_ipy.records.storable import Storable
from diel_ipy.serialise import Serialiser
from diel_ipy.workflow import Workflow

if TYPE_CHECKING:
    import numpy as np

_ANSWER = 5.0
"""Seconds to wait for the executive's answer to a question, before using what is known."""


class Control(Protocol):
    """Whoever is running the run. Any thread may call these."""

    def send(self, message: m.Message) -> None: ...
    def cancel(self, run: int) -> None: ...


class Nobody:
    """The `Control` of a run that had ended before it was made, such as a loaded one."""

    def send(self, message: m.Message) -> None:
        pass

    def cancel(self, run: int) -> None:
        pass


class Run(Steerable, Storable):
    """One execution of a workflow: its state, results and records, and the means to steer it."""

    # `mirror` holds the state that the views draw, and `control` takes their requests.

    def __init__(self, mirror: Mirror, serialiser: Serialiser, control: Control) -> None:
        self.mirror, self.control, self._serialiser = mirror, control, serialiser
        self._results = Results(mirror, serialiser)
        self._waiters = 0
        self.follower: threading.Thread | None = None
        """The thread that shows a background run's output."""

    @property
    def number(self) -> int:
        """Its number among the runs of this process, from 1."""
        return self.mirror.number

    @property
    def state(self) -> str:
        """One of "running", "paused", "done", "failed" and "cancelled"."""
        return self.mirror.state

    @property
    def error(self) -> DielError | None:
        """What `wait` would raise, if the run has failed."""
        if error := self.mirror.error:
            error.run = self
        return error

    @property
    def workflow(self) -> Workflow:
        """The declarations that ran, with this run's settings."""
        return self.mirror.workflow

    @property
    def seed(self) -> int:
        """Give this as the seed of another run, and `diel.rng` repeats itself."""
        return self.mirror.options.seed

    @property
    def seconds(self) -> float:
        """How long it took, or has taken so far."""
        return self.mirror.seconds if self.mirror.over else time.time() - self.mirror.began

    @property
    def results(self) -> dict[str, list[Any]]:
        """For each module, what each rank returned, by group, member, iteration and rank."""
        with self.mirror.changed:
            return self._results.by_module()

    def table(self) -> list[dict[str, Any]]:
        """Return one row for each launch, ready for `pandas.DataFrame`."""
        with self.mirror.changed:
            return self._results.table()

    @property
    def rings(self) -> list[RingRecord]:
        """One record for each launch that has started, in the order of the results."""
        with self.mirror.changed:
            return [self.mirror.rings[key] for key in sorted(self.mirror.rings)]

    @property
    def decisions(self) -> list[Decision]:
        """The latest choices of the scheduler and the resource manager, each with its `reason`."""
        with self.mirror.changed:
            return list(self.mirror.decisions)

    @property
    def traffic(self) -> list[Traffic]:
        """The messages and bytes that each rank has received from each other."""
        mirror = self.mirror
        with mirror.changed:
            totals = dict(mirror.traffic)
            for (key, rank), activity in mirror.observed.activities.items():
                add_traffic(totals, (module_of(mirror.plan, key), rank), activity)
        pairs = sorted(totals.items())
        return [Traffic(f"{a}[{i}]", f"{b}[{j}]", *sums) for ((a, i), (b, j)), sums in pairs]

    @property
    def output(self) -> str:
        """What the ranks have printed."""
        with self.mirror.changed:
            return self.mirror.transcript.text()

    @property
    def notes(self) -> list[str]:
        """What is worth knowing and was no error, such as messages that nobody received."""
        return list(self.mirror.notes)

    @property
    def tuples(self) -> list[tuple[Any, ...]]:
        """The tuples now in the run's space, oldest first."""
        known = self.mirror.tuples
        self._ask(m.WantTuples(self.number), lambda: self.mirror.tuples is not known)
        return [self._serialiser.unpack(packed, copy=True) for packed in self.mirror.tuples]

    def put(self, *fields: Any) -> None:
        """Add a tuple to the space of a run that has not ended."""
        if self.mirror.over:
            raise DielError(f"run {self.number} is {self.state}, so it takes no more tuples.")
        self.control.send(m.Put(self.number, *stored_tuple(fields, self._serialiser, copy=True)))

    def field(self, name: str) -> np.ndarray[Any, Any]:
        """Return the last frame of a shown field, assembled, at full size."""
        mirror, frames = self.mirror, self.mirror.whole_fields
        if name not in mirror.fields:
            raise DielError(f"no field {name!r} has been shown.{nearest(name, mirror.fields)}")
        known = frames.get(name)
        self._ask(m.WantFrame(self.number, name, None), lambda: frames.get(name) is not known, 1.0)
        whole, last = frames.get(name), mirror.fields[name]
        outdated = whole and last and whole.key == last.key and whole.step != last.step
        if whole is None or (mirror.over and outdated):
            raise DielError(
                f"the ranks were at different steps, so {name!r} has no whole frame."
                "\nA run that is paused before it is stopped keeps one."
            )
        return whole.assemble()

    def ask_for_frames(self, names: Iterable[str] | None = None) -> None:
        """Have `mirror` sent a new frame, at screen size, of these fields or the first few."""
        with self.mirror.changed:
            names = list(islice(self.mirror.fields, REELS) if names is None else names)
        for name in () if self.mirror.over else names:
            self.control.send(m.WantFrame(self.number, name, PIXELS))

    def inspect(self, module: str, rank: int = 0, member: int | None = None) -> dict[str, Any]:
        """After a failure or deadlock, return a rank's variables; large ones as previews."""
        mirror = self.mirror
        culprits = [failed.key for failed in mirror.failures]
        culprits += [p.key for deadlock in mirror.deadlocks for p in deadlock.positions]
        for key in (*culprits, *mirror.variables):
            ranks = mirror.variables.get(key, ())
            if ranks and module_of(mirror.plan, key) == module and member in (None, key.member):
                if not 0 <= rank < len(ranks):
                    raise DielError(f"{module!r} has {counted(len(ranks), 'rank')}, so no {rank}.")
                found = self._serialiser.unpack(ranks[rank] or self._serialiser.pack({}))
                return {name: self._whole_or(*found[name]) for name in found}
        hint = "" if module in mirror.plan.modules else nearest(module, mirror.plan.modules)
        raise DielError(
            f"there are no variables of {module!r}: only a launch that failed or was stopped, on"
            f" workers that survived, leaves them.{hint}"
        )

    def wait(self, timeout: float | None = None) -> Run:
        """Return the run once it has ended, or raise its error. Ctrl-C cancels it.

        If `timeout` seconds pass first, raise `RunTimeoutError` and leave it running.
        """
        with self.awaited():
            if not self._until(lambda: False, timeout):
                late = RunTimeoutError(
                    f"run {self.number} is still {self.state} after {timeout} s."
                )
                late.run = self
                raise late
        self._await_files()
        if self.follower and self.follower is not threading.current_thread():
            self.follower.join()
        if error := self.error:
            raise error.with_traceback(None)
        return self

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Mark a time in which the caller can put no tuple, and in which Stop cancels the run."""
        self._tell_waiting(+1)
        try:
            yield
        except KeyboardInterrupt as interrupt:
            self.cancel()
            said = [f"KeyboardInterrupt: run {self.number} was {self.state}."]
            vars(interrupt).update(run=self, _render_traceback_=lambda: said)  # for IPython
            raise
        finally:
            self._tell_waiting(-1)

    def cancel(self) -> None:
        """Stop the run, and return when it has stopped."""
        if not self.mirror.over:
            self.control.cancel(self.number)
            self._until(lambda: False, None)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the launches and their long waits as a Chrome trace, for Perfetto."""
        from diel_ipy.records.trace import chrome_trace

        Path(path).write_text(chrome_trace(self.mirror, self.seconds))

    def __repr__(self) -> str:
        mirror = self.mirror
        with mirror.changed:
            counts = Counter((ring.module, ring.outcome) for ring in mirror.rings.values())
            planned: Counter[str] = Counter()
            for group in mirror.plan.groups:
                for name in group.modules:
                    planned[name] += group.members * group.iterations
            lines = [f"Run {self.number}: {self.state} after {self.seconds:.3g} s"]
            width = max(map(len, list(planned)[:12]))
            for name, total in list(planned.items())[:12]:
                tally = {word: counts[name, word] for word in ("done", "running", "failed")}
                tally["not run"] = total - sum(tally.values())
                told = [w if total == 1 else f"{n:,} {w}" for w, n in tally.items() if n]
                module = mirror.workflow.modules[name]
                size = counted(module.largest, "rank")
                size = f"{module.smallest} to {size}" if module.elasticity else size
                lines.append(f"  {name:{width}}  {size}: {', '.join(told)}")
            lines += [f"  ... and {len(planned) - 12:,} more modules"] * (len(planned) > 12)
            lines += [f"  fields: {', '.join(mirror.field_names())}"] * bool(mirror.fields)
            lines += [f"  {counted(len(mirror.tuples), 'tuple')} left"] * bool(mirror.tuples)
            lines += [f"  {note}" for note in mirror.notes]
        if mirror.error:
            lines.append(f"  {type(mirror.error).__name__}: {str(mirror.error).splitlines()[0]}")
        return "\n".join(lines)

    def _whole_or(self, preview: str, packed: Any) -> Any:
        try:
            return preview if packed is None else self._serialiser.unpack(packed)
        except Exception:
            return preview

    def _tell_waiting(self, change: int) -> None:
        with self.mirror.changed:
            before, self._waiters = self._waiters, self._waiters + change
        if not self.mirror.over and not (before and self._waiters):
            self.control.send(m.Await(self.number, change > 0))

    def _ask(
        self, message: m.Message, answered: Callable[[], bool], limit: float = _ANSWER
    ) -> None:
        if not self.mirror.over:
            self.control.send(message)
            self._until(answered, limit)
