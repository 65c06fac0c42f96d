"""The magics for workflow files: plan, load and save."""

from diel_ipy.arguments import Commands


def add_commands(commands: Commands) -> None:
    pass
