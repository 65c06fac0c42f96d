"""The two shapes of work for a task scheduler. Every task is submitted before any is awaited."""

from functools import partial

from benchmarks.timing import once, serve


def _per_task(compute, count):
    compute(count // 10 + 2)
    seconds, answer = once(partial(compute, count))
    return seconds / count, answer


def serve_tasks(submit, results):
    """`submit(x)` starts a task that adds 1 to a number or a future. `results` awaits a list."""

    def dependent(count):
        last = 0
        for _ in range(count):
            last = submit(last)
        return results([last])[0]

    def ensemble(count):
        return sum(results([submit(number) for number in range(count)]))

    serve({"dependent": partial(_per_task, dependent), "ensemble": partial(_per_task, ensemble)})
