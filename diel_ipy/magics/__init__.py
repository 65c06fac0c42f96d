"""`%diel` and `%%diel`. Each subcommand is a thin call of the Python interface."""

from __future__ import annotations

import sys
from typing import Any

from diel_ipy import views
from diel_ipy.arguments import Commands, HelpShown
from diel_ipy.errors import WorkflowError
from diel_ipy.magics import clustering, declaring, files, history, running, watching
from diel_ipy.magics.notebook import Call, Notebook
from diel_ipy.magics.words import Scope, split

_WITH_A_CELL = (declaring.module, running.run)


def all_commands() -> Commands:
    commands = Commands("%diel")
    for family in (declaring, clustering, running, files, watching, history):
        family.add_commands(commands)
    return commands


def load(shell: Any) -> None:
    from IPython.core.magic import needs_local_scope, no_var_expand  # `diel run` does without

    notebook = shell.diel_notebook = Notebook(shell)
    commands = all_commands()

    def diel(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Parallel workflows on MPI. `%diel --help` lists the commands."""
        try:
            command, arguments = commands.read(words := split(line))
        except HelpShown:
            return None
        if cell is not None and command not in _WITH_A_CELL:
            raise WorkflowError(f"%diel {words[0]} is a line, not a cell. Write it with one %.")
        scope = Scope({**shell.user_ns, **(local_ns or {})})
        return command(Call(notebook, arguments, scope, cell, _cell_name()))

    def complete(_: Any, event: Any) -> list[str]:
        words = event.text_until_cursor.rpartition("diel ")[2].split(" ")
        if len(words) == 1 or (parser := commands.parsers.get(words[0])) is None:
            return list(commands.parsers)
        if words[-1].startswith("-"):
            return parser.options
        if words[0] == "watch":
            return list(views.NAMES)
        flow = notebook.flow
        choices = [word for action in parser._actions for word in action.choices or ()]
        return [*flow.modules, *flow.groups, *flow.boundaries, *choices]

    shell.register_magic_function(needs_local_scope(no_var_expand(diel)), "line_cell", "diel")
    shell.set_hook("complete_command", complete, re_key=r"(.*[=\s(])?%%?diel\s")


def unload(shell: Any) -> None:
    shell.diel_notebook.replace_cluster(None)


def _cell_name() -> str | None:
    """Return the name of the cell that is running, as the user sees it."""
    from diel_ipy.serialise.cells import cell_label

    frame: Any = sys._getframe()
    while frame and not (label := cell_label(frame.f_code.co_filename)):
        frame = frame.f_back
    return f"<{label}>" if frame else None
