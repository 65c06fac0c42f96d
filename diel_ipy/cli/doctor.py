"""`diel doctor`."""

from __future__ import annotations

from argparse import Namespace

from diel_ipy.arguments import Commands
from diel_ipy.magics.clustering import add_setup_options, setup_options


def add_commands(commands: Commands) -> None:
    add_setup_options(commands.add("doctor", doctor))


def doctor(arguments: Namespace) -> int:
    """Check MPI, the launcher, widgets and limits, and say how to mend what is wrong."""
    from diel_ipy.cluster.doctor import examine

    return 0 if examine(**setup_options(arguments)) else 1
