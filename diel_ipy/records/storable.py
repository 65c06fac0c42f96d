"""What a `Run` has on disk."""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from diel_ipy.errors import DielError, nearest
from diel_ipy.executive.facts import LaunchKey

if TYPE_CHECKING:
    from diel_ipy.records.hdf5.outputs import Outputs
    from diel_ipy.records.mirror import Mirror
    from diel_ipy.records.results import Results
    from diel_ipy.records.run import Run
    from diel_ipy.serialise import Serialiser

_gathered: WeakKeyDictionary[Mirror, threading.Event] = WeakKeyDictionary()


class Storable:
    mirror: Mirror
    _serialiser: Serialiser
    _results: Results
    _saved_sources: Mapping[str, str] = MappingProxyType({})
    _saved_outputs: frozenset[tuple[str, int]] = frozenset()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole record to one HDF5 file, which `dl.load_run` reads.

        The file is written whole or not at all. It replaces a saved run, and nothing else.
        """
        from diel_ipy.records.hdf5.saving import save

        self._require_over("saved")
        self._await_files()  # which may add a note
        save(cast("Run", self), _path(path))

    @property
    def sources(self) -> dict[str, str]:
        """The text of each module that is a cell, or a function whose text can be found."""
        from diel_ipy.records.hdf5.declarations import sources_of

        return {**sources_of(self.mirror.workflow), **self._saved_sources}

    @property
    def data_folder(self) -> Path | None:
        """Where the files of `diel.write` are. None if there are none, or the run is loaded."""
        folder = self.mirror.options.data_folder
        return Path(folder) if os.path.isdir(folder) else None

    def read(self, name: str, *, member: int | str | None = None, group: str | None = None) -> Any:
        """Return a named output, whole. Of an ensemble, a list of every member's.

        A member has `MISSING` if no launch of it that ended well wrote the output. `member` and
        `group` are as in `diel.read`.
        """
        from diel_ipy.records.hdf5 import outputs

        plan, writers = self.mirror.plan, dict(self.mirror.options.writers)
        if name not in writers:
            raise DielError(
                f"no module of this run has an output {name!r}.{nearest(name, writers)}"
            )
        self._require_over("read")
        stored, groups = self._outputs, outputs.groups_running(plan, writers[name])
        if (source := outputs.last_to_write(stored, plan, name, groups, group)) is None:
            raise outputs.never_written(name, writers[name], ", or its files have been removed")
        if member is None:
            member = "all" if plan.groups[source].members > 1 else 0
        return outputs.of_members(
            plan, source, member, lambda k: outputs.joined(name, stored.parts(name, source, k))
        )

    @cached_property
    def _outputs(self) -> Outputs:
        from diel_ipy.records.hdf5.outputs import OutputFolder

        mirror, results = self.mirror, self._results
        return OutputFolder(
            *(mirror.options.data_folder, mirror.plan, self._serialiser),
            ended=lambda *launch: results.has(LaunchKey(mirror.number, *launch)),
        )

    def _await_files(self) -> None:
        """Return once the recordings of a run that has ended are whole."""
        if done := _gathered.get(self.mirror):
            done.wait()

    def _require_over(self, verb: str) -> None:
        if not self.mirror.over:
            raise DielError(
                f"run {self.mirror.number} is still {self.mirror.state}, so it cannot be {verb}"
                " yet. Call its wait() or cancel() first."
            )


def new_data_folder() -> str:
    """Return a path that no other run has, in this process or another. They sort by time."""
    return os.path.abspath(f"diel-data/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(5)}")


def arrange_recording(mirror: Mirror) -> None:
    """Check the files that a run's boundaries record to, and have them written when it ends."""
    if any(boundary.record for boundary in mirror.workflow.boundaries.values()):
        from diel_ipy.records.hdf5.recording import check_destinations

        check_destinations(mirror.plan, mirror.options)
        mirror.finishers.append(_gather)


def _gather(mirror: Mirror) -> None:
    """A large recording gets a thread, so that it holds up neither a stop nor other runs."""
    from diel_ipy.records.hdf5.recording import gather, is_large

    if not (is_large(mirror.options) and threading.main_thread().is_alive()):
        return gather(mirror)

    def work() -> None:
        try:
            gather(mirror)
        finally:
            done.set()

    done = _gathered[mirror] = threading.Event()
    threading.Thread(target=work, name="diel-recording", daemon=False).start()
    return None


def load_run(path: str | os.PathLike[str], trust: bool = False) -> Run:
    """Return the run that `Run.save` wrote to `path`.

    No code from the file runs, and an object that needs unpickling is a placeholder, unless `trust`
    is True. Trust a file only as you would trust a script from the same source.
    """
    from diel_ipy.records.hdf5.loading import load

    if not isinstance(trust, bool):
        raise DielError(f"trust must be True or False, not {trust!r}.")
    return load(_path(path), trust)


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise DielError(f"a saved run needs the path of a file, such as 'run.h5', not {path!r}.")
    return Path(os.path.expanduser(path))
