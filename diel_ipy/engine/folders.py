"""The folder that a rank works in."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from diel_ipy.workflow import Module

_COPIES = ".diel-template.json"


def is_shared(module: Module) -> bool:
    """Whether all of a launch's ranks have one splitdir."""
    return module.parallel or module.mpiexec


def folder_of(module: Module, home: str, rank: int, member: int | None) -> Path:
    """Return `NAME-<rank>`; for a `member` of an ensemble, `member-<k>/NAME-<rank>`."""
    assert module.splitdir is not None
    path = Path(home, os.path.expanduser(module.splitdir))
    parent = path.parent if member is None else path.parent / f"member-{member}"
    return parent / f"{path.name}-{0 if is_shared(module) else rank}"


def copy_template(template: Path, folder: Path) -> None:
    """Copy in what is missing, and renew our own earlier copies. Nothing else is touched."""
    if not template.is_dir():
        raise FileNotFoundError(f"the template {str(template)!r} is not a folder")
    if folder.resolve().is_relative_to(template.resolve()):
        raise ValueError(f"the template {str(template)!r} holds the folder that it is copied into")
    record = folder / _COPIES
    copies: dict[str, list[int]] = json.loads(record.read_text()) if record.exists() else {}
    for place, _, names in os.walk(template, followlinks=True):
        inner = Path(place).relative_to(template)
        (folder / inner).mkdir(parents=True, exist_ok=True)
        for name in names:
            source, target, key = Path(place, name), folder / inner / name, str(inner / name)
            if not os.path.lexists(target) or copies.get(key) == _stamp(target) != _stamp(source):
                target.unlink(missing_ok=True)
                shutil.copy2(source, target, follow_symlinks=source.exists())
                copies[key] = _stamp(target)
    partial = record.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(copies))
    partial.replace(record)


def _stamp(path: Path) -> list[int]:
    facts = path.stat() if path.exists() else path.lstat()
    return [facts.st_size, facts.st_mtime_ns]
