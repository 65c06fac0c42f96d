"""Named outputs and recording under plain mpiexec."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from diel_ipy.cluster import mpis

STUDY = """
import os
import numpy as np
import diel_ipy as dl

def simulate(diel):
    grid = np.full((3, 1), diel.rank + 1.0)
    diel.boundary("edges").exchange(grid)
    diel.write("rows", grid[1])
    diel.barrier()
    if diel.rank and {dies}:
        os._exit(3)

workflow = dl.Workflow()
workflow.module("simulate", simulate, size=2, outputs=["rows"])
workflow.module("analyse", lambda diel: diel.read("rows").tolist(), inputs=["rows"])
workflow.boundary("edges", chain="simulate", record="edges.h5")
"""


@pytest.mark.parametrize("dies", [False, True])
def test_a_job_passes_on_outputs_and_keeps_its_recording_even_if_a_rank_dies(dies):
    Path("study.py").write_text(STUDY.format(dies=dies))
    mpiexec = mpis.find("mpich").mpiexec
    done = subprocess.run(
        [mpiexec, "-n", "3", sys.executable, "-m", "diel_ipy", "run", "study.py", "--json"],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert bool(done.returncode) == dies, done.stderr
    if not dies:
        assert json.loads(done.stdout)["results"]["analyse"] == [[1, 2]]
    assert len(list(Path("diel-data").rglob("member-*"))) == (0 if dies else 2)
    with h5py.File("edges.h5") as file:
        assert file["edges/simulate[1] to simulate[0] up/values"][:].tolist() == [[2]]
