import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import program


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The caller's folder. Like a notebook's, it can be imported from."""
    (folder := tmp_path / "study").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def write(home):
    def write(files):
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)

    return write


@pytest.fixture(scope="session")
def _built(tmp_path_factory):
    program("cc")
    built, source = tmp_path_factory.mktemp("c") / "sum", Path(__file__).with_name("sum_ranks.c")
    subprocess.run([Path(sys.prefix, "bin/mpicc"), source, "-o", built], check=True)
    return built


@pytest.fixture
def mpi_program(_built, home):
    """`./sum`, an MPI program of its own."""
    shutil.copy(_built, home)
