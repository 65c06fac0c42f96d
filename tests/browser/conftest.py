import pytest
from browser.lab import serve
from support import program


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab"), program("chromium")) as running:
        yield running


@pytest.fixture(scope="module")
def _shared_notebook(server):
    with server.notebook("shared.ipynb") as notebook:
        notebook.run(
            "%load_ext diel_ipy\nimport numpy as np, threading\nfrom diel_ipy import views"
        )
        yield notebook


@pytest.fixture
def notebook(_shared_notebook, server):
    """An empty notebook in JupyterLab. Its kernel, and so its cluster, serves all tests."""
    _shared_notebook.page.mouse.move(0, 0)  # or it would point into the next test's pictures
    yield _shared_notebook
    _shared_notebook.interrupt_if_busy()
    _shared_notebook.run("get_ipython().diel_notebook.cluster.cancel_all()\n%diel reset")
    _shared_notebook.clear()
    own = (server.address, "blob:", "data:")
    assert [url for url in _shared_notebook.requests if not url.startswith(own)] == []
    errors, _shared_notebook.errors = _shared_notebook.errors, []
    assert [stack for stack in errors if "blob:" in stack] == []  # our modules are blobs
