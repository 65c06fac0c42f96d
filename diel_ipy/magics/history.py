"""The magic that reads the job database."""

from diel_ipy.arguments import Commands


def add_commands(commands: Commands) -> None:
    pass
