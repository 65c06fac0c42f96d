"""The magics for the cluster: start, stop, status and doctor."""

from diel_ipy.arguments import Commands
from diel_ipy.errors import ClusterError
from diel_ipy.magics.notebook import Call


def add_commands(commands: Commands) -> None:
    add = commands.add("start", start).add_argument
    add("--workers", metavar="N", help="fix the size; without this, it grows as runs need")
    add("--gpus", metavar="N", help="how many GPUs there are to hand out")
    add("--launcher", choices=["local"], help="where the engines run")
    add("--mpi", choices=["mpich"], help="which MPI they use")
    commands.add("stop", stop)
    commands.add("status", status)
    commands.add("doctor", doctor)


def start(call: Call) -> None:
    """Start the notebook's cluster, or change its size."""
    from diel_ipy.cluster import Cluster

    notebook, given, scope = call.notebook, call.arguments, call.scope
    wanted = Cluster(scope.optional(given.workers), gpus=scope.optional(given.gpus))
    present = notebook.cluster
    if wanted.fixed not in (None, present.workers):
        if present.status().runs:
            raise ClusterError(
                "the cluster is busy, so its size cannot change now."
                "\nWait for its runs, or end them with %diel cancel or %diel stop."
            )
        notebook.replace_cluster(wanted)
    cluster = notebook.cluster
    cluster.fixed = wanted.fixed or cluster.fixed
    cluster.gpus = cluster.gpus if wanted.gpus is None else wanted.gpus
    try:
        print(cluster.start().status())
    except BaseException:
        notebook.replace_cluster(None)
        raise


def stop(call: Call) -> None:
    """Cancel all runs, and end the cluster's processes."""
    call.notebook.replace_cluster(None)


def status(call: Call) -> None:
    """Say how the cluster stands, and what is declared."""
    print(call.notebook.cluster.status())
    flow = call.notebook.flow
    for kind in ("modules", "groups", "boundaries"):
        if declared := getattr(flow, kind):
            print(f"{kind}: {', '.join(declared)}")


def doctor(call: Call) -> None:
    """Check MPI, the launcher, widgets and limits, and say how to mend what is wrong."""
    from diel_ipy.cluster.doctor import examine

    examine()
