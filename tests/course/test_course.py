"""The notebooks: as they are stored, and as a student runs them."""

import re
import sys
import tempfile
from pathlib import Path

import nbformat
import pytest
from course.mistakes import MISTAKES, UNSOLVED
from course.refresh import FOLDER, NOTEBOOKS, client, outputs, pictures
from support import LESSON, ROOT

import diel_ipy as dl
from diel_ipy import course

TOLD = {
    1: ["I am rank 3 of 4", "ranks share no variables", "scatter (root 0)", "3.14159265358"],
    2: ["step 2,419", "after 2,419 steps, to the bit", "They part at seam 1,"],
    3: ["6 workers to run", "2 workers to run", "6 of 6 launches", "\nTrue\n", "13 of 13 launches"],
    4: ["'rows painted'"],
    5: ["41 of 41 launches"],
    6: ["metal: the error is divided by 3.9, and then by 4.0", "*,cyclic(4), on 2 ranks"],
    7: ["as 'visit' waits for workers", "\nTrue\n", "grow 'nimble'"],
    8: ["sea ran on local, and got 2.0", "land ran on far, and got 1.0", 'hears "yes"'],
    9: ["Did you mean 'count'?", "count[2] failed with NameError", "'subtotal': 24", "SIGSEGV"],
    10: ["[20.2721578252", '"distance": [20.2721578252', "distance returned [19.7201034497"],
}
"""What each notebook's prose relies on its cells to say."""
ERRORS = {9: ["WorkflowError", "ModuleError", "DeadlockError", "WorkerLostError"]}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def text(found):
    def told(output):
        plain = output.get("data", {}).get("text/plain")
        return output.get("text") or plain or "\n".join(output.get("traceback", ()))

    return "\n".join(map(told, found))


def solution(path):
    page = (FOLDER / "solutions" / f"{path.stem}.md").read_text(encoding="utf-8")
    [code] = re.findall(r"(?s)```python\n(.*?)\n```", page)
    return code


def assert_tells_its_story(notebook, number):
    found = outputs(notebook)
    assert [told for told in TOLD[number] if told not in text(found)] == []
    assert [output.ename for output in found if "ename" in output] == ERRORS.get(number, [])
    warnings = text(output for output in found if output.get("name") == "stderr").splitlines()
    assert [line for line in warnings if not line.startswith("diel: teaching switch")] == []
    assert {frozenset(data) for data in pictures(notebook)} == {
        frozenset({"image/png", "text/plain"})
    }
    exercise, check, _ = notebook.cells[-3:]
    assert exercise.metadata.tags == ["exercise"]
    assert text(check.outputs).startswith("✗ Not yet.") and UNSOLVED[number] in text(check.outputs)


def test_there_are_ten_notebooks_and_the_second_has_the_whole_lesson():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(1, 11))
    words = [cell.source.split() for cell in nbformat.read(NOTEBOOKS[1], 4).cells]
    assert all(cell.split() in words for cell in LESSON)


@each_notebook
def test_a_stored_notebook_reads_without_being_run_and_names_no_machine(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    assert_tells_its_story(notebook, int(path.name[:2]))
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 200_000
    said = text(outputs(notebook))
    for folder in (ROOT, Path.home(), sys.prefix, tempfile.gettempdir()):
        assert f"{folder}/" not in said
    assert set(re.findall(r"(?:host|workers on) ([\w.-]+?)[:,.]\s", said)) <= {"localhost"}
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\(([^)]+)\)", prose)
    assert f"solutions/{path.stem}.md" in links and all((FOLDER / to).exists() for to in links)


@each_notebook
def test_a_notebook_runs_to_its_end_and_its_check_tells_right_from_wrong(
    path, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # with it, ipykernel captures no child's output
    number, notebook, right = int(path.name[:2]), nbformat.read(path, 4), solution(path)
    stored, length = len(pictures(notebook)), len(notebook.cells)
    assert all(right.count(old) == 1 for old, _, _ in MISTAKES[number])
    for answer in [*(right.replace(old, new) for old, new, _ in MISTAKES[number]), right]:
        notebook.cells += map(nbformat.v4.new_code_cell, [answer, f"course.check({number})"])

    client(notebook, tmp_path).execute()

    *wrong, solved = (text(cell.outputs) for cell in notebook.cells[length + 1 :: 2])
    for mark, (_, _, hint) in zip(wrong, MISTAKES[number], strict=True):
        assert mark.startswith("✗ Not yet.") and hint in mark
    assert solved.startswith("✓ Solved.")
    del notebook.cells[length:]
    assert_tells_its_story(notebook, number)
    assert len(pictures(notebook)) == stored
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", range(1, 11))
def test_a_check_that_is_run_before_its_notebook_says_so(number, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mark = course.check(number)
    assert not mark and "Run the cells above this one first." in mark.text


def test_a_check_needs_a_notebook_and_the_number_of_one():
    with pytest.raises(dl.DielError, match="needs its notebook"):
        course.check(1)
    for number in (0, 11, "1", None):
        with pytest.raises(dl.DielError, match="numbered 1 to 10"):
            course.check(number)
