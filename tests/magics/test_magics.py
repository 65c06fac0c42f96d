import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.completer import provisionalcompleter

import diel_ipy as dl
from diel_ipy.magics.words import Scope, split

ECHO = "def main(diel, **settings): return settings"


def test_a_line_is_split_first_and_expanded_afterwards(shell):
    shell.cell("import numpy as np; data = np.arange(5000); n = 2")
    shell.cell(
        "%%diel module m --size $n --set a=$data --set b={n * 3} --set c=[1, 'x y'] --set d=text"
        " --set e='5' --set f=1e-3 --set g={'k': n} --set 'h=a b' --set=i=x#y  # it's a comment\n"
        + ECHO
    )
    settings, _ = shell.cell("%diel run").results["m"]
    assert np.array_equal(settings.pop("a"), np.arange(5000))
    expected = [6, [1, "x y"], "text", "5", 0.001, {"k": 2}, "a b", "x#y"]
    assert settings == dict(zip("bcdefghi", expected, strict=True))


@given(st.lists(st.recursive(st.text() | st.integers() | st.none(), st.lists), max_size=4))
def test_any_literal_survives_the_line(values):
    line = "  ".join(map(repr, values)) + " # and a comment"
    assert [Scope({}).value(word) for word in split(line)] == values


def test_nothing_of_the_notebook_is_expanded_in_a_command(shell):
    shell.cell("word, rank = 'notebook', 'notebook'")
    shell.cell("""%diel module m --command "echo '$word' {word} {rank} \\"# x\\"" --set word=set""")
    assert shell.cell("%diel run").output == "m[0] | $word set 0 # x\n"


def test_groups_sweeps_boundaries_and_running_a_part(shell):
    shell.cell(
        "%%diel module a --size 2\ndef main(diel, x, y=0): return x, y, diel.boundary('s').points"
    )
    shell.cell("%%diel module b\npass")
    shell.cell("%%diel module other\n1 / 0")
    shell.cell(
        "n = 10\n%diel group g a --sweep x=1,two\n%diel group h b --members 2 --after g\n"
        "%diel boundary s --length $n --dtype int32 --points a[1]=0:6 b=4:$n --move a[1]:b"
    )
    assert shell.cell("%diel run b --set a.y=5").results == {
        "a": [(x, 5, points) for x in (1, "two") for points in (range(0), range(6))],
        "b": [None, None],
    }


def test_a_cell_can_run_at_once_and_leaves_the_declarations_alone(shell):
    shell.cell("%%diel module m\n1 / 0")
    run = shell.cell("%%diel run --size 3 --set n=2\ndef main(diel, n): return n * diel.rank")
    assert run.results == {"cell": [0, 2, 4]}
    assert list(shell.diel_notebook.flow.modules) == ["m"]


def test_declaring_again_replaces_and_remove_and_reset_forget(shell):
    for name, value in (("a", 1), ("a", 2), ("b", 3)):
        shell.cell(f"%%diel module {name}\ndef main(diel): return {value}")
    assert shell.cell("%diel run").results == {"a": [2], "b": [3]}
    shell.cell("%diel remove a")
    assert shell.cell("%diel run").results == {"b": [3]}
    with pytest.raises(dl.WorkflowError, match="nothing to run"):
        shell.cell("%diel reset\n%diel run")


def test_the_magic_sees_a_functions_local_variables(shell):
    shell.cell("%%diel module m\n" + ECHO)
    shell.cell("def study(x):\n    run = %diel run --set x=$x\n    return run.results['m']")
    assert shell.cell("study(4)") == [{"x": 4}]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%diel rnu", "Did you mean 'run'"),
        ("%%diel module plate --sise 2\npass", "Did you mean '--size'"),
        ("%%diel module plate --size 0\npass", "at least 1, not 0"),
        ("%%diel module plate --size four\npass", "not 'four'"),
        ("%%diel module plate --size $nn\npass", "'nn' is not defined"),
        ("%%diel module plate\nx = 1\nif x\n    pass", "cell 3, line 3: .* syntax error"),
        ("%%diel module plate --set nn=2\ndef main(diel, n=1): pass", "Did you mean 'n'"),
        ("%%diel module plate --set n\npass", "KEY=VALUE"),
        ("%%diel module plate --set n=[1\npass", "a closing ] is missing"),
        (r"%diel module say --command 'echo it\'s'", "Put double quotes around"),
        ("%diel module plate", "two %"),
        ("%%diel group g plate\npass", "one %"),
        ("%diel group g plat", "Did you mean 'plate'"),
        ("%diel group g plate --after plat", "Did you mean 'plate'"),
        ("%diel group g plate --sweep n=range(3)", "not a list"),
        ("%diel boundary b --length 5 --points plate=0:6", "outside"),
        ("%diel run plat", "Did you mean 'plate'"),
        ("%diel run --size 2", "belongs on"),
        ("%diel run --timeout soon", "number of seconds"),
        ("%diel start --workers 0", "at least 1"),
    ],
)
def test_a_mistake_is_explained_at_its_cell_and_changes_nothing(shell, cell, message):
    shell.cell("%%diel module plate\npass")
    shell.cell("%diel group g plate")
    flow = shell.diel_notebook.flow
    before = dict(flow.modules), dict(flow.groups)
    with pytest.raises(dl.WorkflowError, match=message):
        shell.cell(cell)
    assert (flow.modules, flow.groups, flow.boundaries) == (*before, {})


def test_an_error_shows_none_of_our_frames(shell, capsys):
    shell.run_cell("%%diel run\n1 / 0", store_history=True)
    shown = "".join(capsys.readouterr())
    assert "cell 1, line 2" in shown and "diel_ipy" not in shown


def test_every_command_has_help(shell, capsys):
    shell.cell("%diel --help")
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]]
    assert {"module", "group", "boundary", "run", "start", "stop", "status"} <= set(names)
    for name in names:
        shell.cell(f"%diel {name} --help")
        assert capsys.readouterr().out.startswith(f"usage: %diel {name}")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("%diel bou", "boundary"),
        ("%%diel module x --si", "--size"),
        ("%diel group g pla", "plate"),
        ("run = %diel run --ke", "--keep-going"),
    ],
)
def test_tab_completes_commands_options_and_names(shell, line, expected):
    shell.cell("%%diel module plate\npass")
    with provisionalcompleter():
        assert expected in [found.text for found in shell.Completer.completions(line, len(line))]


def test_start_twice_gives_one_cluster_and_a_run_starts_one_after_a_stop(shell, cluster, capsys):
    pids = cluster.start().status().pids
    shell.cell("%diel start --workers 4\n%diel start\n%diel status")
    assert shell.diel_notebook.cluster.status().pids == pids
    assert capsys.readouterr().out.count("The cluster has 4 workers") == 3
    shell.cell("%diel stop\n%diel status")
    assert "No cluster is running" in capsys.readouterr().out
    assert shell.cell("%%diel run --size 2\npass").state == "done"
    assert shell.diel_notebook.cluster.workers == 2


def test_a_background_run_returns_at_once_and_can_be_cancelled(shell):
    run = shell.cell("%%diel run --background\nwhile True: pass")
    shell.cell("%%diel run\npass")
    assert run.state == "running"
    shell.cell("%diel cancel")
    assert run.state == "cancelled"


@pytest.mark.parametrize("word", ["f", "$f", "{f}", "{lambda diel: 7}"])
def test_a_function_is_named_in_any_of_the_ways_of_a_value(shell, word):
    shell.cell(f"def f(diel): return 7\n%diel module m --function {word}")
    assert shell.cell("%diel run --quiet").results["m"] == [7]
