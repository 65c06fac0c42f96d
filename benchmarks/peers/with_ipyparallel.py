"""Stock ipyparallel on four MPI engines."""

import os
import sysconfig
from time import perf_counter

from benchmarks.timing import after_a_pause, serve

view = None


def start():
    global view
    began = perf_counter()
    import ipyparallel

    cluster = ipyparallel.Cluster(engines="mpi", n=4, log_level=50, profile_dir=os.getcwd())
    cluster.config.MPILauncher.mpi_cmd = [f"{sysconfig.get_path('scripts')}/mpiexec.gforker"]
    view = cluster.start_and_connect_sync()[:]
    total = sum(view.apply_sync(abs, 1))
    return perf_counter() - began, total


def empty(count):
    """The call alone, without the magic around it."""
    return after_a_pause(lambda: view.execute("", block=True), count), len(view)


def px(count):
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    view.activate()
    shell.run_line_magic("pxconfig", "--block")
    return after_a_pause(lambda: shell.run_line_magic("px", "pass"), count), len(view)


if __name__ == "__main__":
    serve({"start": start, "empty": empty, "px": px})
    os._exit(0)  # its engines end with the namespace, which is faster than asking them to
