"""What hosts send back, as the kernel writes it: whole files, and only in the run's own folder."""

from __future__ import annotations

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from diel_ipy.engine.staging import paths
from diel_ipy.engine.staging.paths import StagingError
from diel_ipy.executive import messages as m
from diel_ipy.executive.facts import Address
from diel_ipy.serialise.packed import Blob
from diel_ipy.workflow.job import Options


class ReturnedFiles:
    def __init__(self, options: Options) -> None:
        self._folder, self._data = options.folder, options.data_folder
        self._drafts: dict[str, int] = {}
        """The bytes that each has so far."""
        self._matched: dict[tuple[str, str], bool] = {}
        self._trouble = ""

    def change(self, message: m.ChangeFiles) -> None:
        for module, pattern, matched in message.returns:
            self._matched[module, pattern] = matched or self._matched.get((module, pattern), False)
        try:
            for change in message.changes:
                self._apply(change, message.worker)
        except Exception as error:
            if message.ticket is None:
                self._trouble = f"not all of the hosts' files could be written: {error}"
            raise

    def close(self, complete: bool) -> list[str]:
        """Remove the files that came only in part, and return what the user should be told."""
        for draft in self._drafts:
            with suppress(OSError):
                os.unlink(draft)
        return [self._trouble] * bool(self._trouble) + [
            f"module {module!r} returns {pattern!r}, but left no such file on its hosts."
            for (module, pattern), matched in self._matched.items()
            if complete and not matched
        ]

    def _apply(self, change: m.FileChange, worker: Address) -> None:
        action, facts, path = change.action, change.facts, change.facts.path
        relinked = action == "remove" or stat.S_ISLNK(facts.mode)
        self._check(path, os.path.dirname(path) if relinked else path)
        if action == "remove":
            return paths.remove(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        name = hashlib.sha256(repr((worker, path, id(self))).encode()).hexdigest()[:24]
        draft = os.path.join(os.path.dirname(path), f".{name}{paths.DRAFT}")
        if action == "log":
            _write(path, change, 0)
        elif action == "rename":
            self._check(facts.target, facts.target)
            os.makedirs(os.path.dirname(facts.target), exist_ok=True)
            os.replace(path, facts.target)
        elif stat.S_ISDIR(facts.mode):
            os.makedirs(path, facts.mode & 0o777 | 0o700, exist_ok=True)
        elif stat.S_ISLNK(facts.mode):
            self._check(path, os.path.join(os.path.dirname(path), facts.target))
            os.symlink(facts.target, draft)
            self._drafts[draft] = 0
            os.replace(draft, path)
            del self._drafts[draft]
        else:
            self._add(draft, change)

    def _add(self, draft: str, change: m.FileChange) -> None:
        start = change.offset if change.action == "piece" else change.facts.size
        if start == 0:
            self._drafts[draft] = 0
        elif self._drafts.get(draft) != start:
            raise StagingError(f"a piece of {change.facts.path} could not be written.")
        _write(draft, change, 0 if start else os.O_TRUNC)
        self._drafts[draft] += len(change.data)
        if change.action == "keep":
            paths.finish(draft, change.facts.path, change.facts)
            del self._drafts[draft]
        elif change.action == "checkpoint":
            from diel_ipy.records.hdf5.checkpoints import install

            os.chmod(draft, change.facts.mode & 0o777)
            install(Path(draft), Path(change.facts.path))
            del self._drafts[draft]

    def _check(self, path: str, reached: str) -> None:
        """`reached` is where writing `path` leads. The data folder may itself be a link."""
        if path != os.path.normpath(path) or not paths.is_inside(path, self._folder):
            raise paths.refusal(path, "it is elsewhere")
        root = self._data if paths.is_inside(path, self._data) else self._folder
        if not paths.stays_inside(reached, root):
            raise paths.refusal(os.path.relpath(path, self._folder), "a link leads elsewhere")


def _write(path: str, change: m.FileChange, flags: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600), "wb") as file:
        file.seek(change.offset)
        file.write(change.data.view if isinstance(change.data, Blob) else change.data)
