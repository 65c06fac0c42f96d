import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import diel_ipy as dl
from diel_ipy.workflow.drawing import draw
from diel_ipy.workflow.order import ancestors, widest

DRAWN = """\
5 modules in 4 groups, 19 launches

stage  group  workers  runs
  1    mesh         1  mesh
  v
  2    flow     3 x 4  fluid -> probe (on 1), 2 times, 3 members
  |                    after mesh
  |                    starts with wall
  |    wall     3 x 2  solid, 3 members, 1 GPU
  |                    after mesh
  |                    starts with flow
  v
  3    post         1  stats, 3 times
                       after flow, wall

boundary skin: 10 points, shared by fluid, solid

18 workers to run as much at once as it allows (mpiexec -n 19); 6 at the least.
"""


def test_the_magic_draws_groups_order_and_workers_and_starts_nothing(shell, capsys):
    shell.diel_notebook._cluster = None
    for line in (*("mesh", "fluid --size 4", "probe", "solid --size 2 --gpus 1", "stats"),):
        shell.cell(f"%diel module {line} --command true")
    shell.cell("""
%diel group flow fluid probe --members 3 --iterations 2 --after mesh
%diel group wall solid --members 3 --after mesh
%diel group post stats --iterations 3 --after flow wall
%diel boundary skin --length 10 --between fluid solid
%diel plan""")
    assert capsys.readouterr().out == DRAWN
    assert shell.diel_notebook.cluster.status().state == "stopped"


@pytest.mark.parametrize("width", [1, 100, 10_000])
def test_a_huge_plan_is_drawn_in_a_few_screens(width):
    flow, chance = dl.Workflow(), random.Random(0)
    flow.module("m", command=["true"])
    for n in range(10_000):
        before = [n - width, chance.randrange(width) + (n // width - 1) * width]
        flow.group(f"g{n}", ["m"], after=[f"g{b}" for b in before if b >= 0])
    text = draw(flow.plan())
    assert len(text.splitlines()) < 100
    assert f"\n{width:,} worker" in text


@given(st.data(), st.lists(st.integers(0, 9), min_size=1, max_size=9))
def test_the_workers_needed_are_those_of_the_heaviest_unordered_set(data, weights):
    nodes = range(len(weights))
    after = [data.draw(st.sets(st.sampled_from(range(n)))) if n else () for n in nodes]
    masks = ancestors(after)
    assert widest(after, weights) == max(
        sum(weights[n] for n in chosen)
        for count in nodes
        for chosen in itertools.combinations(nodes, count + 1)
        if not any(masks[b] >> a & 1 for a, b in itertools.combinations(chosen, 2))
    )
