"""Writing a run that has ended to one file. `loading.py` reads it."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from diel_ipy.errors import DielError, ModuleError
from diel_ipy.executive.facts import LaunchKey
from diel_ipy.records.hdf5 import files
from diel_ipy.records.hdf5.columns import write_column, write_value
from diel_ipy.records.hdf5.declarations import Row, workflow_tables
from diel_ipy.records.hdf5.frames import frame_row
from diel_ipy.records.hdf5.observations import observed_row
from diel_ipy.records.hdf5.outputs import groups_running, joined
from diel_ipy.records.hdf5.pickled import still_packed
from diel_ipy.records.launches import module_of
from diel_ipy.serialise import Packed, Serialiser

if TYPE_CHECKING:
    from diel_ipy.records.run import Run


def notebook_serialiser() -> Serialiser:
    """An object of one of the notebook's classes gets the class of that name, if there is one."""
    return Serialiser("__main__", vars(sys.modules["__main__"]))


def save(run: Run, given: Path) -> None:
    path, head = Path(os.path.realpath(given)), f"the run cannot be saved as {str(given)!r}"
    taken = DielError(
        f"{head}: that exists, and is not a saved run. Choose another name, or remove it first."
    )
    draft = files.draft_beside(path)
    try:
        if not path.parent.is_dir():
            raise DielError(f"{head}: there is no folder {str(path.parent)!r}.")
        if path.exists() and not files.holds(path, files.RUN):
            raise taken
        with files.creating(draft, files.RUN) as file:
            _Saver(run, file).write()
        if not files.publish(draft, path):
            if not files.holds(path, files.RUN):
                raise taken
            shutil.copymode(path, draft)
            draft.replace(path)
    except (OSError, TypeError) as error:
        raise DielError(f"{head}: {getattr(error, 'strerror', None) or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


class _Saver:
    def __init__(self, run: Run, file: Any) -> None:
        self._run, self._mirror, self._file = run, run.mirror, file
        self._serialiser = notebook_serialiser()

    def write(self) -> None:
        run, mirror, file = self._run, self._mirror, self._file
        file.attrs.update(number=run.number, state=run.state, seed=run.seed)
        file.attrs.update(began=mirror.began, seconds=run.seconds)
        options = {
            "folder": mirror.options.folder,
            "keep_going": mirror.options.keep_going,
            "strict_sends": mirror.options.strict_sends,
            "record_calls": mirror.options.record_calls,
            "gpus": mirror.workflow.gpus,
        }
        results, spans = self._results()
        self._values(options=options, error=self._error(), output=run.output)
        self._values(
            sources=run.sources, fields=dict(self._fields()), observed=observed_row(mirror)
        )
        self._columns("workflow", workflow_tables(mirror.workflow, mirror.plan, self._serialiser))
        self._columns("results", results)
        self._columns("outputs", dict(self._outputs()))
        tables: dict[str, Sequence[Any]] = {
            "rings": [self._ring(key, spans.get(key)) for key in sorted(mirror.rings)],
            "pilots": [
                {"site": site, "worker": worker, **pilot._asdict()}
                for (site, worker), pilot in mirror.pilots.items()
            ],
            "swept": self._swept(),
            "decisions": self._decisions(),
            "traffic": self._traffic(),
            "failures": self._failures(),
            "variables": list(self._variables()),
            "tuples": [self._unpacked(packed, alone=True) for packed in mirror.tuples],
            "notes": mirror.notes,
        }
        self._columns("/", tables)

    def _values(self, **values: Any) -> None:
        for name, value in values.items():
            write_value(self._file, name, value, self._serialiser)

    def _columns(self, where: str, columns: dict[str, Any]) -> None:
        group = self._file.require_group(where)
        for name, values in columns.items():
            write_column(group, name, values, self._serialiser)

    def _results(self) -> tuple[dict[str, list[Any]], dict[LaunchKey, tuple[int, int]]]:
        """Return each module's results, and where among them each finished launch's lie."""
        mirror, results, spans = self._mirror, self._run._results, {}
        by_module: dict[str, list[Any]] = {name: [] for name in mirror.plan.modules}
        with mirror.changed:
            for key in results.keys():  # noqa: SIM118
                try:
                    values = results.of(key)
                except DielError:
                    values = tuple(self._unpacked(rank) for rank in mirror.results[key] if rank)
                found = by_module[module_of(mirror.plan, key)]
                if results.has(key):
                    spans[key] = len(found), len(values)
                found += values
        return by_module, spans

    def _unpacked(self, packed: Packed, alone: bool = False) -> Any:
        """What cannot be unpickled here is stored as it is, for a machine where it can."""
        try:
            return self._run._serialiser.unpack(packed)
        except Exception:
            return (still_packed(packed),) if alone else still_packed(packed)

    def _ring(self, key: LaunchKey, span: tuple[int, int] | None) -> Row:
        ring, (first, count) = self._mirror.rings[key], span or (-1, 0)
        return {
            "module": ring.module,
            "group": ring.group,
            "member": ring.member,
            "iteration": ring.iteration,
            "position": key.position,
            "site": ring.site,
            "workers": ring.workers,
            "states": " ".join(ring.names),
            "times": np.frombuffer(ring.times),
            "sizes": ring.sizes,
            "first_result": first,
            "results": count,
        }

    def _swept(self) -> list[Row]:
        return [
            {"group": number, "module": module, "keys": self._run._results.swept(number, module)}
            for number, group in enumerate(self._mirror.plan.groups)
            for module in dict.fromkeys(group.modules)
        ]

    def _decisions(self) -> list[Row]:
        words = ("time", "action", "group", "member", "workers", "reason", "numbers")
        return [{word: getattr(one, word) for word in words} for one in self._mirror.decisions]

    def _traffic(self) -> list[Row]:
        words = ("source", "source_rank", "target", "target_rank", "messages", "bytes")
        return [
            dict(zip(words, (*source, *target, *sums), strict=True))
            for (source, target), sums in self._mirror.traffic.items()
        ]

    def _error(self) -> Row | None:
        if (error := self._mirror.error) is None:
            return None
        row: Row = {"type": type(error).__name__, "message": str(error)}
        if isinstance(error, ModuleError):
            row.update(module=error.module, rank=error.rank)
        return row

    def _failures(self) -> list[Row]:
        return [
            {
                "launch": tuple(failed.key[1:]),
                "rank": failed.rank,
                "type": failed.failure.kind,
                "message": failed.failure.message,
            }
            for failed in self._mirror.failures
        ]

    def _variables(self) -> Iterator[Row]:
        run, mirror, nothing = self._run, self._mirror, self._serialiser.pack({})
        stuck = {position.key for deadlock in mirror.deadlocks for position in deadlock.positions}
        for key in sorted(mirror.variables, key=lambda key: key not in stuck):
            found = [run._serialiser.unpack(rank or nothing) for rank in mirror.variables[key]]
            ranks = [{name: run._whole_or(*rank[name]) for name in rank} for rank in found]
            yield {"launch": tuple(key[1:]), "ranks": ranks}

    def _fields(self) -> Iterator[tuple[str, Row | None]]:
        for name in self._mirror.field_names():
            frame = self._mirror.whole_fields.get(name, self._mirror.fields[name])
            try:
                yield name, frame_row(frame) if frame else None
            except DielError:  # its blocks do not fit together, so it could never be seen
                yield name, None

    def _outputs(self) -> Iterator[tuple[str, list[Any]]]:
        plan, outputs = self._mirror.plan, self._run._outputs
        for name, writers in self._mirror.options.writers:
            for number in groups_running(plan, writers):
                if not outputs.has(name, number) and (name, number) in self._run._saved_outputs:
                    raise DielError(
                        f"the files of output {name!r} have been removed since this run was saved,"
                        " so saving again would lose it. Load the saved run, and save that."
                    )
                if outputs.has(name, number):
                    self._run._saved_outputs |= {(name, number)}
                    members = range(plan.groups[number].members)
                    values = [_whole(name, outputs.parts(name, number, k)) for k in members]
                    yield f"{name}/{plan.groups[number].name}", values


def _whole(name: str, parts: list[Any]) -> Any:
    try:
        return joined(name, parts)
    except DielError:
        return parts
