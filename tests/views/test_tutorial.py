import nbformat
from nbclient import NotebookClient
from support import LESSON, ROOT


def pictures(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return [output.data for output in outputs if "image/png" in output.get("data", ())]


def test_the_first_tutorial_runs_with_no_browser_and_leaves_stills(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "notebooks" / "01-jacobi.ipynb", 4)
    stored = len(pictures(notebook))
    words = [cell.source.split() for cell in notebook.cells]
    assert all(cell.split() in words for cell in LESSON)
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert [set(data) for data in pictures(notebook)] == [{"image/png", "text/plain"}] * stored
    assert stored == 4
    text = nbformat.writes(notebook)
    for told in ("step 2,419", "after 2,419 steps, to the bit", "They part at seam 1,"):
        assert told in text
