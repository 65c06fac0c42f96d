"""mpi4py.futures on a master and two workers, with one task for each member."""

from mpi4py.futures import MPICommExecutor

from benchmarks.timing import asked, once, report


def add_one(number):
    return number + 1


def ensemble(count):
    with MPICommExecutor() as pool:
        if pool is not None:
            list(pool.map(add_one, range(count // 10)))
            seconds, total = once(lambda: sum(pool.map(add_one, range(count))))
            report((seconds / count, total))


if __name__ == "__main__":
    asked({"ensemble": ensemble})
