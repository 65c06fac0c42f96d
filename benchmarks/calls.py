"""Each call of a communicator, timed alike on `diel.comm` and, as a program, on bare mpi4py."""

from time import perf_counter

import numpy as np
from mpi4py import MPI

from benchmarks import inputs
from benchmarks.timing import asked, report


def _calls(comm, length):
    """Return the calls by name, and the array that they fill. Ranks pair off for messages."""
    rank, size, other = comm.rank, comm.size, comm.rank ^ 1
    share = max(length // size, 1)
    mine, got = inputs.values(length, rank), np.zeros(length)
    part, whole, all_got = mine[:share], inputs.values(share * size, rank), np.zeros(share * size)
    counts = [share] * size
    thing, piece = (mine, part) if length > 1 else (rank + 1.0, rank + 1.0)
    persistent = [comm.Recv_init(got, other), comm.Send_init(mine, other)]

    def in_turn(send, receive):
        def there_and_back():
            if rank % 2:
                value = receive()
                send()
                return value
            send()
            return receive()

        return there_and_back

    def probe_and_receive():
        comm.Probe(other)
        comm.Recv(got, other)

    def start_and_wait():
        MPI.Prequest.Startall(persistent)
        MPI.Request.Waitall(persistent)

    def isend_and_recv():
        request = comm.isend(thing, other)
        value = comm.recv(source=other)
        request.wait()
        return value

    receive = lambda: comm.Recv(got, other)  # noqa: E731
    calls = {
        "Send, Recv": in_turn(lambda: comm.Send(mine, other), receive),
        "Ssend, Recv": in_turn(lambda: comm.Ssend(mine, other), receive),
        "Send, Probe, Recv": in_turn(lambda: comm.Send(mine, other), probe_and_receive),
        "send, recv": in_turn(lambda: comm.send(thing, other), lambda: comm.recv(source=other)),
        "Sendrecv": lambda: comm.Sendrecv(mine, other, 0, got, other),
        "sendrecv": lambda: comm.sendrecv(thing, other, source=other),
        "isend, recv, wait": isend_and_recv,
        "Irecv, Isend, Waitall": lambda: MPI.Request.Waitall(
            [comm.Irecv(got, other), comm.Isend(mine, other)]
        ),
        "Startall, Waitall": start_and_wait,
        "Bcast": lambda: comm.Bcast(mine if rank == 1 else got, 1),
        "Reduce": lambda: comm.Reduce(mine, got),
        "Allreduce": lambda: comm.Allreduce(mine, got),
        "Iallreduce, Wait": lambda: comm.Iallreduce(mine, got).Wait(),
        "Scan": lambda: comm.Scan(mine, got),
        "Reduce_scatter_block": lambda: comm.Reduce_scatter_block(whole, got[:share]),
        "Gather": lambda: comm.Gather(part, all_got),
        "Scatter": lambda: comm.Scatter(whole, got[:share]),
        "Allgather": lambda: comm.Allgather(part, all_got),
        "Allgatherv": lambda: comm.Allgatherv(part, [all_got, counts]),
        "Alltoall": lambda: comm.Alltoall(whole, all_got),
        "bcast": lambda: comm.bcast(thing, 1),
        "reduce": lambda: comm.reduce(thing),
        "allreduce": lambda: comm.allreduce(thing),
        "scan": lambda: comm.scan(thing),
        "gather": lambda: comm.gather(piece),
        "scatter": lambda: comm.scatter([piece] * size),
        "allgather": lambda: comm.allgather(piece),
        "alltoall": lambda: comm.alltoall([piece] * size),
    }
    if length == 1:
        calls |= {"Barrier": comm.Barrier, "Split, Free": lambda: comm.Split(rank % 2).Free()}
    return calls, (got, all_got)


def _seconds(comm, call, budget):
    """Return the slowest rank's seconds a call, over about `budget` seconds, and its last value.

    Bare MPI on too few cores can take a thousand times as long, so no fixed count would do.
    """
    count = 1
    while True:
        began = perf_counter()
        for _ in range(count):
            value = call()
        seconds = comm.allreduce(perf_counter() - began, MPI.MAX)
        if seconds >= budget * (0.5 if count > 1 else 4):  # a first call is cold, unless very slow
            return seconds / count, value
        count = max(2, min(10 * count, int(count * budget / seconds)))


def time_calls(length, budget):
    comm, found = MPI.COMM_WORLD, {}
    calls, arrays = _calls(comm, length)
    for name, call in calls.items():
        for array in arrays:
            array[:] = 0
        comm.Barrier()
        seconds, value = _seconds(comm, call, budget)
        found[name] = seconds, [inputs.digest(one) for one in (*arrays, value is None or value)]
    return found


if __name__ == "__main__":
    samples = asked({"calls": time_calls})
    if MPI.COMM_WORLD.rank == 0:
        report(samples)
