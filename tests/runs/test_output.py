import sys

import pytest
from support import one_module, until

from diel_ipy.records.transcript import Transcript


def test_prints_are_marked_by_module_and_rank(cluster, capsys):
    code = "import sys\nprint('héllo', diel.rank)\nprint('oh', file=sys.stderr, end='')"
    cluster.run(one_module(code, 2))
    out, err = capsys.readouterr()
    assert sorted(out.splitlines()) == ["m[0] | héllo 0", "m[1] | héllo 1"]
    assert sorted(err.splitlines()) == ["m[0] | oh", "m[1] | oh"]


def test_output_of_c_and_of_children_appears_while_the_module_runs(cluster):
    code = """
        import ctypes, os
        ctypes.CDLL(None).printf(b"from C\\n")
        os.system("echo from a child; printf '\\\\377\\\\n'")
        diel.tuples.take("seen")
    """
    run = cluster.submit(one_module(code))
    expected = {"m[0] | from C", "m[0] | from a child", "m[0] | \ufffd"}
    until(lambda: set(run.output.splitlines()) == expected)
    run.put("seen")
    assert run.wait().state == "done"


def test_c_code_that_holds_the_gil_can_print_more_than_a_pipe_holds(cluster):
    code = "import ctypes; ctypes.PyDLL(None).puts(b'x' * 5_000_000 + b'end')"
    assert cluster.run(one_module(code), timeout=20).output.endswith("xend\n")


def test_output_goes_on_after_a_child_has_reopened_it(cluster):
    code = (
        "import os; print(1); diel.tuples.take('go'); os.system('echo 2 > /dev/stdout'); print(3)"
    )
    run = cluster.submit(one_module(code))
    until(lambda: run.output)
    run.put("go")
    assert run.wait().output == "m[0] | 1\nm[0] | 2\nm[0] | 3\n"


def test_a_flood_keeps_its_start_and_end_and_says_how_much_was_cut(cluster):
    text = cluster.run(one_module("for n in range(300_000): print(n)")).output
    lines = text.splitlines()
    assert lines[:2] == ["m[0] | 0", "m[0] | 1"] and lines[-1] == "m[0] | 299999"
    assert len(lines) < 3000
    cut = sum(int(line.split()[1].replace(",", "")) for line in lines if "output cut" in line)
    shown = sum(len(line) - len("m[0] | ") + 1 for line in lines if line.startswith("m[0]"))
    assert abs(cut + shown - sum(len(f"{n}\n") for n in range(300_000))) < 10


def test_what_is_displayed_reaches_the_cell_in_order(shell):
    from IPython.utils.capture import capture_output

    with capture_output() as captured:
        shell.cell(
            "%%diel run --quiet\nimport matplotlib.pyplot as plt\n"
            "from IPython.display import HTML\n"
            "display(HTML('<b>hi</b>'))\nplt.plot([1, 2])\nplt.show()\nplt.plot([2, 1]);"
        )
    html, *figures = [output.data for output in captured.outputs if "Run " not in str(output.data)]
    assert html["text/html"] == "<b>hi</b>"
    assert ["image/png" in figure for figure in figures] == [True, True]
    assert captured.stdout.count("cell[0] |") == 3
    assert "mpi4py.MPI" not in sys.modules


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([("a", "one"), ("a", " two\n")], "a | one two\n"),
        ([("a", "one"), ("b", "two\n")], "a | one\nb | two\n"),
        ([("a", "1%\r2%\r\n")], "a | 1%\ra | 2%\n"),
    ],
)
def test_lines_of_different_ranks_never_run_together(writes, expected):
    transcript = Transcript()
    for source, text in writes:
        transcript.add(source, "stdout", text)
    assert transcript.text() == expected
