"""The magics that declare: module, group, boundary, remove and reset."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from diel_ipy.arguments import Commands, Parser
from diel_ipy.errors import WorkflowError
from diel_ipy.magics.notebook import Call
from diel_ipy.magics.words import Scope, parts, unquoted
from diel_ipy.workflow import Workflow, checks

MODULE_OPTIONS = (
    *("size", "splitdir", "parallel", "template", "threads", "gpus"),
    *("advice", "needs", "files", "returns"),
)
"""Those that `add_module_options` adds."""


def add_commands(commands: Commands) -> None:
    parser = commands.add("module", module)
    parser.add_argument("name", metavar="NAME")
    add_module_options(parser)
    add_checkpoint_options(parser)
    add = parser.add_argument
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    add("--command", metavar='"PROGRAM ARGUMENTS"', help="run a program on each rank")
    add("--mpiexec", action="store_true", help="the program uses MPI: start it once, by mpiexec")
    add("--stdin", metavar="FILE", help="the program's standard input")
    add("--function", metavar="$NAME", help="call a function of the notebook")
    add("--library", metavar="FILE", help="call a function in a compiled shared library")
    add("--symbol", metavar="NAME", help="that function, if not named like the module")
    add("--args", nargs="+", default=[], metavar="VALUE", help="diel.args, or a function's argv")
    add("--inputs", nargs="+", default=[], metavar="NAME", help="what it gets with diel.read")
    add("--outputs", nargs="+", default=[], metavar="NAME", help="what it stores with diel.write")

    add = commands.add("group", group).add_argument
    add("name", metavar="NAME")
    add("modules", nargs="+", metavar="MODULE")
    add("--iterations", default="1", metavar="N", help="how often the modules run in turn")
    add("--members", metavar="N", help="how many independent copies run")
    add("--after", nargs="+", action="extend", default=[], metavar="GROUP", help="wait for these")
    add("--sweep", action="append", default=[], metavar="KEY=VALUES", help="a member for each")

    add = commands.add("boundary", boundary).add_argument
    add("name", metavar="NAME")
    add("--length", metavar="N", help="the number of points")
    add("--dtype", default="float64", metavar="D", help="the type of its values")
    add("--chain", metavar="MODULE", help="a seam between each pair of neighbouring ranks")
    add("--periodic", action="store_true", help="join the ends of the chain")
    add("--between", nargs=2, metavar=("A", "B"), help="give all its points to both modules")
    add("--points", nargs="+", action="extend", metavar="WHO=START:STOP", help="who has which")
    add("--move", action="append", default=[], metavar="FROM:TO", help="where values go")
    add("--record", metavar="FILE", help="write each send to this HDF5 file")

    commands.add("remove", remove).add_argument("names", nargs="+", metavar="NAME")
    commands.add("reset", reset)


def add_module_options(parser: Parser) -> None:
    """Add the options that a declared module and a cell that runs at once both have."""
    add = parser.add_argument
    add("--size", metavar="N|MIN:MAX", help="the number of ranks, or the range that it resizes in")
    add("--splitdir", metavar="NAME", help="work in the folder NAME-<rank>")
    add("--parallel", action="store_true", help="all ranks work in NAME-0")
    add("--template", metavar="FOLDER", help="copy this into the splitdir")
    add("--threads", metavar="N", help="BLAS and OpenMP threads for each rank")
    add("--gpus", metavar="N", help="GPUs for each launch")
    for option, metavar, meaning in (
        ("--advice", "KEY=VALUE", "for resizing, such as even=True or sweet_spot=4"),
        ("--needs", "KEY=VALUE", "of its workers, such as site=hpc or memory=2GB"),
        ("--files", "PATH", "files, folders or patterns to bring to other hosts"),
        ("--returns", "PATH", "those to bring back"),
    ):
        add(option, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)


def add_checkpoint_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--checkpoint", metavar="FILE", help="save what diel.steps() carries to this HDF5 file")
    add("--every", metavar="N", help="the steps between checkpoints; by default 100")
    add("--resume", action="store_true", help="go on from the checkpoint, if there is one yet")


def checkpoint_options(given: Namespace, scope: Scope) -> Any:
    file, every = scope.text(given.checkpoint), scope.optional(given.every)
    return {"checkpoint": file, "every": every, "resume": given.resume}


def declare_module(call: Call, flow: Workflow, name: str, **more: Any) -> None:
    given, scope = call.arguments, call.scope
    sizes = [scope.value(part) for part in parts(given.size or "1", ":")]
    needs = scope.settings(given.needs)
    if isinstance(needs.get("memory"), str):
        needs["memory"] = scope.bytes(needs["memory"])
    flow.module(
        name,
        source=call.cell,
        filename=call.cell_name,
        first_line=2,  # below the magic's own line
        size=sizes[0] if len(sizes) == 1 else sizes,
        splitdir=scope.text(given.splitdir),
        parallel=given.parallel,
        template=scope.text(given.template),
        threads=scope.optional(given.threads),
        gpus=scope.value(given.gpus or "0"),
        advice=scope.settings(given.advice),
        needs=needs,
        files=scope.texts(given.files),
        returns=scope.texts(given.returns),
        **more,
    )


def module(call: Call) -> None:
    """Declare a module: this cell (%%diel), or a program or function (%diel)."""
    given, scope = call.arguments, call.scope
    if given.command is not None or given.function or given.library:
        if call.cell and any(line.partition("#")[0].strip() for line in call.cell.splitlines()):
            raise WorkflowError("a module is a cell or a program, not both. Use %diel, with one %.")
        call = call._replace(cell=None)
    elif call.cell is None:
        raise WorkflowError(
            "a module needs code. Start its cell with %%diel module (two %), or give a --command."
        )
    declare_module(
        call,
        call.notebook.flow,
        scope.text(given.name),
        settings=scope.settings(given.set),
        command=None if given.command is None else unquoted(given.command),
        stdin=given.stdin
        and (scope.text(given.stdin) if given.stdin[0] == "$" else unquoted(given.stdin)),
        function=given.function
        and scope.value("$" * (given.function[0] not in "${") + given.function),
        library=scope.text(given.library),
        symbol=scope.text(given.symbol),
        args=[scope.value(word) for word in given.args],
        inputs=scope.texts(given.inputs),
        outputs=scope.texts(given.outputs),
        mpiexec=given.mpiexec,
        **checkpoint_options(given, scope),
    )


def group(call: Call) -> None:
    """Declare modules that run in turn on the same workers."""
    given, scope, flow = call.arguments, call.scope, call.notebook.flow
    name, after = scope.text(given.name), checks.names(scope.texts(given.after), "a group")
    for earlier in after:
        known = {**flow.groups, **flow.modules}
        checks.known(earlier, known, f"group {name!r} comes after", "a group or module")
    sweep = (scope.pair(word, "=", "KEY=VALUES") for word in given.sweep)
    flow.group(
        name,
        scope.texts(given.modules),
        iterations=scope.value(given.iterations),
        members=scope.optional(given.members),
        after=after,
        sweep={key: scope.values(values) for key, values in sweep},
    )


def boundary(call: Call) -> None:
    """Declare a shared boundary condition."""
    given, scope = call.arguments, call.scope
    points = None
    if given.points:
        points = {}
        for who, span in (scope.pair(word, "=", "WHO=START:STOP") for word in given.points):
            if (who := scope.text(who)) in points:
                raise WorkflowError(f"{who} is given two ranges of points, and can have one.")
            points[who] = [scope.value(end) for end in scope.pair(span, ":", "START:STOP")]
    call.notebook.flow.boundary(
        scope.text(given.name),
        length=scope.optional(given.length),
        dtype=scope.text(given.dtype),
        chain=scope.text(given.chain),
        periodic=given.periodic,
        between=given.between and scope.texts(given.between),
        points=points,
        movement=[scope.texts(list(scope.pair(word, ":", "FROM:TO"))) for word in given.move],
        record=scope.text(given.record),
    )


def remove(call: Call) -> None:
    """Forget some declarations."""
    call.notebook.flow.remove(*call.scope.texts(call.arguments.names))


def reset(call: Call) -> None:
    """Forget all declarations. The cluster stays up."""
    call.notebook.flow = call.notebook.new_workflow()
