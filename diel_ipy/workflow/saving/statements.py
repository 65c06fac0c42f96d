"""Laying out the statements of a saved file: imports first, and each name before its use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import filterfalse
from typing import NamedTuple


class Statement(NamedTuple):
    text: str
    needs: tuple[str, ...] = ()
    """The names that must be bound before it is run."""
    uses: tuple[str, ...] = ()
    """Those that must be bound before what it defines is called."""


def text_of(statements: Mapping[str, Statement]) -> str:
    """Each of the `statements` is known by the name that it binds."""
    imports = {s.text for s in statements.values() if _is_import(s.text)}
    # What a definition uses comes before it, unless a cycle forbids that.
    liked = _in_order(statements, lambda s: (*s.needs, *s.uses))
    texts = [s.text for s in _in_order(liked, lambda s: s.needs).values()]
    lines = [*sorted(imports, key=lambda line: (line[0] == "f", line)), ""]
    for text in filterfalse(_is_import, texts):
        if text.startswith(("def ", "async def ", "class ", "@")):
            while lines[-2:] != ["", ""]:
                lines.append("")
            lines += [text, "", ""]
        else:
            lines.append(text)
    return "\n".join(lines).strip("\n") + "\n"


def _in_order(
    statements: Mapping[str, Statement], before: Callable[[Statement], Iterable[str]]
) -> dict[str, Statement]:
    """Unlike `graphlib`, this keeps the given order where it can, and puts up with cycles."""
    ordered: dict[str, Statement] = {}
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in statements and name not in seen:
            seen.add(name)
            for other in before(statements[name]):
                visit(other)
            ordered[name] = statements[name]

    for name in statements:
        visit(name)
    return ordered


def _is_import(text: str) -> bool:
    return text.startswith(("import ", "from ", "__import__("))
