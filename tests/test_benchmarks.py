"""The benchmarks judge, compare and report correctly. No test here looks at a measured time."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT

sys.path.append(str(ROOT))
from benchmarks.harness.bench import Bench
from benchmarks.harness.figures import AT_LEAST, AT_MOST, GROWTH, SPEED_UP, Figure


def benchmarks(name, *words):
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("kind", "met", "missed"),
    [(SPEED_UP, 4, 5), (GROWTH, 0.25, 0.2), (AT_MOST, 2, 1), (AT_LEAST, 2, 3)],
)
def test_a_target_is_judged_by_the_medians(kind, met, missed):
    figure = Figure("work", [1, 2, 90], kind, theirs=[8, 8, 0.1])
    assert (figure.meets(met), figure.meets(missed)) == (True, False)


def test_sides_that_compute_different_things_give_no_figure():
    bench = Bench(smoke=True, repeats=None, peers=".")
    with pytest.raises(AssertionError, match=r"we computed \[1, 2\], and the other side \[1, 3\]"):
        bench.compare("work", lambda: (1, [1, 2]), "a peer", lambda: (1, [1, 3]))
    assert bench.figures == []


def test_a_row_reaches_the_page_and_so_does_one_that_lacks_its_peer(tmp_path):
    where = ("--smoke", "--results", tmp_path)
    assert benchmarks("speed", "chain", *where, "--peers", tmp_path).returncode == 0
    assert benchmarks("speed", "redistribute", *where, "--peers", tmp_path).returncode == 1
    assert list(json.loads((tmp_path / "speed-smoke.json").read_text())["rows"]) == [
        "chain",
        "redistribute",
    ]
    assert "mean nothing" in benchmarks("report", *where).stderr

    page = shutil.copy(ROOT / "docs" / "speed.md", tmp_path)
    assert benchmarks("report", *where, "--page", page).returncode == 0
    text = (tmp_path / "speed.md").read_text()
    assert text.count("| A chain's `exchange` of 10 kB |") == 1
    assert "`redistribute` could not be measured in full: there are no peers" in text
    assert (tmp_path / "images" / "speed.png").read_bytes().startswith(b"\x89PNG")
