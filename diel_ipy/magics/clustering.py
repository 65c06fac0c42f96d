"""The magics for the cluster: start, site, stop, status, cluster and doctor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from diel_ipy.arguments import Commands, Parser
from diel_ipy.errors import ClusterError, WorkflowError
from diel_ipy.magics.notebook import Call

if TYPE_CHECKING:
    from argparse import Namespace

    from diel_ipy.cluster import Cluster
    from diel_ipy.magics.words import Scope

_SINGLE = {
    "launcher": ("local|ssh|slurm|pbs", "where the engines run"),
    "mpi": ("mpich|openmpi|PATH", "which MPI they use; PATH is an mpiexec"),
    "hosts": ("A,B:N", "the hosts, each with its number of workers if you like"),
    "queue": ("NAME", "the batch queue, or partition"),
    "account": ("NAME", "the account to charge"),
    "walltime": ("TIME", "how long they may run, such as 30m or 01:30:00"),
    "template": ("FILE", "a batch script of your own, with a line {engines}"),
    "python": ("PATH", "the Python of the hosts"),
    "address": ("IP", "this machine's address, as the hosts reach it"),
    "ssh_options": ('"OPTIONS"', "more options for ssh"),
    "profile": ("NAME", "take the other settings from this profile"),
}
_REPEATED = {
    "setup": ('"LINE"', "a shell line to run before they start; give one for each line"),
    "requirements": ("PACKAGE", "a package, wheel or requirements.txt to install for them"),
}


def add_commands(commands: Commands) -> None:
    starting, sites = commands.add("start", start), commands.add("site", site)
    sites.add_argument("action", choices=["add", "remove"])
    sites.add_argument("name", metavar="NAME")
    sites.add_argument("--workers", metavar="N", help="how many workers it has")
    sites.add_argument("--force", action="store_true", help="remove it now, and fail its runs")
    add = starting.add_argument
    add("--workers", metavar="N", help="fix the size; without this, it grows as runs need")
    add("--gpus", metavar="N", help="how many GPUs there are to hand out")
    for parser in (starting, sites):
        add_setup_options(parser)
        parser.add_argument("--save-profile", metavar="NAME", help="keep these settings")
        parser.add_argument("--background", action="store_true", help="do not wait for them")
    commands.add("stop", stop)
    commands.add("status", status)
    commands.add("cluster", get_cluster)
    add_setup_options(commands.add("doctor", doctor))


def add_setup_options(parser: Parser) -> None:
    """Add the options that say where and how engines start."""
    add = parser.add_argument
    for name, (metavar, text) in _SINGLE.items():
        add(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    for name, (metavar, text) in _REPEATED.items():
        add(f"--{name}", action="append", metavar=metavar, help=text)
    add("--bind", action="store_true", default=None, help="bind each rank to a core of its own")


def setup_options(given: Namespace, scope: Scope | None = None) -> dict[str, Any]:
    """Return those that were given. Without a `scope`, a shell has read the words already."""
    options = {}
    for name in (*_SINGLE, *_REPEATED, "bind"):
        if (value := getattr(given, name)) is not None:
            if scope and name != "bind":
                value = scope.texts(value) if name in _REPEATED else scope.text(value)
            options[name] = value
    return options


def start(call: Call) -> None:
    """Start the notebook's cluster, or change its size or place."""
    from diel_ipy.cluster import Cluster

    notebook, given, scope = call.notebook, call.arguments, call.scope
    options = _options(call)
    wanted = Cluster(scope.optional(given.workers), gpus=scope.optional(given.gpus), **options)
    present = notebook.cluster
    moves = bool(options or wanted.fixed) and wanted.setup != present.setup
    if moves or wanted.fixed not in (None, present.workers):
        if present.status().runs:
            raise ClusterError(
                f"the cluster is busy, so its {'settings' if moves else 'size'} cannot change now."
                "\nWait for its runs, or end them with %diel cancel or %diel stop."
            )
        notebook.replace_cluster(wanted)
    cluster = notebook.cluster
    cluster.fixed = wanted.fixed or cluster.fixed
    cluster.gpus = cluster.gpus if wanted.gpus is None else wanted.gpus
    try:
        print(cluster.start(wait=not given.background).status())
    except BaseException:
        notebook.replace_cluster(None)
        raise


def site(call: Call) -> None:
    """Add a set of engines to the cluster, with its own launcher and MPI, or remove one."""
    from diel_ipy.cluster.setup import Setup

    given, scope, cluster = call.arguments, call.scope, call.notebook.cluster
    name = scope.text(given.name)
    if given.action == "remove":
        if setup_options(given) or given.workers or given.save_profile or given.background:
            raise WorkflowError("%diel site remove takes a name, and no option but --force.")
        cluster.remove_site(name, force=given.force)
    elif given.force:
        raise WorkflowError("--force is for %diel site remove.\nLeave it out.")
    elif given.workers is None:
        raise WorkflowError(f"a site needs a size.\nWrite: %diel site add {name} --workers 2")
    else:
        workers, options = scope.value(given.workers), _options(call)
        present = cluster.sites.get(name) if isinstance(name, str) else None
        if not present or (present.workers, present.setup) != (workers, Setup.of(**options)):
            cluster.add_site(name, workers=workers, wait=not given.background, **options)
    print(cluster.status())


def stop(call: Call) -> None:
    """Cancel all runs, end the cluster's processes, and give back its batch jobs."""
    call.notebook.replace_cluster(None)


def status(call: Call) -> None:
    """Say how the cluster stands, and what is declared."""
    print(call.notebook.cluster.status())
    flow = call.notebook.flow
    for kind in ("modules", "groups", "boundaries"):
        if declared := getattr(flow, kind):
            print(f"{kind}: {', '.join(declared)}")


def get_cluster(call: Call) -> Cluster:
    """Return the notebook's dl.Cluster, without starting it. A stop or a new start replaces it."""
    return call.notebook.cluster


def doctor(call: Call) -> None:
    """Check MPI, the launcher, widgets and limits, and say how to mend what is wrong."""
    from diel_ipy.cluster.doctor import examine

    examine(**setup_options(call.arguments, call.scope))


def _options(call: Call) -> dict[str, Any]:
    from diel_ipy.cluster.setup import Setup

    options = setup_options(call.arguments, call.scope)
    if profile := call.scope.text(call.arguments.save_profile):
        print(f"These settings are kept in {Setup.of(**options).save(profile)}.")
    return options
