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
    """This is what an empty `%px` calls."""
    return after_a_pause(lambda: view.execute("", block=True), count), len(view)


if __name__ == "__main__":
    serve({"start": start, "empty": empty})
    os._exit(0)  # its engines end with the namespace, which is faster than asking them to
