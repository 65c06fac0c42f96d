"""Taking a running module through sizes."""

from support import until


def size_of(run, module="m"):
    assert run.state in ("running", "paused"), run.error
    return next((len(ring.workers) for ring in run.rings if ring.module == module), 0)


def take_through(run, *sizes, module="m"):
    for size in sizes:
        run.resize(module, size)
        until(lambda: size_of(run, module) == size)  # noqa: B023


def finish(run):
    run.put("enough")
    return run.wait().results["m"]
