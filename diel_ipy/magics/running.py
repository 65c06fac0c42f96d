"""The magic that runs a workflow, or one cell."""

from __future__ import annotations

from typing import TYPE_CHECKING

from diel_ipy.arguments import Commands, Parser
from diel_ipy.errors import WorkflowError
from diel_ipy.magics import declaring
from diel_ipy.magics.notebook import Call

if TYPE_CHECKING:
    from argparse import Namespace

    from diel_ipy.cluster.request import RunOptions
    from diel_ipy.magics.words import Scope
    from diel_ipy.records import Run

CELL = "cell"
"""The name of the module that `%%diel run` makes."""


def add_commands(commands: Commands) -> None:
    parser = commands.add("run", run)
    add_run_options(parser)
    parser.add_argument("--background", action="store_true", help="return at once")
    declaring.add_module_options(parser)


def add_run_options(parser: Parser) -> None:
    """Add the options that `%diel run` and `diel run` share."""
    add = parser.add_argument
    add("only", nargs="*", metavar="NAME", help="these groups or modules, and what they need")
    add("--set", action="append", default=[], metavar="[MODULE.]KEY=VALUE", help="a setting")
    add("--timeout", metavar="S", help="stop it after this many seconds")
    add("--ring-timeout", metavar="S", help="how long a ring may take to form; by default 30")
    add("--keep-going", action="store_true", help="after a failure, finish what does not need it")
    add("--seed", metavar="N", help="make diel.rng repeatable")
    add("--strict-sends", action="store_true", help="make every send wait for its receiver")
    add("--tuple-memory", metavar="BYTES", help="the limit of the tuple space, such as 2GB")
    declaring.add_checkpoint_options(parser)
    add("--record-calls", action="store_true", help="keep MPI calls, to step through in a view")
    add("--quiet", action="store_true", help="show no views, only what modules print")


def run_options(given: Namespace, scope: Scope) -> RunOptions:
    options: RunOptions = {
        "only": scope.texts(given.only),
        "settings": scope.settings(given.set),
        "timeout": scope.optional(given.timeout),
        "ring_timeout": scope.optional(given.ring_timeout),
        "keep_going": given.keep_going,
        "seed": scope.optional(given.seed),
        "strict_sends": given.strict_sends,
        "tuple_memory": scope.bytes(given.tuple_memory),
        "record_calls": given.record_calls,
        "quiet": given.quiet,
    }
    options.update(declaring.checkpoint_options(given, scope))
    return options


def run(call: Call) -> Run:
    """Run the declared workflow (%diel), or this cell alone, at once (%%diel)."""
    from diel_ipy.views.follow import show

    notebook, given = call.notebook, call.arguments
    flow, options = notebook.flow, run_options(given, call.scope)
    if call.cell is not None:
        if given.only:
            raise WorkflowError("%%diel run runs its own cell, and takes no name. Use one %.")
        flow = notebook.new_workflow()
        declaring.declare_module(call, flow, CELL, settings=options.pop("settings"))
    else:
        for name in declaring.MODULE_OPTIONS:
            if getattr(given, name):
                raise WorkflowError(f"--{name} belongs on %%diel module, or on %%diel run.")
    begun = notebook.add_run(notebook.cluster.begin(flow, options))
    return show(begun, given.quiet, given.background)
