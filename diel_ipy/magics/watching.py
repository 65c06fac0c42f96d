"""The magics that watch and steer the current run."""

from typing import Any

from diel_ipy.arguments import Commands
from diel_ipy.errors import DielError
from diel_ipy.magics.notebook import Call
from diel_ipy.views import NAMES, check_names


def add_commands(commands: Commands) -> None:
    commands.add("watch", watch).add_argument(
        "views", nargs="*", metavar="VIEW", help=f"{', '.join(NAMES)}; by default all that apply"
    )
    for command in (pause, step, resume, cancel):
        commands.add(command.__name__, command)
    add = commands.add("resize", resize).add_argument
    add("module", metavar="MODULE")
    add("size", metavar="N", help="the number of ranks to hold it at, or auto to release it")


def watch(call: Call) -> None:
    """Show views of the current or last run, each on its own."""
    from diel_ipy.views import stand

    names = call.scope.texts(call.arguments.views)
    check_names(names)
    for chosen in [[name] for name in names] or [[]]:
        if chosen == ["machine"]:
            stand.watch_machine(_run_if_any(call), call.notebook.cluster.pilots)
        else:
            stand.watch(call.notebook.run, chosen)


def _run_if_any(call: Call) -> Any:
    try:
        return call.notebook.run
    except DielError:
        return None


def pause(call: Call) -> None:
    """Hold the current run between two of its diel.steps()."""
    call.notebook.run.pause()


def step(call: Call) -> None:
    """Let the paused run take one step."""
    call.notebook.run.step()


def resume(call: Call) -> None:
    """Let the paused run go on."""
    call.notebook.run.resume()


def resize(call: Call) -> None:
    """Change the size of an elastic module of the current run."""
    size = call.scope.value(call.arguments.size)
    call.notebook.run.resize(
        call.scope.text(call.arguments.module), None if size == "auto" else size
    )


def cancel(call: Call) -> None:
    """Stop the current run."""
    call.notebook.run.cancel()
