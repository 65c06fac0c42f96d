"""A magic's line: split first, and expanded afterwards, so that objects stay objects."""

from __future__ import annotations

import ast
import re
import shlex
import warnings
from collections.abc import Iterator
from typing import Any

from diel_ipy.errors import WorkflowError, nearest

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def _outside(text: str) -> Iterator[tuple[int, str]]:
    """Yield the characters of `text` that are in no quotes and no brackets."""
    open_: list[str] = []
    escaped = False
    for position, character in enumerate(text):
        quoted = bool(open_) and open_[-1] in "'\""
        if escaped or (quoted and character == "\\"):
            escaped = not escaped
        elif open_ and character == open_[-1]:
            open_.pop()
        elif not quoted and character in "'\"([{":
            open_.append(_CLOSERS.get(character, character))
        elif not open_:
            yield position, character
    if open_:
        raise WorkflowError(f"a closing {open_[-1]} is missing in: {text}")


def split(line: str) -> list[str]:
    """Split at white space, up to a comment. Quotes and brackets stay in their words."""
    words: list[str] = []
    start = 0
    for position, character in _outside(line):
        if character == "#" and position == start:
            return words
        if character.isspace():
            words += [line[start:position]] * (position > start)
            start = position + 1
    return words + [line[start:]] * (start < len(line))


def parts(word: str, separator: str) -> list[str]:
    cuts = [-1, *(at for at, character in _outside(word) if character == separator), len(word)]
    return [word[a + 1 : b] for a, b in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007


def unquoted(word: str) -> str:
    """Take off the quotes around a whole word, as a shell would."""
    if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"":
        try:
            return " ".join(shlex.split(word))
        except ValueError:
            raise WorkflowError(
                f"the quotes of {word} do not pair up: as in a shell, a backslash escapes nothing"
                " in single quotes.\nPut double quotes around a text that has an apostrophe."
            ) from None
    return word


class Scope:
    """Gives the words of a line their values, from the notebook's variables."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self._variables = variables

    def value(self, word: str) -> Any:
        """`$name` and `{expression}` are the objects; any other word is a literal or a string."""
        if re.fullmatch(r"\$[^\W\d][\w.]*", word):
            return self._evaluate(word[1:])
        if word.startswith("{") and word.endswith("}"):
            return self._evaluate(word[1:-1].strip() if _is_expression(word[1:-1]) else word)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(word)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return word

    def text(self, word: str | None) -> Any:
        """Like `value`, for a name or a path: `007` stays as it was typed."""
        if word is None:
            return None
        return self.value(word) if word.startswith(("$", "{")) else unquoted(word)

    def texts(self, words: list[str]) -> list[Any]:
        found = [self.text(word) for word in words]
        return [
            one for item in found for one in (item if isinstance(item, list | tuple) else [item])
        ]

    def optional(self, word: str | None) -> Any:
        return None if word is None else self.value(word)

    def pair(self, word: str, separator: str, form: str) -> tuple[str, str]:
        """Split "KEY=VALUE" at its first separator. `form` is how it should have looked."""
        first, *rest = parts(word, separator)
        if not rest:
            first, *rest = unquoted(word).split(separator)
        if not first or not rest:
            raise WorkflowError(f"{word!r} should have the form {form}, with no spaces.")
        return first, separator.join(rest)

    def settings(self, words: list[str]) -> dict[str, Any]:
        pairs = (self.pair(word, "=", "KEY=VALUE") for word in words)
        return {key: self.value(value) for key, value in pairs}

    def values(self, word: str) -> Any:
        """Return the list in `1,2,3`, `a,b`, `[1, 2]`, `$list` or `{range(9)}`."""
        if len(items := parts(word, ",")) > 1:
            return [self.value(item) for item in items if item]
        value = self.value(word)
        if value is word and ("(" in word or ":" in word):
            raise WorkflowError(f"{word} is not a list. Write 1,2,3 or, for Python, {{range(3)}}.")
        single = isinstance(value, str | bytes) or not hasattr(value, "__iter__")
        return [value] if single else value

    def bytes(self, word: str | None) -> Any:
        """Like `value`, but `500MB` and `2GiB` are numbers too."""
        if match := re.fullmatch(r"(?i)(\d+\.?\d*)([kmgt]?)(i?)b?", word or ""):
            unit = match[2].lower()
            return int(
                float(match[1]) * (1024 ** list(_UNITS).index(unit) if match[3] else _UNITS[unit])
            )
        return self.optional(word)

    def _evaluate(self, expression: str) -> Any:
        try:
            return eval(expression, self._variables)
        except NameError as error:
            hint = nearest(error.name, self._variables)
            raise WorkflowError(f"{error.name!r} is not defined in the notebook.{hint}") from None
        except Exception as error:
            raise WorkflowError(f"{expression} cannot be evaluated: {error!r}") from None


def _is_expression(text: str) -> bool:
    try:
        ast.parse(text.strip(), mode="eval")
    except SyntaxError:
        return False
    return True
