"""`diel plan` and `diel run`, by itself or on each rank of an MPI job."""

from __future__ import annotations

import contextlib
import io
import os
import reprlib
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from diel_ipy.arguments import Commands, HelpShown, Parser
from diel_ipy.errors import DielError, WorkflowError, counted
from diel_ipy.magics.running import add_run_options, run_options
from diel_ipy.magics.words import Scope
from diel_ipy.workflow import Workflow
from diel_ipy.workflow.drawing import draw

if TYPE_CHECKING:
    from diel_ipy.cluster import Cluster
    from diel_ipy.cluster.mpi_job import MpiJob
    from diel_ipy.records import Run

INTERRUPTED = 130
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def add_commands(commands: Commands) -> None:
    _add_file(parser := commands.add("plan", plan))
    parser.add_argument("only", nargs="*", metavar="NAME", help="these groups or modules alone")
    _add_file(parser := commands.add("run", run))
    add_run_options(parser)
    add = parser.add_argument
    add("--workers", type=int, metavar="N", help="by default, as many as suit it and this machine")
    add("--gpus", type=int, metavar="N", help="how many GPUs there are to hand out")
    add("--json", action="store_true", help="print the state and results, and all else to stderr")
    add("--save", metavar="FILE", help="keep the record in this HDF5 file, also after a failure")


def _add_file(parser: Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a .cfg file, a saved folder, or a .py that defines workflow")
    add("--modules", metavar="FILE.py", help="the functions that a .cfg file names")


def job_rank() -> int | None:
    """Return this process's rank, if an MPI launcher started it. That does not start MPI."""
    return next((int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ), None)


def follow_rank_0(commands: Commands, words: Sequence[str]) -> int:
    """What the other ranks of a job do: they work for `diel run`, and say nothing themselves."""
    with contextlib.suppress(HelpShown, WorkflowError):
        with contextlib.redirect_stdout(io.StringIO()):
            command, _ = commands.read(words)
        if command is run:
            from diel_ipy.cluster.mpi_job import serve_as_worker

            serve_as_worker(job_rank() or 0)
    return 0


def plan(arguments: Namespace) -> None:
    """Draw a workflow's groups, their order and the workers needed. Nothing is started."""
    for name in [name for name in os.environ if name.startswith(("PMI_", "PMIX_"))]:
        del os.environ[name]  # or a file that starts MPI would wait for ranks that have left
    print(draw(_workflow(arguments).plan(arguments.only)))


def run(arguments: Namespace) -> int:
    """Run a workflow to its end. Under mpiexec, the job's ranks are the executive and workers."""
    if job_rank() is None:
        from diel_ipy.cluster import Cluster

        with contextlib.ExitStack() as exits:
            # It is what a batch system sends when the time is up, so keep what is done.
            earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
            exits.callback(signal.signal, signal.SIGTERM, earlier)
            exits.callback((cluster := Cluster(arguments.workers)).stop)
            return _run_on(cluster, arguments)
    from diel_ipy.cluster.mpi_job import MpiJob

    job, status = MpiJob(), INTERRUPTED
    try:
        job.allow_ctrl_c()
        if arguments.workers not in (None, job.workers):
            raise WorkflowError(
                f"this MPI job has {counted(job.workers, 'worker')}, not {arguments.workers}: its"
                " rank 0 is the executive.\nLeave out --workers under mpiexec."
            )
        return (status := _run_on(job, arguments))
    except Exception:
        status = 1
        raise
    finally:
        job.end(status)


def _run_on(cluster: Cluster | MpiJob, arguments: Namespace) -> int:
    from diel_ipy.views.follow import show

    with _stdout_to_stderr() if arguments.json else contextlib.nullcontext():
        options, flow = run_options(arguments, Scope({})), _workflow(arguments)
        if arguments.gpus is not None:
            flow.update(Workflow(gpus=arguments.gpus))
        _check_place(arguments.save)
        run = cluster.begin(flow, options)
        with contextlib.suppress(DielError, KeyboardInterrupt):  # the run says how it ended
            show(run, arguments.quiet, background=False)
        problems = [run.error] if run.error else []
        try:
            if arguments.save:
                run.save(arguments.save)
        except DielError as error:
            problems.append(error)
    return _report(run, problems, arguments)


def _report(run: Run, problems: list[DielError], arguments: Namespace) -> int:
    from diel_ipy.cli.as_json import as_json

    sys.set_int_max_str_digits(0)  # the results are the user's own
    results = {}
    try:
        if arguments.json or not (problems or arguments.quiet):
            results = run.results
    except DielError as error:
        problems.append(error)
    told = "\n".join(f"{type(e).__name__}: {e}" for e in problems)
    if arguments.json:
        print(as_json(run.state, results, told), flush=True)
    elif results:
        print(run)
        for name, values in list(results.items())[:12] if run.state == "done" else ():
            if any(value is not None for value in values):
                print(f"{name} returned {' '.join(reprlib.repr(values).split())}")
    if not problems and run.state == "done":
        return 0
    print(told or "Interrupted: the run was cancelled.", file=sys.stderr, flush=True)
    return 1 if problems else INTERRUPTED


def _workflow(arguments: Namespace) -> Workflow:
    from diel_ipy.workflow.python_files import PythonFile, reach

    path = Path(arguments.file)
    reach(Path.cwd())  # as in a notebook
    if path.suffix.lower() != ".py":
        flow = Workflow.load(path, arguments.modules)
        for name in {module.filename for module in flow.modules.values()}:
            if os.path.isabs(name):
                reach(Path(name).parent)  # a result can be of a class that is defined there
        return flow
    if arguments.modules:
        raise WorkflowError("--modules goes with a .cfg file. A .py file imports what it needs.")
    variables = PythonFile(path).variables()
    if "workflow" not in variables:
        found = [name for name, value in variables.items() if isinstance(value, Workflow)]
        hint = f"workflow = {found[0] if found else 'dl.Workflow()'}"
        raise WorkflowError(f"{path} does not define 'workflow'.\nAdd a line such as: {hint}")
    if not isinstance(flow := variables["workflow"], Workflow):
        raise WorkflowError(f"{path}: 'workflow' must be a dl.Workflow, not {flow!r:.60}.")
    return flow


def _check_place(file: str | None) -> None:
    """A long run must not end by finding that its record cannot be kept."""
    if file is not None:
        from diel_ipy.records.hdf5 import files

        path = Path(os.path.expanduser(file))
        if len(os.fsencode(path.name)) > 200:
            raise WorkflowError(f"cannot save to {file!r:.60}...: the name is too long.")
        if not files.can_create(path):
            raise WorkflowError(f"cannot save to {file!r}: its folder is missing or read-only.")
        if path.exists() and not files.holds(path, files.RUN):
            raise WorkflowError(f"cannot save to {file!r}: that exists, and is not a saved run.")


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also for C code and child programs."""
    import ctypes

    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
