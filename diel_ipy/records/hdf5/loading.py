"""Making a `Run` of the file that `saving.py` wrote."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from diel_ipy import errors
from diel_ipy.executive.facts import Failure, LaunchKey, Pilot
from diel_ipy.executive.messages import Ended, Failed, Started
from diel_ipy.records.hdf5 import files
from diel_ipy.records.hdf5.declarations import Row, workflow_from
from diel_ipy.records.hdf5.frames import frame_from
from diel_ipy.records.hdf5.observations import restore_observed
from diel_ipy.records.hdf5.outputs import LoadedOutputs
from diel_ipy.records.hdf5.saving import notebook_serialiser
from diel_ipy.records.hdf5.values import read_column, read_value
from diel_ipy.records.launches import Decision
from diel_ipy.records.mirror import Mirror
from diel_ipy.records.run import Nobody, Run
from diel_ipy.workflow.job import Options, writers_of

_ERRORS = {
    "DeadlockError": errors.DeadlockError,
    "WorkerLostError": errors.WorkerLostError,
    "RunTimeoutError": errors.RunTimeoutError,
    "ClusterError": errors.ClusterError,
}


def load(path: Path, trust: bool) -> Run:
    with files.reading(path, files.RUN, trust) as file:
        return _Loader(file, trust).run()


class _Loader:
    def __init__(self, file: Any, trust: bool) -> None:
        self._file, self._serialiser = file, notebook_serialiser()
        self._trusted = self._serialiser if trust else None
        self._number = int(file.attrs["number"])

    def run(self) -> Run:
        mirror, facts = self._mirror(), self._file.attrs
        run = Run(mirror, self._serialiser, Nobody())
        groups = {group.name: number for number, group in enumerate(mirror.plan.groups)}
        self._replay_launches(run, groups)
        restore_observed(mirror, self._value("observed"))
        run._saved_sources = self._value("sources")
        run._outputs = LoadedOutputs(
            {
                (name, groups[group]): values
                for name in self._file["outputs"]
                for group, values in self._columns(f"outputs/{name}").items()
            }
        )
        mirror.began, mirror.seconds = float(facts["began"]), float(facts["seconds"])
        mirror.error, mirror.state = self._error(), facts["state"]
        if mirror.state not in ("done", "failed", "cancelled"):
            raise ValueError(f"its state is {mirror.state!r}")
        return run

    def _value(self, name: str) -> Any:
        return read_value(self._file[name], self._trusted)

    def _column(self, name: str) -> list[Any]:
        return read_column(self._file[name], self._trusted)

    def _columns(self, where: str) -> dict[str, list[Any]]:
        return {name: self._column(f"{where}/{name}") for name in self._file[where]}

    def _key(self, row: Row) -> LaunchKey:
        return LaunchKey(self._number, *row["launch"])

    def _mirror(self) -> Mirror:
        facts, given, pack = self._file.attrs, self._value("options"), self._serialiser.pack
        flow, plan = workflow_from(self._columns("workflow"), given["gpus"])
        options = Options(
            folder=given["folder"],
            path=(),
            environment={},
            seed=int(facts["seed"]),
            keep_going=given["keep_going"],
            strict_sends=given["strict_sends"],
            writers=writers_of(flow),
            record_calls=given.get("record_calls", False),
        )
        mirror = Mirror(self._number, flow, plan, options)
        for name, row in self._value("fields").items():
            mirror.fields[name] = None
            if row:
                mirror.apply(frame_from(row, self._number, name))
                if isinstance(row["values"], list) and name in mirror.whole_fields:
                    mirror.whole_fields.pop(name).whole = False  # rounded, though not thinned
        if output := self._value("output"):
            mirror.transcript.note(output.removesuffix("\n"))
        for row in self._column("pilots") if "pilots" in self._file else ():
            address = row.pop("site"), row.pop("worker")
            mirror.pilots[address] = Pilot(**row)
        mirror.notes = self._column("notes")
        mirror.tuples = list(map(pack, self._column("tuples")))
        mirror.decisions.extend(Decision(**row) for row in self._column("decisions"))
        for row in self._column("traffic"):
            ends = (row["source"], row["source_rank"]), (row["target"], row["target_rank"])
            mirror.traffic[ends] = [row["messages"], row["bytes"]]
        for row in self._column("failures"):
            failure = Failure(row["type"], row["message"], ())
            mirror.failures.append(Failed(self._key(row), row["rank"], failure))
        for row in self._column("variables"):
            mirror.variables[self._key(row)] = tuple(
                pack({name: ("?", pack(value)) for name, value in rank.items()})
                for rank in row["ranks"]
            )
        return mirror

    def _error(self) -> errors.DielError | None:
        if (row := self._value("error")) is None:
            return None
        if row["type"] == "ModuleError":
            return errors.ModuleError(row["message"], row["module"], row["rank"])
        return _ERRORS.get(row["type"], errors.DielError)(row["message"])

    def _replay_launches(self, run: Run, groups: dict[str, int]) -> None:
        """As events, so that the mirror works out all that it does for a live run."""
        mirror, by_module, values = run.mirror, self._columns("results"), {}
        mirror.began = 0.0  # the times are already counted from the start
        for row in self._column("rings"):
            place = (groups[row["group"]], row["member"], row["iteration"], row["position"])
            key, first = LaunchKey(self._number, *place), row["first_result"]
            states, times = tuple(row["states"].split()), tuple(row["times"].tolist())
            mirror.apply(Started(key, tuple((row["site"], n) for n in row["workers"]), 0.0, ""))
            mirror.apply(Ended(key, states, times, () if first >= 0 else None, (), None))
            mirror.rings[key].sizes = row.get("sizes", ())
            if first >= 0:
                values[key] = tuple(by_module[row["module"]][first : first + row["results"]])
        mirror.results.clear()
        swept = {(row["group"], row["module"]): row["keys"] for row in self._column("swept")}
        run._results.restore(values, swept)
