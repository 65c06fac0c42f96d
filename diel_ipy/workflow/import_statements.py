"""What compiled code imports, and which of that it cannot do without.

It reads bytecode, since a notebook's function need have no source.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import NamedTuple


class Statement(NamedTuple):
    name: str
    level: int
    members: tuple[str, ...]
    """What follows `from name import`."""
    line: int
    certain: bool
    """False under a `try`, `with`, `if` or loop, or after a `return`."""


class Block(NamedTuple):
    """The body of a file, class or function, less the bodies inside it."""

    statements: tuple[Statement, ...]
    used: frozenset[str]
    """The names and attributes that it is certain to read."""
    inner: tuple[tuple[CodeType, bool], ...]
    """Each function and class, and whether it is certain to be defined."""
    extends_path: bool


def runs_unasked(code: CodeType) -> bool:
    """Whether this is a class's body, or a method that making an instance calls."""
    return not code.co_flags & CO_OPTIMIZED or code.co_name in ("__init__", "__post_init__")


@lru_cache(maxsize=8192)
def read(code: CodeType) -> Block:
    bytecode = dis.Bytecode(code)
    guarded = [range(e.start, e.end) for e in bytecode.exception_entries]  # type: ignore[attr-defined]
    statements, used, inner = [], set(), []
    skipped_to, line = 0, code.co_firstlineno
    level = members = None
    for one in bytecode:
        if one.opname == "EXTENDED_ARG":
            continue
        line = (one.positions and one.positions.lineno) or line
        certain = one.offset >= skipped_to and not any(one.offset in span for span in guarded)
        if one.opname == "IMPORT_NAME":
            statements.append(Statement(one.argval, level or 0, members or (), line, certain))
        elif isinstance(one.argval, CodeType):
            inner.append((one.argval, certain))
        elif one.opcode in dis.hasjrel:
            skipped_to = max(skipped_to, one.argval)
        elif one.opname.startswith("RETURN_") and one.opname != "RETURN_GENERATOR":
            skipped_to = len(code.co_code)
        elif certain and one.opcode in dis.hasname and one.opname.startswith("LOAD_"):
            used.add(one.argval)
        level, members = members, one.argval  # an import's two operands come just before it
    names = set(code.co_names)
    extends = {"sys", "path"} <= names and not names.isdisjoint(("insert", "append", "extend"))
    return Block(tuple(statements), frozenset(used), tuple(inner), extends)
