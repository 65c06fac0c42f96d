"""Saving what a loop of steps carries, and going on from it. Only rank 0 touches the file."""

from __future__ import annotations

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast
from weakref import WeakSet

from diel_ipy.engine import tiles
from diel_ipy.engine.carry import Carry
from diel_ipy.engine.seat import Seat
from diel_ipy.errors import DielError, counted
from diel_ipy.records.hdf5 import checkpoints
from diel_ipy.records.hdf5.arrays import empty_dataset, spelling
from diel_ipy.records.hdf5.columns import write_value
from diel_ipy.records.hdf5.origin import Origin
from diel_ipy.records.hdf5.values import read_value
from diel_ipy.workflow.checkpointing import EVERY, file_of
from diel_ipy.workflow.saving.data import is_literal

if TYPE_CHECKING:
    from diel_ipy.engine.diel import Diel
    from diel_ipy.engine.steps import Steps

_LOOPS, _START = "checkpointed loops", "checkpointed step"
_TIME = "checkpointed at"
"""When the launch's latest checkpoint was written. Only rank 0 knows."""
_carried_before: WeakSet[Any] = WeakSet()


class _Found(NamedTuple):
    """What rank 0 tells the others of the file."""

    step: int
    items: list[Any]
    """For each carried thing, a dict's contents, or the depths of an array's stored edge."""
    generators: dict[int, Any]
    size: int


