"""Writing a saved workflow into a folder that may also hold the user's own files."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow.saving.data import DATA, Files

RECORD = ".diel-saved.json"
"""The hash of each file that the last save wrote. Only a file that still has it is ours."""


def write(folder: Path, files: Files) -> None:
    """Change all that has to change, or nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        record = _record(folder)
        found = {name: _hash_of(folder / name) for name in (*files, *record)}
        ours = {name for name in record if found[name] == record[name]}
        wanted = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        changed = [name for name in files if found[name] != wanted[name]]
        if theirs := [name for name in changed if found[name] and name not in ours]:
            raise WorkflowError(
                f"nothing was saved: in {folder}, that would overwrite {', '.join(theirs[:8])}"
                f"{' and more' * (len(theirs) > 8)}, which you made or edited."
                "\nSave to another folder, or move yours away."
            )
        spare = record.keys() - files.keys()
        # A file that was edited, and so stays, may need the data that was saved with it.
        stale = spare & ours if all(name in ours or not found[name] for name in spare) else set()
        record = {name: old for name, old in record.items() if found[name] and name not in stale}
        record.update({name: wanted[name] for name in changed})
        new = {name: files[name] for name in changed}
        _replace(folder, {**new, RECORD: json.dumps(record, indent=1).encode()}, stale)
    except OSError as error:
        raise WorkflowError(
            f"nothing was saved: cannot write {folder}: {error.strerror}."
        ) from None


def _replace(folder: Path, new: Files, stale: set[str]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix=".diel-saving-", dir=folder) as staging,
        contextlib.ExitStack() as undo,
    ):

        def move(source: Path, target: Path) -> None:
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
            undo.callback(target.replace, source)

        for number, content in enumerate(new.values()):
            Path(staging, f"new-{number}").write_bytes(content)
        for number, name in enumerate([*new, *stale]):
            if os.path.lexists(folder / name):
                move(folder / name, Path(staging, f"old-{number}"))
            if name in new:
                move(Path(staging, f"new-{number}"), folder / name)
        undo.pop_all()


def _record(folder: Path) -> dict[str, str]:
    try:
        record = dict(json.loads((folder / RECORD).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
    return {name: old for name, old in record.items() if os.path.dirname(name) in ("", DATA)}


def _hash_of(path: Path) -> str | None:
    """Return None if nothing is there."""
    if path.is_symlink() or not path.is_file():
        return "not a plain file" if os.path.lexists(path) else None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
