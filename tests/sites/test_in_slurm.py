"""A batch job as a further site, through the magics."""

import pytest
from hosts.sightings import leftovers
from support import until

import diel_ipy as dl

CELLS = [
    """\
%%diel module near --needs site=local
diel.tuples.take("far", int)
""",
    """\
%%diel module far --size 2 --needs site=hpc --needs mpi=mpich --needs ranks_per_host=1 \
--files in.txt --returns "out-{rank}.txt"
import socket
from pathlib import Path

Path(f"out-{diel.rank}.txt").write_text(Path("in.txt").read_text() + socket.gethostname())
diel.tuples.put("far", diel.allreduce(1))
""",
]


def test_a_job_serves_beside_the_home_site_and_is_given_back(slurm, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("on ")
    add = f"%diel site add hpc --workers 4 --launcher slurm --address {slurm.hosts.address}"
    shell.cell("%diel start --workers 1")
    shell.cell(f"{add} --walltime 10m --background")
    for cell in CELLS:
        shell.cell(cell)
    run = shell.cell("%diel run")
    assert sorted(file.read_text() for file in tmp_path.glob("out-*")) == ["on ant", "on bee"]
    assert {ring.module: ring.site for ring in run.rings} == {"near": "local", "far": "hpc"}
    shell.cell(f"{add} --walltime 10m")  # any cell can be run twice
    assert slurm.jobs() == ["RUNNING"]
    shell.cell("%%diel module held --needs site=hpc\ndiel.tuples.take('never')")
    held = shell.cell("%diel run held --background")
    until(lambda: held.rings)
    shell.cell("%diel site remove hpc --force")
    with pytest.raises(dl.WorkerLostError, match="site 'hpc' was removed"):
        held.wait()
    until(lambda: not slurm.jobs() and not leftovers(slurm.hosts))
    with pytest.raises(dl.WorkflowError, match="no site has what group"):
        shell.cell("%diel run")
