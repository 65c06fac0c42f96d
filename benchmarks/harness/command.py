"""The command line of a set of rows, and the JSON file that keeps their figures."""

import argparse
import contextlib
import json
import os
import tempfile
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import ROOT, Unavailable

RESULTS = ROOT / "bench-results"


def results_file(folder, name, smoke):
    return Path(folder) / f"{name}{'-smoke' * smoke}.json"


def main(name, description, functions):
    """Run the chosen rows. Return 1 if one failed, or missed a "must" at full size."""
    rows = {function.__name__.replace("_", "-"): function for function in functions}
    listing = "\n".join(f"  {row:14}{one.__doc__.splitlines()[0]}" for row, one in rows.items())
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=description,
        epilog=f"rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--repeats", type=int, help="samples of each side, for every figure")
    parser.add_argument("--peers", default=ROOT / ".venv-bench", help="the peers' environment")
    parser.add_argument("--results", default=RESULTS, help="the folder for the JSON file")
    given = parser.parse_args()
    if unknown := [row for row in given.rows if row not in rows]:
        parser.error(f"there is no row {unknown[0]!r}. The rows are: {', '.join(rows)}")
    if given.repeats is not None and given.repeats < 1:
        parser.error("--repeats must be at least 1")

    path = results_file(given.results, name, given.smoke).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    here = machine.describe(given.peers)
    earlier = json.loads(path.read_text()) if path.exists() else {}
    found = earlier["rows"] if earlier.get("machine") == here else {}
    bench, trouble = Bench(given.smoke, given.repeats, given.peers), []
    history = tempfile.TemporaryDirectory()  # not the user's own
    os.environ["DIEL_HISTORY"] = f"{history.name}/history.sqlite"
    try:
        for row in given.rows or rows:
            print(row, flush=True)
            found[row] = outcome = _run(rows[row], bench)
            print(f"  ({outcome['seconds']:.0f} s)", flush=True)
            trouble += [f"{row} failed: {outcome['error']}"] * bool(outcome["error"])
            missed = [one for one in bench.figures if not (given.smoke or one.meets(one.must))]
            trouble += [f"{row} misses a must: {figure}" for figure in missed]
            ordered = {row: found[row] for row in rows if row in found}
            path.write_text(json.dumps({"machine": here, "rows": ordered}, indent=1))
    finally:
        bench.stop_cluster()
    print(*trouble, f"The figures are in {path}.", sep="\n")
    return int(bool(trouble))


def _run(row, bench):
    bench.figures, began, error = [], time.monotonic(), ""
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            row(bench)
    except Unavailable as reason:
        error = str(reason)
    except Exception as reason:
        traceback.print_exc()
        error = f"{type(reason).__name__}: {reason}".splitlines()[0]
    figures = [asdict(figure) for figure in bench.figures]
    return {"figures": figures, "error": error, "seconds": time.monotonic() - began}
