"""The magics that watch and steer the current run."""

from diel_ipy.arguments import Commands
from diel_ipy.magics.notebook import Call


def add_commands(commands: Commands) -> None:
    commands.add("cancel", cancel)


def cancel(call: Call) -> None:
    """Stop the current run."""
    call.notebook.run.cancel()
