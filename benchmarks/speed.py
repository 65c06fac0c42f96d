"""Every row that has a target: ours and the peers' in turn, on the same cores."""

import sys

from benchmarks.harness.command import main
from benchmarks.rows import (
    arrays,
    growth,
    live,
    memory,
    messages,
    scheduling,
    solver,
    start,
    tuples,
)

ROWS = [
    *(messages.boundary, messages.chain, scheduling.dependent, scheduling.ensemble),
    *(tuples.tuples, tuples.large_tuple, arrays.redistribute),
    *(solver.jacobi_large, solver.jacobi_small, growth.growth),
    *(start.empty_run, start.cold_start, live.heat_map, memory.memory),
]

if __name__ == "__main__":
    sys.exit(main("speed", __doc__, ROWS))
