"""Every other feature, small and large, on inputs that nothing was tuned to."""

import sys

from benchmarks.cases import (
    comm,
    coupling,
    far_hosts,
    layouts,
    patterns,
    pictures,
    plates,
    storage,
    tenfold,
    trouble,
    two_levels,
    ways,
)
from benchmarks.harness.command import main

CASES = [
    *(ways.commands, ways.ways, ways.values, ways.cfg, comm.comm, patterns.wildcards),
    *(layouts.cyclic, plates.plates, storage.storage, tenfold.more_growth),
    *(storage.checkpoints, storage.history, coupling.coupling, coupling.across_sites),
    *(layouts.resize, pictures.pictures, trouble.trouble, comm.crowded, patterns.waiters),
    *(two_levels.two_levels, far_hosts.far_hosts, tenfold.more_memory),
]

if __name__ == "__main__":
    sys.exit(main("wide", __doc__, CASES))
