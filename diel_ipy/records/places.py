"""Places in users' code, as their errors name them."""

from __future__ import annotations

import contextlib
import io
import linecache
import os
import tokenize
from collections.abc import Iterable, Sequence

from diel_ipy.executive.facts import Place
from diel_ipy.serialise.cells import cell_label
from diel_ipy.serialise.origins import users_own
from diel_ipy.workflow import Module


class Places:
    def __init__(self, modules: Iterable[Module], folder: str) -> None:
        self._sources = {m.filename: m for m in modules if m.source is not None}
        self._folder = os.path.join(folder, "")

    def where(self, place: Place) -> str:
        name = cell_label(place.filename) or place.filename.strip("<>").removeprefix(self._folder)
        return f"{name}, line {place.line}"

    def text(self, place: Place) -> str:
        if place.text or place.filename not in self._sources:
            return place.text or linecache.getline(place.filename, place.line).strip()
        lines = self._sources[place.filename].numbered_source.split("\n")
        return "".join(lines[place.line - 1 : place.line]).strip()

    def innermost(self, stack: Sequence[Place], comment: bool = True) -> str:
        """Return "cell 4, line 3:  x = comm.recv()", or "" if the stack is not known."""
        own = users_own(stack, lambda place: place.filename)
        if not own:
            return ""
        text = self.text(own[-1]) if comment else _without_comment(self.text(own[-1]))
        return f"{self.where(own[-1])}:  {text}".removesuffix(":  ")

    def traceback(self, stack: Sequence[Place]) -> list[str]:
        lines = []
        for place in users_own(stack, lambda place: place.filename):
            inside = "" if place.function == "<module>" else f", in {place.function}"
            lines.append(f"  {self.where(place)}{inside}")
            lines += [f"    {text}"] if (text := self.text(place)) else []
        return lines


def _without_comment(line: str) -> str:
    with contextlib.suppress(tokenize.TokenError, SyntaxError):  # the statement has more lines
        for token in tokenize.generate_tokens(io.StringIO(line).readline):
            if token.type == tokenize.COMMENT:
                return line[: token.start[1]].rstrip()
    return line
