"""Declaring how a module resizes, where it runs, which files it has, and its checkpoints."""

import pytest

import diel_ipy as dl
from diel_ipy.cluster.request import prepare
from diel_ipy.workflow.checkpointing import file_of
from diel_ipy.workflow.drawing import draw

PYTHON = {
    "size": (1, 8),
    "advice": {"even": True, "sweet_spot": 4, "speedups": {2: 1, 8: 3.5}},
    "needs": {"site": "hpc", "memory": 8 * 10**9, "seconds": 1e-05},
    "files": ["in/*.txt", "mesh"],
    "returns": "out.csv",
    "checkpoint": "state.h5",
    "every": 7,
    "resume": True,
}


def declared():
    flow = dl.Workflow()
    flow.module("m", source="pass\n", **PYTHON)
    flow.module("c", command="./abinit", size=2, mpiexec=True)
    return flow


def test_they_survive_a_cfg_file(tmp_path):
    flow = declared()
    assert dl.Workflow.load(flow.save(tmp_path)).modules == flow.modules
    assert flow.modules["m"].elasticity.advice() == PYTHON["advice"]


def test_a_plan_shows_the_range():
    assert "2:8  m (on 1:8, even)" in draw(declared().plan())


def test_they_survive_a_saved_run(tmp_path):
    request = prepare(flow := declared(), {}, None, None)
    request.mirror.end()
    dl.Run(request.mirror, request.serialiser, None).save(tmp_path / "run.h5")
    loaded = dl.load_run(tmp_path / "run.h5")
    assert loaded.workflow.modules == flow.modules
    assert loaded.mirror.plan.groups == flow.plan().groups


def test_a_cfg_file_keeps_or_overrides_those_of_a_declared_module(tmp_path):
    modules, path = declared().modules, tmp_path / "w.cfg"
    path.write_text('modules = ({ function = "m"; });')
    assert dl.Workflow.load(path, declared=modules).modules["m"] == modules["m"]
    path.write_text('modules = ({ function = "m"; size = 3; });')
    fixed = dl.Workflow.load(path, declared=modules).modules["m"]
    assert (fixed.size, fixed.elasticity, fixed.every) == (3, None, 7)


def test_the_magic_declares_the_same(shell):
    shell.cell(
        "%%diel module m --size 1:8 --advice even=True sweet_spot=4 --advice speedups={2:1,8:3.5}"
        " --needs site=hpc memory=8GB seconds=1e-5 --files in/*.txt mesh --returns out.csv"
        " --checkpoint state.h5 --every 7 --resume\npass\n"
    )
    shell.cell('%diel module c --command "./abinit" --size 2 --mpiexec')
    assert shell.diel_notebook.flow.modules == declared().modules
    with pytest.raises(dl.WorkflowError, match="--needs belongs on %%diel module"):
        shell.cell("%diel run --needs site=hpc")


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"command": "ls", "size": (1, 2)}, "is a command, so it cannot be resized"),
        ({"library": "a.so", "checkpoint": "s.h5"}, "compiled function, so it cannot be checkp"),
        ({"source": "", "size": (1, 2, 3)}, "must be a pair"),
        ({"source": "", "size": (0, 2)}, "at least 1, not 0"),
        ({"source": "", "advice": {"even": True}}, "its size is fixed"),
        ({"source": "", "mpiexec": True}, "is not a command"),
        ({"source": "", "resume": True}, "no checkpoint to resume from"),
        ({"source": "", "checkpoint": "s.h5", "every": 0}, "at least 1, not 0"),
        ({"source": "", "files": ["a", None]}, "each of the files .* must be a path"),
    ],
)
def test_a_wrong_one_is_refused(given, complaint):
    with pytest.raises(dl.WorkflowError, match=complaint):
        dl.Workflow().module("m", **given)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("size = (1, 2, 3);", "the least and the most"),
        ("size = (1, 2); advice = { speedups = (1, 2); };", "pairs of a size and its speed-up"),
        ("size = (1, 2); advice = { speedups = ((1, 1), (1, 2)); };", "is repeated"),
        ('needs = { sight = "a"; };', "Did you mean 'site'"),
    ],
)
def test_a_wrong_one_in_a_cfg_file_has_its_line(tmp_path, keys, complaint):
    (path := tmp_path / "w.cfg").write_text(f'modules = (\n{{ function = "m"; {keys} }});')
    with pytest.raises(dl.WorkflowError, match=f"(?s)line 2.*{complaint}"):
        dl.Workflow.load(path, {"m": lambda diel: None})


def test_no_two_launches_have_the_same_checkpoint():
    flow = dl.Workflow()
    for name in ("a", "b"):
        flow.module(name, source="")
    flow.group("g", ["a", "b", "a"], members=2, iterations=2)
    flow.group("h", ["a"])
    request = prepare(flow, {"checkpoint": "s.h5"}, None, None)
    plan, modules = request.mirror.plan, request.mirror.workflow.modules
    keys = dl.Run(request.mirror, request.serialiser, None)._results.keys()
    names = [
        file_of(modules[plan.groups[key.group].modules[key.position]], plan, key[1:], loop)
        for key in keys
        for loop in (0, 1)
    ]
    assert len(set(names)) == len(names) == 26
    assert {"s.b.h5", "s.a.group-g.member-1.iteration-1.repeat-1.loop-1.h5"} <= set(names)


def test_a_run_cannot_resume_without_a_checkpoint():
    (flow := dl.Workflow()).module("c", command="true")
    with pytest.raises(dl.WorkflowError, match="resume needs a checkpoint"):
        prepare(flow, {"resume": True}, None, None)
    with pytest.raises(dl.WorkflowError, match="only Python modules"):
        prepare(flow, {"checkpoint": "s.h5"}, None, None)
