"""The live heat map in a real browser, as benchmarks/live_view.py measures it."""

import json
import subprocess
import sys

from benchmarks.harness.figures import AT_LEAST
from benchmarks.harness.processes import ROOT, require


def heat_map(bench):
    """The live heat map of 512², while the solver is busy."""
    require("chromium", "chromium")
    bench.stop_cluster()
    options = ["--seconds", str(bench.size(3, 0.5)), "--repeats", str(bench.repeats(5)), "--json"]
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/live_view.py", *options])
    found = json.loads(printed.splitlines()[-1])
    peer = {"peer": "a matplotlib redraw", "theirs": found["matplotlib_frames"]}
    work = "A live heat map of 512²"
    bench.record(work, found["frames"], AT_LEAST, unit="frames/s", must=20, aim=30, **peer)
    work = "Its cost to the solver, beyond the browser's share"
    bench.record(work, [100 * cost for cost in found["cost"]], unit="%", must=10, aim=2)
