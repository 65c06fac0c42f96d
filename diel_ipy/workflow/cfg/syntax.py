"""Reading the libconfig syntax.

An `@include` is textual, and may stand anywhere, so the tokens of all files go to one parser.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken

from diel_ipy.errors import WorkflowError
from diel_ipy.workflow.cfg.nodes import Node
from diel_ipy.workflow.cfg.text import ESCAPES, NAME
from diel_ipy.workflow.python_files import unreadable

MAX_CHARACTERS = 16_000_000
"""Of a file and all that it includes."""
MAX_NESTING = 100
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 20_000

_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_GRAMMAR = rf"""
?start: settings
settings: (settings setting)?
setting: NAME _IS value _END? | NAME _IS value _COMMA
?value: scalar | array | list | group
?scalar: BOOLEAN -> single | INTEGER -> single | FLOAT -> single | STRING+ -> string
array: ARRAY (scalar (_COMMA scalar?)*)? _END_ARRAY
list: LIST (value (_COMMA value?)*)? _END_LIST
group: GROUP settings _END_GROUP

BOOLEAN.3: /(?i:true|false)(?![-\w*])/
FLOAT.2: /[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)/
INTEGER.1: /(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oOqQ][0-7]+|[-+]?[0-9]+)L?L?/
NAME: /{NAME}/
STRING: /{_STRING}/
INCLUDE: /@include[ \t]+{_STRING}/
_IS: /[=:]/
_END: ";"
_COMMA: ","
ARRAY: "["
_END_ARRAY: "]"
LIST: "("
_END_LIST: ")"
GROUP: "{{"
_END_GROUP: "}}"
%ignore /[ \t\r\n\f\v]+/
%ignore /(#|\/\/)[^\n]*/
%ignore /\/\*[\s\S]*?\*\//
"""
_CLOSERS = {"ARRAY": "]", "LIST": ")", "GROUP": "}"}
_EXPECTED = {
    **dict.fromkeys(("BOOLEAN", "INTEGER"), "a value"),
    "NAME": "a key",
    "_IS": "'='",
    "_COMMA": "','",
}
_UNESCAPED = {letter.encode(): character.encode() for character, letter in ESCAPES.items()}


def parse(path: Path) -> Node:
    """Return the group that a file is. Included paths start at its folder, at any depth."""
    files = _Files(path.parent)
    parser = _parser().parse_interactive()
    opened: list[Token] = []
    for token in files.tokens(path, None):
        try:
            parser.feed_token(token)
        except UnexpectedToken as error:
            raise _unexpected(token, error.expected, opened) from None
        if token.type in _CLOSERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise token.value.error(f"brackets can be nested {MAX_NESTING} deep at most.")
        elif token.type.startswith("_END_"):
            opened.pop()
    try:
        return Node(parser.feed_token(Token("$END", "")), str(path), 1)
    except UnexpectedToken as error:
        raise _unexpected(Token("$END", files.end), error.expected, opened) from None


@cache
def _parser() -> Lark:
    class Includes:
        """Keeps a terminal that no rule has."""

        always_accept = ("INCLUDE",)

        def process(self, stream: Any) -> Any:
            return stream

    keep: Any = Includes()
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", postlex=keep, transformer=_Builder())


class _Files:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: list[Path] = []
        self._room, self._includes = MAX_CHARACTERS, 0
        self.end = Node(None, "", 1)

    def tokens(self, path: Path, include: Node | None) -> Iterator[Token]:
        """Yield tokens, each with a `Node` as its value."""
        name, text = str(path), self._read(path, include)
        self._open.append(path)
        try:
            for token in _parser().lex(text):
                token.value = node = Node(token.value, name, token.line or 1)
                if token.type == "INCLUDE":
                    quoted = node.value[node.value.index('"') + 1 : -1]
                    inner = self._folder / re.sub(r'\\([\\"])', r"\1", quoted)
                    yield from self.tokens(inner, node)
                else:
                    yield token
        except UnexpectedCharacters as error:
            problem = _stray(text[error.pos_in_stream :])
            raise Node(None, name, error.line).error(f"syntax error: {problem}") from None
        self._open.pop()
        self.end = Node(None, name, text.count("\n") + 1)

    def _read(self, path: Path, include: Node | None) -> str:
        complaint = include.error if include else WorkflowError
        try:
            if path.exists() and not path.is_file():
                raise complaint(f"cannot read {path}: it is not a file.")
            with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                text = file.read(min(self._room, path.stat().st_size) + 1)
        except (OSError, ValueError) as error:
            raise complaint(unreadable(path, error)) from None
        self._room, self._includes = self._room - len(text), self._includes + 1
        if self._room < 0:
            raise complaint(
                f"{path} is too large: a file and what it includes can have"
                f" {MAX_CHARACTERS:,} characters at most."
            )
        if any(path.samefile(outer) for outer in self._open):
            loop = " -> ".join(outer.name for outer in (*self._open, path))
            raise complaint(f"these files include each other, in a loop: {loop}.")
        if len(self._open) > MAX_INCLUDE_DEPTH or self._includes > MAX_INCLUDES + 1:
            raise complaint(
                f"there can be {MAX_INCLUDES:,} includes at most, {MAX_INCLUDE_DEPTH} deep."
            )
        return text


class _Builder(Transformer[Token, Any]):
    def settings(self, parts: list[Any]) -> Any:
        """They are added one by one, so that the first repeated key is the one that is named."""
        if not parts:
            return {}
        found, node = parts
        if (first := found.setdefault(node.key, node)) is not node:
            where = "on" if first.file == node.file else f"in {first.file},"
            raise node.error(f"{node.key!r} is repeated: it was set {where} line {first.line}.")
        return found

    def setting(self, parts: list[Any]) -> Node:
        name = parts[0].value
        return Node(parts[1].value, name.file, name.line, name.value)

    def group(self, parts: list[Any]) -> Node:
        return _at(parts[0], parts[1])

    def single(self, parts: list[Token]) -> Node:
        token = parts[0]
        if token.type == "BOOLEAN":
            return _at(token, token.lower() == "true")
        number = float(token) if token.type == "FLOAT" else _integer(token)
        if math.isinf(number):
            raise token.value.error(f"the number {token:.40} does not fit in 64 bits.")
        return _at(token, number)

    def string(self, parts: list[Token]) -> Node:
        try:
            data = b"".join(_unescaped(part[1:-1].encode()) for part in parts)
        except UnicodeEncodeError:
            raise parts[0].value.error(f"this text is not UTF-8. {_SAVE_AGAIN}") from None
        return _at(parts[0], data.decode(errors="surrogateescape"))

    def array(self, parts: list[Any]) -> Node:
        for item in parts[2:]:
            if type(item.value) is not type(parts[1].value):
                raise item.error("an array in [ ] holds one type of value. Use a list, in ( ).")
        return _at(parts[0], parts[1:])

    def list(self, parts: list[Any]) -> Node:
        return _at(parts[0], parts[1:])


_SAVE_AGAIN = "Save the file as UTF-8."


def _at(token: Token, value: Any) -> Node:
    return Node(value, token.value.file, token.value.line)


def _integer(word: str) -> float:
    """Return infinity for one that is out of range."""
    digits = word.rstrip("L").lower().replace("q", "o")
    if len(digits) > 100:
        return math.inf
    if digits[1:2].isalpha():
        return number if (number := int(digits, 0)) < 2**64 else math.inf
    return number if -(2**63) <= (number := int(digits)) < 2**63 else math.inf


def _unescaped(data: bytes) -> bytes:
    """A backslash that starts no escape stands for itself."""
    return re.sub(
        rb"\\(?:[xX]([0-9a-fA-F]{2})|(.))",
        lambda found: (
            bytes([int(found[1], 16)]) if found[1] else _UNESCAPED.get(found[2], found[0])
        ),
        data,
    )


def _stray(rest: str) -> str:
    if rest.startswith(('"', "/*")):
        return f"this {'text' if rest[0] == chr(34) else 'comment'} is never closed."
    if rest[0] == "\0" or "\udc80" <= rest[0] <= "\udcff":
        return f"this is not UTF-8 text. {_SAVE_AGAIN}"
    if rest[0] == "@":
        return 'an include is written @include "file.cfg".'
    quotes = ' Text goes in plain double quotes, "like this".' * (rest[0] in "'\u2018\u201c\u201e")
    return f"{rest[0]!r} cannot stand here.{quotes}"


def _unexpected(token: Token, expected: set[str], opened: list[Token]) -> WorkflowError:
    node: Node = token.value
    ended = token.type == "$END"
    wanted = list(dict.fromkeys(word for kind, word in _EXPECTED.items() if kind in expected))
    hint = ""
    if wanted[:1] not in (["a value"], ["'='"]):
        # After a value, an LALR table lists what may follow one anywhere, not just here.
        inside = opened[-1].type if opened else "GROUP"
        wanted = ["a key" if inside == "GROUP" else "','"]
        wanted += [repr(_CLOSERS[inside])] if opened else []
    if opened and (ended or token.type.startswith("_END_")):
        hint = f"\nThe {str(opened[-1])!r} on line {opened[-1].value.line} is still open."
    elif token.type == "NAME" and wanted == ["a value"]:
        hint = f'\nText goes in double quotes: "{node.value}".'
    found = "the file ends" if ended else f"found {node.value!r:.40}"
    return node.error(f"syntax error: expected {' or '.join(wanted)}, but {found}.{hint}")
