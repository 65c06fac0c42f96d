"""Bare mpi4py on two ranks: the limit for anything that is built on it."""

import numpy as np
from mpi4py import MPI

from benchmarks import inputs
from benchmarks.timing import asked, report, timed

comm = MPI.COMM_WORLD
rank, other = comm.rank, 1 - comm.rank


def swap(length, count):
    mine, theirs = inputs.values(length, rank), np.empty(length)
    return timed(lambda: comm.Sendrecv(mine, other, 0, theirs, other), count), inputs.digest(theirs)


def exchange(length, count):
    grid = inputs.rows(length, rank)
    up, down = (0, MPI.PROC_NULL) if rank else (MPI.PROC_NULL, 1)
    top, first, last, bottom = grid

    def both_ways():
        comm.Sendrecv(first, up, 0, bottom, down)
        comm.Sendrecv(last, down, 0, top, up)

    return timed(both_ways, count), inputs.digest(grid)


def round_trip(length, count):
    sent, back = inputs.values(length), np.empty(length)

    def ask():
        comm.Send(sent, 1)
        comm.Recv(back, 1)

    def answer():
        comm.Recv(back, 0)
        comm.Send(back, 0)

    return timed(answer if rank else ask, count), inputs.digest(back)


if __name__ == "__main__":
    sample = asked({"swap": swap, "exchange": exchange, "round_trip": round_trip})
    if rank == 0:
        report(sample)
