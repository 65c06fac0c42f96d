"""`diel demo`: solve a plate on a cluster, and draw it."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from diel_ipy.arguments import Commands
from diel_ipy.errors import WorkflowError, counted

if TYPE_CHECKING:
    from diel_ipy.records import Run

_TOLERANCE = 0.01


def add_commands(commands: Commands) -> None:
    add = commands.add("demo", demo).add_argument
    add("--plate", default="corner", help="corner (the reference plate), spots or waves")
    add("--size", type=int, default=1000, metavar="N", help="N x N points; by default 1000")
    add("--workers", type=int, metavar="N", help="by default, one for each core, from 2 to 4")
    add("--output", metavar="FILE", help="the picture; by default plate.png")


def demo(arguments: Namespace) -> None:
    """Solve Laplace's equation on a plate, in parallel, and write a picture of it."""
    from diel_ipy import jacobi
    from diel_ipy.cluster import Cluster
    from diel_ipy.cluster.limits import Quota
    from diel_ipy.jacobi.arguments import checked_count
    from diel_ipy.views.board import Board

    n = checked_count("--size", arguments.size, least=1)
    grid = jacobi.plate(arguments.plate, n)
    workers = min(max(Quota().cores(), 2), 4) if arguments.workers is None else arguments.workers
    cluster, path = Cluster(workers), _picture_path(arguments.output)
    ranks = counted(min(workers, n), "worker")
    print(f"Solving the {arguments.plate} plate, {n:,} x {n:,}, on {ranks}.", flush=True)
    with cluster:
        submission = jacobi.submit(cluster, grid, workers, _TOLERANCE, quiet=True)
        _follow(submission.run)
        solution = submission.solution()
    rate = solution.steps / solution.seconds
    print(f"steps     {solution.steps:,}")
    print(f"residual  {solution.residual!r}")
    print(
        f"speed     {rate:,.0f} steps/s, {rate * n * n / 1e6:,.0f} million updates/s"
        f" ({solution.seconds:.3g} s)"
    )
    try:
        path.write_bytes(Board(submission.run, ["field"]).png())
    except OSError as error:
        raise WorkflowError(f"cannot write {path}: {error.strerror}.") from None
    print(f"picture   {path}")


def _picture_path(given: str | None) -> Path:
    """Return where to write. Only a picture of ours is ever replaced."""
    from diel_ipy.views.stills import is_ours

    def free(path: Path) -> bool:
        return is_ours(path) if path.exists() else not path.is_symlink()

    if given is None:
        path, number = Path("plate.png"), 1
        while not free(path):
            path = Path(f"plate-{(number := number + 1)}.png")
        return path
    if (path := Path(given)).suffix.lower() != ".png":
        raise WorkflowError(
            f"the picture is a PNG, so its name must end in .png, unlike {given!r}."
        )
    if not path.parent.is_dir():
        raise WorkflowError(f"cannot write {path}: there is no folder {path.parent}.")
    if not free(path):
        raise WorkflowError(f"{path} exists, and diel did not write it. Choose another --output.")
    return path


def _follow(run: Run) -> None:
    """Show a bar until the run ends. It can fill evenly, as the residual falls like 1 / step."""
    from tqdm import tqdm

    from diel_ipy.views.wording import standing

    mirror, form = run.mirror, "{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    starting = "compiling the solver"
    with run.awaited(), tqdm(total=1, bar_format=form, postfix=starting, file=sys.stderr) as bar:
        over = False
        while not over:
            run.ask_for_frames()
            with mirror.changed:
                over = mirror.changed.wait_for(lambda: mirror.over, 0.1)
            if frame := mirror.fields.get("temperature"):
                share = _TOLERANCE / max(frame.numbers["residual"], _TOLERANCE)
                if share != bar.n:
                    bar.n = share
                    bar.set_postfix_str(standing(frame))
