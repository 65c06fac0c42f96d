"""The tuple space, where its index has least to go by."""

from benchmarks.harness.bench import one_module
from benchmarks.timing import once, timed

PATTERNS = {
    '("key", int)': ("key", int),
    "(..., -1)": (..., -1),
    "(str, -1)": (str, -1),
    "(..., bool)": (..., bool),
}


def _put_and_take(diel, count):
    space, found = diel.tuples, {}
    for text, pattern in PATTERNS.items():
        value = True if bool in pattern else -1

        def put_and_take(value=value, pattern=pattern):
            space.put("key", value)
            assert space.take(*pattern) == ("key", value)

        found[text] = once(put_and_take)[0], timed(put_and_take, count)
    return found


def wildcards(bench):
    """Patterns that start with a wildcard, beside 50,000 other tuples."""
    stored = [("other", number) for number in range(bench.size(50_000, 100))]
    flow = one_module(_put_and_take, settings={"count": bench.size(500, 5)})
    rounds = [bench.first_result(flow, tuples=stored)() for _ in range(bench.repeats(3))]
    for text in PATTERNS:
        first, later = zip(*(found[text] for found in rounds), strict=True)
        bench.record(f"Put, and take `{text}`, beside {len(stored):,} tuples", later)
        bench.record("The first time", first)


def _past_waiters(diel, count, threads):
    """Rank 0 puts and takes, while threads of the others wait for what comes only at the end."""
    from threading import Thread

    space = diel.tuples
    if diel.rank:
        waiters = [Thread(target=space.take, args=("end", diel.rank, n)) for n in range(threads)]
        for waiter in waiters:
            waiter.start()
        diel.barrier()
        return [waiter.join() for waiter in waiters]
    diel.barrier()
    seconds = timed(lambda: (space.put("key", 0, 0), space.take("key", int, int)), count)
    for rank in range(1, diel.size):
        for number in range(threads):
            space.put("end", rank, number)
    return seconds


def _bag_of_tasks(diel, count):
    space = diel.tuples
    if diel.rank:
        while (task := space.take("task", ...)[1]) is not None:
            space.put("done", task)
        return None

    def hand_out():
        for number in range(count):
            space.put("task", number)
        return sum(space.take("done", int)[1] for _ in range(count))

    seconds, total = once(hand_out)
    for _ in range(1, diel.size):
        space.put("task", None)
    assert total == sum(range(count))
    return seconds / count


def waiters(bench):
    """Many waiters, for other tuples and for the same ones."""
    ranks, count = bench.size((8, 3000), (3, 10))

    def record(work, main, **settings):
        side = bench.first_result(one_module(main, ranks, settings=settings), ranks)
        bench.record(work, [side() for _ in range(bench.repeats(3))])

    for threads in (0, 1, bench.size(15, 2)):
        work = f"Put and take, past {threads * (ranks - 1)} waiters for other tuples"
        record(work, _past_waiters, count=count, threads=threads)
    record(f"A task and its answer, with {ranks - 1} ranks taking them", _bag_of_tasks, count=count)
