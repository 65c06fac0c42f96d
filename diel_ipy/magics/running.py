"""The magics for the cluster and its runs: start, stop, status, doctor and run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from diel_ipy.arguments import Commands, Parser
from diel_ipy.errors import ClusterError, WorkflowError
from diel_ipy.magics.declaring import add_module_options, declare_module
from diel_ipy.magics.notebook import Call

if TYPE_CHECKING:
    from argparse import Namespace

    from diel_ipy.cluster.request import RunOptions
    from diel_ipy.magics.words import Scope
    from diel_ipy.records import Run

CELL = "cell"
"""The name of the module that `%%diel run` makes."""


def add_commands(commands: Commands) -> None:
    add = commands.add("start", start).add_argument
    add("--workers", metavar="N", help="fix the size; without this, it grows as runs need")
    add("--gpus", metavar="N", help="how many GPUs there are to hand out")
    add("--launcher", choices=["local"], help="where the engines run")
    add("--mpi", choices=["mpich"], help="which MPI they use")
    commands.add("stop", stop)
    commands.add("status", status)
    commands.add("doctor", doctor)
    parser = commands.add("run", run)
    add_run_options(parser)
    parser.add_argument("--background", action="store_true", help="return at once")
    add_module_options(parser)


def add_run_options(parser: Parser) -> None:
    """Add the options that `%diel run` and `diel run` share."""
    add = parser.add_argument
    add("only", nargs="*", metavar="NAME", help="these groups or modules, and what they need")
    add("--set", action="append", default=[], metavar="[MODULE.]KEY=VALUE", help="a setting")
    add("--timeout", metavar="S", help="stop it after this many seconds")
    add("--keep-going", action="store_true", help="after a failure, finish what does not need it")
    add("--seed", metavar="N", help="make diel.rng repeatable")
    add("--strict-sends", action="store_true", help="make every send wait for its receiver")
    add("--tuple-memory", metavar="BYTES", help="the limit of the tuple space, such as 2GB")
    add("--quiet", action="store_true", help="show no views, only what modules print")


def run_options(given: Namespace, scope: Scope) -> RunOptions:
    return {
        "only": scope.texts(given.only),
        "settings": scope.settings(given.set),
        "timeout": scope.optional(given.timeout),
        "keep_going": given.keep_going,
        "seed": scope.optional(given.seed),
        "strict_sends": given.strict_sends,
        "tuple_memory": scope.bytes(given.tuple_memory),
        "quiet": given.quiet,
    }


def start(call: Call) -> None:
    """Start the notebook's cluster, or change its size."""
    from diel_ipy.cluster import Cluster

    notebook, given, scope = call.notebook, call.arguments, call.scope
    wanted = Cluster(scope.optional(given.workers), gpus=scope.optional(given.gpus))
    present = notebook.cluster
    if wanted.fixed not in (None, present.workers):
        if present.status().runs:
            raise ClusterError(
                "the cluster is busy, so its size cannot change now."
                "\nWait for its runs, or end them with %diel cancel or %diel stop."
            )
        notebook.replace_cluster(wanted)
    cluster = notebook.cluster
    cluster.fixed = wanted.fixed or cluster.fixed
    cluster.gpus = cluster.gpus if wanted.gpus is None else wanted.gpus
    try:
        print(cluster.start().status())
    except BaseException:
        notebook.replace_cluster(None)
        raise


def stop(call: Call) -> None:
    """Cancel all runs, and end the cluster's processes."""
    call.notebook.replace_cluster(None)


def status(call: Call) -> None:
    """Say how the cluster stands, and what is declared."""
    print(call.notebook.cluster.status())
    flow = call.notebook.flow
    for kind in ("modules", "groups", "boundaries"):
        if declared := getattr(flow, kind):
            print(f"{kind}: {', '.join(declared)}")


def doctor(call: Call) -> None:
    """Check MPI, the launcher, widgets and limits, and say how to mend what is wrong."""
    from diel_ipy.cluster.doctor import examine

    examine()


def run(call: Call) -> Run:
    """Run the declared workflow (%diel), or this cell alone, at once (%%diel)."""
    from diel_ipy.views.follow import show

    notebook, given = call.notebook, call.arguments
    flow, options = notebook.flow, run_options(given, call.scope)
    if call.cell is not None:
        if given.only:
            raise WorkflowError("%%diel run runs its own cell, and takes no name. Use one %.")
        flow = notebook.new_workflow()
        declare_module(call, flow, CELL, settings=options.pop("settings"))
    else:
        for name in ("size", "splitdir", "parallel", "template", "threads", "gpus"):
            if getattr(given, name):
                raise WorkflowError(f"--{name} belongs on %%diel module, or on %%diel run.")
    begun = notebook.add_run(notebook.cluster.begin(flow, options))
    return show(begun, given.quiet, given.background)
