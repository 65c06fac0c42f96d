"""The magics for workflow files: plan, load and save."""

from __future__ import annotations

import shlex

from diel_ipy.arguments import Commands
from diel_ipy.errors import counted
from diel_ipy.magics.notebook import Call
from diel_ipy.workflow import Workflow
from diel_ipy.workflow.drawing import draw


def add_commands(commands: Commands) -> None:
    add = commands.add("plan", plan).add_argument
    add("only", nargs="*", metavar="NAME", help="these groups or modules, and what they need")
    add = commands.add("load", load).add_argument
    add("file", metavar="FILE", help="a .cfg file, or a folder that was saved")
    add("--modules", metavar="FILE.py", help="the functions that it names, or $dict of them")
    commands.add("save", save).add_argument("folder", metavar="FOLDER")


def plan(call: Call) -> None:
    """Draw the groups, their order and the workers needed. Nothing is started."""
    print(draw(call.notebook.flow.plan(call.scope.texts(call.arguments.only))))


def load(call: Call) -> None:
    """Add the declarations of an openDIEL .cfg file to the notebook's."""
    flow, given, scope = call.notebook.flow, call.arguments, call.scope
    loaded = Workflow.load(scope.text(given.file), scope.text(given.modules), declared=flow.modules)
    flow.update(loaded)
    print(f"Loaded {counted(len(loaded.modules), 'module')}. See them with: %diel plan")


def save(call: Call) -> None:
    """Write the workflow as files that `diel run` can run without the notebook."""
    path = call.notebook.flow.save(call.scope.text(call.arguments.folder))
    print(f"Saved. Run it from this folder with: diel run {shlex.quote(str(path))}")
