"""The tuple space, beside Redis and a bare round trip."""

from functools import partial

from benchmarks import inputs
from benchmarks.harness.bench import one_module
from benchmarks.harness.processes import require
from benchmarks.rows.messages import BARE
from benchmarks.timing import timed


def others(count):
    return [("other", number) for number in range(count)]


def _put_and_take(diel, length, count):
    space, value = diel.tuples, inputs.values(length) if length > 1 else 1.0

    def put_and_take():
        space.put("key", value)
        return space.take("key", ...)[1]

    return timed(put_and_take, count), inputs.digest(put_and_take())


def _compare(bench, work, length, count, stored, in_redis, **targets):
    require("redis-server", "redis-server")
    flow = one_module(_put_and_take, settings={"length": length, "count": count})
    ours = bench.first_result(flow, tuples=others(stored))
    with bench.peer("with_redis", isolated=True).serving() as ask:
        bench.compare(work, ours, "Redis", partial(ask, *in_redis), **targets)
    theirs = partial(BARE, "round_trip", length, count)
    bench.compare(work, ours, "a bare round trip", theirs, repeats=3)


def tuples(bench):
    """Put and take a number, with 50,000 other tuples stored."""
    stored, count = bench.size((50_000, 5000), (100, 20))
    work = f"Put and take, with {stored:,} stored"
    _compare(bench, work, 1, count, stored, ("number", stored, count), must=5, aim=12)


def large_tuple(bench):
    """Put and take 64 MiB."""
    length = bench.size(2**23, 2**17)
    work = f"Put and take {length // 2**17} MiB"
    _compare(bench, work, length, bench.size(10, 2), 0, ("array", length, 2), must=15, aim=30)
