"""A parameter study of a program, its analysis and statistics: in a notebook, then unattended."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CELLS = [
    "import numpy as np\nPRICE = 0.25",
    '%diel module simulate --command "awk -v k={loss} -f model.awk" --stdin weather.txt'
    " --splitdir case --template inputs",
    "%%diel module analyse --splitdir case --outputs cost\n"
    "diel.write('cost', PRICE * np.loadtxt('energy.txt').sum())",
    "%%diel module statistics --inputs cost\n"
    "def main(diel):\n"
    "    costs = np.ravel(diel.read('cost'))\n"
    "    return {'mean': costs.mean(), 'cheapest': costs.argmin()}",
    "%diel group study simulate analyse --sweep loss=3,1,2",
]


def test_the_notebook_and_one_command_give_the_same_statistics(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inputs").mkdir()
    Path("inputs/model.awk").write_text('{ print k * (20 - $1) > "energy.txt" }')
    Path("weather.txt").write_text("0\n10\n18\n")
    for cell in CELLS:
        shell.cell(cell)
    expected = [{"mean": pytest.approx(0.25 * 2 * 32), "cheapest": 1}]
    assert shell.cell("%diel run").results["statistics"] == expected
    shell.cell("%diel save saved")
    command = [sys.executable, "-m", "diel_ipy", "run", "saved/workflow.cfg", "--json"]
    assert json.loads(subprocess.check_output(command))["results"]["statistics"] == expected


def test_sigterm_keeps_what_was_done(tmp_path):
    (tmp_path / "flow.py").write_text(
        "import time, diel_ipy as dl\n"
        "def work(diel):\n"
        "    if diel.member: print('second'); time.sleep(600)\n"
        "    return {1: 3, '1': 2}\n"
        "workflow = dl.Workflow(); workflow.module('m', work); workflow.group('g', 'm', members=2)"
    )
    command = [sys.executable, "-m", "diel_ipy", "run", "flow.py", "--workers", "1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert "second" in process.stderr.readline()
        process.terminate()
        told = json.loads(process.communicate()[0])
    assert told == {"state": "cancelled", "results": {"m": [[["1", 3], ["1", 2]], None]}}
