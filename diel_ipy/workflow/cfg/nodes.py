"""The values of a parsed file, each of which knows its place and can check its own type."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from diel_ipy.errors import WorkflowError, nearest
from diel_ipy.workflow import checks


@dataclass(slots=True)
class Node:
    """`value` is a scalar, a list of nodes (a list or an array), or a dict of them (a group)."""

    value: Any
    file: str
    line: int
    key: str = ""
    """The setting that it is the value of, or a part of."""

    def error(self, message: str) -> WorkflowError:
        return WorkflowError(f"{self.file}, line {self.line}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to a complaint of code that knows nothing of files."""
        try:
            yield
        except WorkflowError as error:
            raise self.error(str(error)) from None

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [n.plain() for n in self.value] if isinstance(self.value, list) else self.value

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.wrong("text in double quotes")
        return self.value

    def flag(self) -> bool:
        if not isinstance(self.value, bool):
            raise self.wrong("true or false")
        return self.value

    def count(self, least: int = 1) -> int:
        if type(self.value) is not int or self.value < least:
            raise self.wrong(f"a whole number of at least {least}")
        return self.value

    def choice(self, *choices: str) -> str:
        if (word := self.text()) not in choices:
            raise self.wrong(" or ".join(f'"{one}"' for one in choices), nearest(word, choices))
        return word

    def among(self, choices: Collection[str], context: str, kind: str) -> str:
        word = self.text()
        with self.blamed():
            return checks.known(word, choices, context, kind)

    def items(self) -> list[Node]:
        if not isinstance(self.value, list):
            raise self.wrong("a list in ( )")
        for item in self.value:
            item.key = self.key
        return self.value

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def entries(self) -> dict[str, Node]:
        """Return a group whose keys the user chooses."""
        if not isinstance(self.value, dict):
            raise self.wrong("a group in { }")
        return self.value

    def section(
        self, what: str, keys: Collection[str], required: Collection[str] = ()
    ) -> dict[str, Node]:
        """Return a group that may hold only `keys`. `what` reads like "a module"."""
        found = self.entries()
        for key, node in found.items():
            if key not in keys:
                hint = nearest(key, keys) or f"\nIts keys are: {', '.join(keys)}."
                raise node.error(f"{key!r} is not a key of {what}.{hint}")
        for key in required:
            if key not in found:
                raise self.error(f"{what} needs the key {key!r}.")
        return found

    def wrong(self, wanted: str, hint: str = "") -> WorkflowError:
        if isinstance(self.value, dict | list):
            found = "a group" if isinstance(self.value, dict) else "a list"
        else:
            found = f"{self.value!r:.60}"
        return self.error(f"{self.key!r} takes {wanted}, not {found}.{hint}")
