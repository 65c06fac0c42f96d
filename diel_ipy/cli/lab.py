"""`diel lab`: give the user copies of the course's notebooks, and open them in JupyterLab."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import sysconfig
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

from diel_ipy.arguments import Commands
from diel_ipy.errors import WorkflowError

_PACKAGE = Path(__file__).parents[1]
_RECORD = ".diel-copies.json"
"""The digest of the last version of each file that the folder was given."""


def add_commands(commands: Commands) -> None:
    add = commands.add("lab", lab).add_argument
    add("folder", nargs="?", default="diel-notebooks", help="where your copies of them are kept")
    add("--no-browser", action="store_true", help="only print the address")
    add("--port", type=int, help="the port on this machine")


def lab(arguments: Namespace) -> None:
    """Open the course in JupyterLab. A notebook that you have changed is never overwritten."""
    if arguments.port is not None and not 0 <= arguments.port <= 65535:
        raise WorkflowError(f"--port must be from 0 to 65535, not {arguments.port}.")
    folder = Path(arguments.folder).absolute()
    # A wheel has them inside the package, and a checkout beside it.
    source = next(p for p in (_PACKAGE / "notebooks", _PACKAGE.parent / "notebooks") if p.is_dir())
    try:
        for kept, newer in copy_course(source, folder).items():
            print(f"Your {kept} is kept as it is. This version's is {newer}.", flush=True)
    except OSError as error:
        raise WorkflowError(
            f"cannot keep notebooks in {folder}: {error.strerror}.\n"
            "Name a folder that you can write to: diel lab FOLDER"
        ) from None
    first = min(source.glob("*.ipynb")).name
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command += [f"--LabApp.default_url=/lab/tree/{quote(first)}"]
    command += ["--no-browser"] * arguments.no_browser + ["--allow-root"] * (os.geteuid() == 0)
    command += [f"--port={arguments.port}"] * (arguments.port is not None)
    # `!diel` in a cell must be found though the environment was never activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    os.execve(sys.executable, command, {**os.environ, "PATH": path})


def copy_course(source: Path, folder: Path) -> dict[Path, Path]:
    """Bring `folder` up to date, replacing only files that are still as they were copied.

    Return the changed files that have a newer version, each with where that was put.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if folder.samefile(source):
        return {}
    before = _recorded(folder)
    given, beside = dict(before), {}
    for name in _names(source):
        content, target = (source / name).read_bytes(), name
        digest = _digest(content)
        while True:
            last, given[str(target)] = given.get(str(target)), digest
            present = _found(folder / target)
            if present == digest:
                break
            if present in (None, last):
                _write(folder / target, content)
                if target != name:
                    beside[name] = target
                break
            if last == digest:  # the user has changed this very version, or has been offered it
                break
            target = target.with_suffix(f".new{target.suffix}")
    if given != before:
        _write(folder / _RECORD, json.dumps(given, indent=1).encode())
    return beside


def _names(source: Path) -> list[Path]:
    names = (path.relative_to(source) for path in source.rglob("*") if path.is_file())
    return sorted(n for n in names if not any(p.startswith((".", "__pycache__")) for p in n.parts))


def _recorded(folder: Path) -> dict[str, str]:
    """With no record, every file that differs from ours counts as the user's."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _found(path: Path) -> str | None:
    """Return the digest of the file at `path`, or None if nothing is there."""
    if path.is_symlink() or path.is_dir():
        return "the user's own"
    return _digest(path.read_bytes()) if path.exists() else None


def _write(path: Path, content: bytes) -> None:
    """Write all or nothing: half a notebook would pass for an edited one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