class Checkpoints:
    def __init__(self, diel: Steps, seat: Seat, carry: Carry) -> None:
        self._diel, self._seat, self._now = cast("Diel", diel), seat, carry.now
        self._carry = carry.now()
        self.every = seat.declared.every or EVERY
        self._lineage = secrets.token_hex(8)
        """Shared by the checkpoints that continue one another."""
        self._origin = Origin.of(seat.plan, seat.options)
        self._generators: dict[int, Any] = {}
        """The state of each rank's `diel.rng`, also of ranks that are not there now."""
        self._name, self._path = "", Path()
        self._travels = seat.options.staged is not None or seat.worker.site.remote

    def restore(self) -> int:
        """Return the step to start at, with all that is carried as it was then. Collective."""
        diel, seat = self._diel, self._seat
        loop = seat.inherited.get(_LOOPS, 0)
        seat.inherited.update({_LOOPS: loop + 1, _START: 0})
        self._check_alike(diel.comm.gather(self._described()))
        with ExitStack() as exits:
            file = self._open(loop, exits) if seat.rank == 0 else None
            _carried_before.update(self._arrays())
            if (found := diel.comm.bcast(file and self._read(file))) is None:
                return 0
            for number, (item, stored) in enumerate(zip(self._carry, found.items, strict=True)):
                if not isinstance(item, dict):
                    tiles.fetch(diel.comm, item, file and file[f"carry/{number}"], stored)
                else:
                    item.clear()
                    item.update(stored)
        self._generators = found.generators
        if seat.rank in found.generators:
            diel.rng.bit_generator.state = found.generators[seat.rank]
        seat.inherited[_START] = found.step
        if seat.declared.elasticity and seat.rank >= found.size:
            self.joined()
        return int(found.step)

    def joined(self) -> None:
        """On a rank that the checkpoint lacks, avoid numbers that one drew before it retired."""
        if start := self._seat.inherited[_START]:
            generator: Any = self._diel.rng.bit_generator
            generator.state = generator.jumped(start).state

    def save(self, step: int) -> None:
        """Store the state in which `step` begins. Collective."""
        diel, seat = self._diel, self._seat
        if step == (start := seat.inherited[_START]):
            return
        if step < start:
            raise DielError(
                f"the checkpoint of {seat.module!r} is at step {start:,}, but its loop ends at"
                f" {step:,}.\nRun without resume, or for more steps."
            )
        self._carry = self._now()
        _carried_before.update(self._arrays())
        used = vars(diel).get("rng")
        states = diel.comm.gather(used and used.bit_generator.state)
        with self._writing(step, states) as (file, flush):
            for number, item in enumerate(self._carry):
                name = f"carry/{number}"
                if not isinstance(item, dict):
                    tiles.store(diel.comm, item, file and _dataset(file, name, item), flush)
                elif file:
                    write_value(file, name, dict(item), seat.serialiser)

    @contextmanager
    def _writing(self, step: int, states: list[Any] | None) -> Iterator[tuple[Any, Any]]:
        if states is None:
            yield None, None
            return
        seat = self._seat
        self._generators.update({rank: state for rank, state in enumerate(states) if state})
        now = seat.inherited[_TIME] = max(time.time(), seat.inherited.get(_TIME, 0.0))
        with checkpoints.writing(self._path, seat.ledger.check) as (file, flush):
            file.attrs.update(step=step, size=seat.size, time=now, lineage=self._lineage)
            file.attrs.update(self._origin.attributes(), module=seat.module, group=self._diel.group)
            file.attrs.update(member=seat.key.member, iteration=seat.key.iteration)
            coupled = any(len(crew) > 1 and seat.key.group in crew for crew in seat.plan.crews)
            file.attrs.update(coupled=coupled, round=-(-step // self.every))
            facts = {"carried": self._described(), "settings": self._settings()}
            for name, value in {**facts, "generators": self._generators}.items():
                write_value(file, name, value, seat.serialiser)
            yield file, flush
        if self._travels:
            from diel_ipy.engine.staging.checkpoints import return_checkpoint

            return_checkpoint(seat, self._name, self._path)

    def _open(self, loop: int, exits: ExitStack) -> Any:
        """Return the file to resume from, if any. A bad place fails now, and not hours on."""
        seat = self._seat
        self._name = file_of(seat.declared, seat.plan, seat.key[1:], loop)
        here = self._name
        if self._travels:
            from diel_ipy.engine.staging.checkpoints import fetch_checkpoint

            here = str(fetch_checkpoint(seat, self._name))
        self._path = path = checkpoints.located(seat.options.folder, here)
        checkpoints.check_place(path)
        if not path.exists():
            return None
        why = "without resume"
        if seat.declared.resume:
            file = exits.enter_context(checkpoints.reading(path, seat.ledger.check))
            written, latest = float(file.attrs["time"]), seat.inherited.get(_TIME, 0.0)
            # Restoring an array that an earlier loop also carried would undo that loop's new steps.
            if written >= latest or not any(a in _carried_before for a in self._arrays()):
                seat.inherited[_TIME] = max(written, latest)
                return file
            why = "as an earlier loop has gone on since this one's checkpoint"
        checkpoints.check_place(aside := checkpoints.earlier(path))
        self._say(
            f"starting at step 0, {why}. {self._name} becomes {aside.name} at the first new"
            " checkpoint."
        )
        return None

    def _read(self, file: Any) -> _Found:
        self._check_fit(file)
        serialiser = self._seat.serialiser
        items = [
            read_value(node, serialiser, strict=True)
            if isinstance(item, dict)
            else tuple(node.attrs["halo"].tolist())
            for number, item in enumerate(self._carry)
            for node in [file[f"carry/{number}"]]
        ]
        self._lineage, step = file.attrs["lineage"], int(file.attrs["step"])
        self._origin = self._origin.continuing(Origin.read(file.attrs))
        then, now = read_value(file["settings"], None), self._settings()
        other = [f"{key}={then[key]:.40}" for key in then if now.get(key, then[key]) != then[key]]
        self._say(
            f"resuming at {_moment(step, items)} from {self._name}"
            + (f", which was written with {', '.join(other)}." if other else ".")
        )
        return _Found(step, items, read_value(file["generators"], None), file.attrs["size"])

    def _check_fit(self, file: Any) -> None:
        seat, facts = self._seat, file.attrs
        stored, carried = read_value(file["carried"], None), self._described()
        then, now = read_value(file["settings"], None), self._settings()
        swept = seat.worker.runs[seat.key.run].groups[seat.key.group].swept[seat.module]
        faults = [f"it is of module {facts['module']!r}"] * (facts["module"] != seat.module)
        if len({facts["group"], self._diel.group, seat.module}) == 3:
            faults.append(f"it is of group {facts['group']!r}")
        faults += [
            f"it is of the member with {key}={then[key]}, and this one has {now[key]}"
            for key in swept
            if key in then and key in now and then[key] != now[key]
        ]
        if len(stored) != len(carried):
            faults.append(
                f"it holds {counted(len(stored), 'thing')} ({'; '.join(stored)}), and the loop"
                f" carries {len(carried)}"
            )
        faults += [
            f"carry[{number}] is {ours}, and the file has {theirs}"
            for number, (ours, theirs) in enumerate(zip(carried, stored, strict=False))
            if ours != theirs
        ]
        if faults:
            raise DielError(
                f"the checkpoint {self._name!r} does not fit module {seat.module!r}: {faults[0]}."
                "\nIt has been left as it is. Name another file, or run without resume."
            )

    def _check_alike(self, ranks: list[list[str]] | None) -> None:
        for rank, carried in enumerate(ranks or ()):
            if carried != (own := self._described()):
                raise ValueError(
                    f"all ranks must carry the same things, but rank 0 has {'; '.join(own)}, and"
                    f" rank {rank} has {'; '.join(carried)}"
                )

    def _arrays(self) -> list[Any]:
        return [item for item in self._carry if not isinstance(item, dict)]

    def _described(self) -> list[str]:
        return list(map(_described, self._carry))

    def _settings(self) -> dict[str, str]:
        """Those that are plain enough to be compared as text."""
        given = self._diel.settings.items()
        plain = {k: v.item() if getattr(v, "shape", None) == () else v for k, v in given}
        return {key: repr(value) for key, value in plain.items() if is_literal(value)}

    def _say(self, text: str) -> None:
        if self._seat.rank == 0:
            print(f"diel: {text}", file=sys.stderr)


def _moment(turn: int, items: list[Any]) -> str:
    """A loop that takes several steps in each pass, as the solver does, carries its own count."""
    counts = (item.get("step") for item in items if isinstance(item, dict))
    step = next((count for count in counts if type(count) is int and count > turn), None)
    return f"step {turn:,}" if step is None else f"step {step:,} (pass {turn:,} of its loop)"


def _described(item: Any) -> str:
    if isinstance(item, dict):
        return "a dict"
    if spelling(item.dtype) is None:
        raise TypeError(f"an array of dtype {item.dtype} cannot be checkpointed")
    return f"an array of shape {item.shape} and dtype {item.dtype}"


def _dataset(file: Any, name: str, array: Any) -> Any:
    dataset = empty_dataset(file, name, tiles.outer_shape(array.shape, array.halo), array.dtype)
    dataset.attrs.update(type="array", halo=array.halo)
    return dataset
