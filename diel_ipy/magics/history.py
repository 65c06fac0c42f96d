"""The command that reads the job database, as `%diel history` and as `diel history`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from typing import Any

from diel_ipy.arguments import Commands
from diel_ipy.magics.notebook import Call
from diel_ipy.magics.words import Scope


def add_commands(commands: Commands, command: Callable[..., Any] | None = None) -> None:
    add = commands.add("history", command or history).add_argument
    add("run", nargs="?", metavar="RUN", help="the id of one run, to see its rings and its error")
    add("--last", default="20", metavar="N", help="how many runs to list; by default 20")


def history(call: Call) -> None:
    """List your last runs, from all notebooks and commands, or show one."""
    print_history(call.arguments, call.scope)


def print_history(given: Namespace, scope: Scope | None = None) -> None:
    """List your last runs, from all notebooks and commands, or show one."""
    from diel_ipy.records.history import history

    scope = scope or Scope({})
    print(history(scope.optional(given.run), last=scope.value(given.last)))
