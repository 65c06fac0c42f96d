"""Run the course's notebooks, and store their outputs: `refresh.py [NUMBER]...`.

The pictures show times, so use a machine that is otherwise idle.
"""

import base64
import io
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))

# The machine view draws the host's name into its picture, where no later edit could reach it.
_NAMELESS = "import socket\nsocket.gethostname = lambda: 'localhost'\n"


def client(notebook, folder):
    """Return what runs `notebook` in `folder`, on this Python."""
    resources = {"metadata": {"path": folder}}
    return NotebookClient(
        notebook,
        resources=resources,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def pictures(notebook):
    return [output.data for output in outputs(notebook) if "image/png" in output.get("data", ())]


def smaller(png):
    picture = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    few = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    few.save(file := io.BytesIO(), "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(path):
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(_NAMELESS)
        private = {"PYTHONPATH": folder, "DIEL_HISTORY": f"{folder}/history.sqlite"}
        client(notebook, folder).execute(env={**os.environ, **private, "IPYTHONDIR": folder})
    for data in pictures(notebook):
        data["image/png"] = smaller(data["image/png"])
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    by_number = {path.name[:2]: path for path in NOTEBOOKS}
    numbers = [word.zfill(2) for word in sys.argv[1:]] or list(by_number)
    if unknown := [number for number in numbers if number not in by_number]:
        sys.exit(f"There is no notebook {unknown[0]}. Choose from {', '.join(by_number)}.")
    for path in map(by_number.get, numbers):
        refresh(path)
        print(f"{path.name}: {path.stat().st_size // 1000} kB", flush=True)
