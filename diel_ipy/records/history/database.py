"""The job database's file: where it is, its tables, and its bounds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diel_ipy.errors import DielError

if TYPE_CHECKING:
    from sqlite3 import Connection

VARIABLE, OFF = "DIEL_HISTORY", "off"
VERSION = 1
MOST_RUNS, MOST_BYTES = 5000, 64 * 2**20
PATIENCE = 2.0
"""Seconds to wait for another process's lock."""

_APPLICATION = int.from_bytes(b"DIEL")
_TABLES = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, owner INTEGER, number INTEGER, host TEXT, pid INTEGER, folder TEXT,
        modules TEXT, seed INTEGER, launches INTEGER, began REAL, seconds REAL, state TEXT,
        started INTEGER, done INTEGER, error TEXT, UNIQUE (owner, number)
    )""",
    """CREATE TABLE rings (
        run INTEGER, place INTEGER, module TEXT, "group" TEXT, member INTEGER, iteration INTEGER,
        site TEXT, workers TEXT, states TEXT, times BLOB, sizes TEXT, PRIMARY KEY (run, place)
    ) WITHOUT ROWID""",
)
_ELSEWHERE = f"set {VARIABLE} to another file, or to {OFF!r}."


def chosen() -> str:
    """Return what the user has chosen: a file, `OFF`, or "" for the usual place."""
    given = os.environ.get(VARIABLE, "")
    if given.lower() in ("", OFF):
        return given.lower()
    return os.path.abspath(os.path.expanduser(given))


def path_of(choice: str) -> Path:
    if choice:
        return Path(choice)
    import platformdirs

    return platformdirs.user_data_path("diel-ipy") / "history.sqlite"


@contextmanager
def writing(path: Path) -> Iterator[Connection]:
    """Yield one transaction. Whatever goes wrong is a `DielError`, and changes nothing."""
    with _explained(path, "written"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # errors may quote the user's data
        with _connected(path) as base:
            base.execute("BEGIN IMMEDIATE")
            if not _has_tables(base, path):
                for table in _TABLES:
                    base.execute(table)
                base.execute(f"PRAGMA application_id = {_APPLICATION}")
                base.execute(f"PRAGMA user_version = {VERSION}")
            yield base
            _prune(base)
            base.execute("COMMIT")


def select(path: Path, query: str, *values: Any) -> list[Any]:
    """Return a query's rows. A database that is not there yet has none."""
    with _explained(path, "read"):
        if not path.exists():
            return []
        with _connected(path) as base:
            base.execute("BEGIN")
            return base.execute(query, values).fetchall() if _has_tables(base, path) else []


def put_rings(base: Connection, rows: Sequence[Sequence[Any]]) -> None:
    """`executemany` gives up the GIL for each row, and a busy notebook keeps it for 5 ms."""
    from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER

    width = len(rows[0])
    most, marks = base.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // width, ",".join("?" * width)
    for start in range(0, len(rows), most):
        some = rows[start : start + most]
        values = ",".join([f"({marks})"] * len(some))
        base.execute(f"REPLACE INTO rings VALUES {values}", list(chain.from_iterable(some)))


def _connected(path: Path) -> closing[Connection]:
    """The journal is SQLite's default, since its write-ahead log fails in a home folder on NFS."""
    import sqlite3

    return closing(sqlite3.connect(path, timeout=PATIENCE, isolation_level=None))


def _number(base: Connection, query: str) -> int:
    return int(base.execute(query).fetchone()[0] or 0)


def _has_tables(base: Connection, path: Path) -> bool:
    if _number(base, "PRAGMA application_id") != _APPLICATION:
        if _number(base, "SELECT count(*) FROM sqlite_master"):
            raise DielError(f"{path} is another program's database.\nMove it, or {_ELSEWHERE}")
        return False
    if (version := _number(base, "PRAGMA user_version")) > VERSION:
        raise DielError(
            f"the job database {path} has version {version}, and this diel-ipy knows up to"
            f" {VERSION}.\nUpgrade it (pip install --upgrade diel-ipy), or {_ELSEWHERE}"
        )
    return True


def _prune(base: Connection) -> None:
    """The oldest runs go, and the oldest rings. SQLite uses their pages again."""
    last_to_go = _number(base, "SELECT max(id) FROM runs") - MOST_RUNS
    base.execute("DELETE FROM runs WHERE id <= ?", (last_to_go,))
    base.execute("DELETE FROM rings WHERE run <= ?", (last_to_go,))
    pages = MOST_BYTES // _number(base, "PRAGMA page_size")
    oldest = "SELECT run, place FROM rings ORDER BY run, place LIMIT 1000"
    while _number(base, "PRAGMA page_count") - _number(base, "PRAGMA freelist_count") > pages:
        if not base.execute(f"DELETE FROM rings WHERE (run, place) IN ({oldest})").rowcount:
            break


@contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except (OSError, sqlite3.Error) as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith("SQLITE_BUSY"):
            cure = "Close the program that holds it, and try again."
        elif name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
            cure = f"It is damaged, or is something else. Move it away, or {_ELSEWHERE}"
        else:
            cure = f"Mend that, or {_ELSEWHERE}"
        cause = getattr(error, "strerror", None) or error
        raise DielError(f"the job database {path} cannot be {verb}: {cause}.\n{cure}") from None
