"""An argument parser whose complaints are `WorkflowError`s with the nearest valid word."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NoReturn

from diel_ipy.errors import WorkflowError, nearest


class HelpShown(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog, description=description, allow_abbrev=False)

    @property
    def options(self) -> list[str]:
        return [word for word in self._option_string_actions if word.startswith("--")]

    def format_usage(self) -> str:
        return self._usage

    @cached_property
    def _usage(self) -> str:
        """argparse asks for it at every parse, and formats it once more."""
        return super().format_usage().replace("%", "%%")

    def error(self, message: str) -> NoReturn:
        raise WorkflowError(f"{self.prog}: {message}.\nSee: {self.prog} --help")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        for word in (word.partition("=")[0] for word in words if word.startswith("--")):
            if word not in self.options:
                hint = nearest(word, self.options) or f"\nSee: {self.prog} --help"
                raise WorkflowError(f"{self.prog} has no option {word}.{hint}")
        return self.parse_intermixed_args(words)


class Commands:
    """The subcommands of `prog`. Each is a function, whose docstring is its help."""

    def __init__(self, prog: str) -> None:
        self._prog = prog
        self.parsers: dict[str, Parser] = {}
        self._functions: dict[str, Callable[..., Any]] = {}

    def add(self, name: str, function: Callable[..., Any]) -> Parser:
        self._functions[name] = function
        self.parsers[name] = Parser(f"{self._prog} {name}", function.__doc__ or "")
        return self.parsers[name]

    def read(self, words: Sequence[str]) -> tuple[Callable[..., Any], argparse.Namespace]:
        """Return the subcommand and its arguments, or print help and raise `HelpShown`."""
        if not words or words[0] in ("-h", "--help", "help"):
            print(f"usage: {self._prog} COMMAND [--help] ...\n")
            for name, parser in self.parsers.items():
                print(f"  {name:10}{(parser.description or '').splitlines()[0]}")
            raise HelpShown
        if words[0] not in self.parsers:
            hint = nearest(words[0], self.parsers) or f"\nSee: {self._prog} --help"
            raise WorkflowError(f"{self._prog} has no command {words[0]!r}.{hint}")
        return self._functions[words[0]], self.parsers[words[0]].read(words[1:])
