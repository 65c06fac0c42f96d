"""What many tests share.

Test files cannot be imported by the workers, so their functions travel by value, like a notebook's.
"""

import os
import shutil
import sys
import textwrap
import time
from pathlib import Path

import cloudpickle
import pytest

import diel_ipy as dl

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

LESSON = [
    """\
%load_ext diel_ipy
""",
    """\
%%diel module plate --size 4
import numpy as np

def main(diel, n=256, tolerance=0.01):
    edges = diel.boundary("edges")
    grid = np.zeros((len(diel.share(n)) + 2, n + 2))   # my rows, and a ghost row on each side
    grid[:, 0] = 100.0
    for step in diel.steps():
        edges.exchange(grid)
        new = 0.25 * (grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2])
        change = diel.allreduce(abs(new - grid[1:-1, 1:-1]).max(), "max")
        grid[1:-1, 1:-1] = new
        diel.show("temperature", new, residual=change)
        if change <= tolerance:
            return new
""",
    """\
%diel boundary edges --chain plate
run = %diel run                  # starts a cluster if there is none; the heat map is live below
blocks = run.results["plate"]    # one per rank
""",
]


def one_module(code, size=1, **declaration):
    """A workflow of one module, "m": a function, or the text of a cell."""
    flow = dl.Workflow()
    if isinstance(code, str):
        flow.module("m", source=textwrap.dedent(code), size=size, **declaration)
    else:
        flow.module("m", code, size=size, **declaration)
    return flow


def by_value(module_name):
    cloudpickle.register_pickle_by_value(sys.modules[module_name])


def until(condition, limit=30):
    """Wait for a condition, and return its value. The limit only ends a test that has failed."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def missing(reason):
    """Skip a test that lacks something from outside; in CI, where nothing may lack, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def shared(path):
    return SHARED / path if (SHARED / path).exists() else missing(f"../shared/{path} is not there")
