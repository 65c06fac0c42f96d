import signal

import pytest
from hypothesis import HealthCheck, settings
from support import by_value, one_module

pytest_plugins = ["diel_ipy.testing", "hosts.machines", "hosts.slurm", "pytester"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for module in {item.module for item in items}:
        by_value(module.__name__)


@pytest.fixture(scope="session", autouse=True)
def _own_history(tmp_path_factory):
    """No test may write to the user's own job database."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIEL_HISTORY", str(tmp_path_factory.mktemp("history") / "history.sqlite"))
        yield


@pytest.fixture(scope="session")
def cluster(_diel_shared_cluster):
    """Four real workers, shared by all tests."""
    return _diel_shared_cluster


@pytest.fixture(autouse=True)
def _cancel_leftover_runs(request):
    shared = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if shared:
        shared.cancel_all()


@pytest.fixture
def ranks(cluster):
    """Run one function, or the text of a cell, as module "m", and return each rank's result."""

    def run(code, size=1, **options):
        return cluster.run(one_module(code, size), **options).results["m"]

    return run


@pytest.fixture
def shell(cluster):
    """An IPython shell with the magics loaded, on the shared cluster. `shell.cell(text)` runs a
    cell, and returns its value or raises its error."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "diel_ipy")
    shell.diel_notebook.replace_cluster(cluster)

    def cell(text):
        outcome = shell.run_cell(text, store_history=True)
        outcome.raise_error()
        return outcome.result

    shell.cell = cell
    yield shell
    if shell.diel_notebook.cluster is not cluster:
        shell.diel_notebook.replace_cluster(None)
        cluster.start()
    shell.restore_sys_module_state()
    shell.cleanup()
    InteractiveShell.clear_instance()
