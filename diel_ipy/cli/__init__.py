"""The `diel` command. Its exit status: 0 done, 1 the run failed, 2 a wrong file or option."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from diel_ipy.arguments import Commands, HelpShown
from diel_ipy.cli import batch, demo, doctor, lab
from diel_ipy.errors import DielError, WorkflowError
from diel_ipy.magics import history


def all_commands() -> Commands:
    commands = Commands("diel")
    for family in (demo, lab, doctor, batch):
        family.add_commands(commands)
    history.add_commands(commands, history.print_history)
    return commands


def main(words: Sequence[str] | None = None) -> int:
    commands = all_commands()
    words = sys.argv[1:] if words is None else words
    if batch.job_rank():
        return batch.follow_rank_0(commands, words)
    try:
        command, arguments = commands.read(words)
        return command(arguments) or 0
    except HelpShown:
        return 0
    except DielError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 2 if isinstance(error, WorkflowError) else 1
    except KeyboardInterrupt:
        return batch.INTERRUPTED
