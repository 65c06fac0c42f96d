"""mpi4py-fft's global transpose, from rows to columns, into an array that is already there."""

from mpi4py import MPI
from mpi4py_fft import DistArray

from benchmarks import inputs
from benchmarks.timing import asked, report, timed


def redistribute(n, count, keep_plan):
    rows = DistArray((n, n), subcomm=(0, 1), alignment=1)
    rows[...] = inputs.block(*(range(n)[part] for part in rows.local_slice()))
    columns = rows.redistribute(0)
    columns[...] = 0
    if keep_plan:
        _, transfer = rows.get_pencil_and_transfer(0)
        seconds = timed(lambda: transfer.forward(rows, columns), count)
    else:
        seconds = timed(lambda: rows.redistribute(out=columns), count)
    return seconds, inputs.digest(columns.v)


if __name__ == "__main__":
    sample = asked({"redistribute": redistribute})
    if MPI.COMM_WORLD.rank == 0:
        report(sample)
