"""The nearest thing to Binder without a container engine: see docs/binder.md."""

import contextlib
import os
import pwd
import shutil
import time

import psutil
import pytest
from installing.environments import PROJECT, PYTHONS, Account, conda_python, output, uv
from packaging.requirements import Requirement
from support import ROOT, missing, program

NOTEBOOKS = sorted(path.relative_to(ROOT) for path in (ROOT / "notebooks").glob("*.ipynb"))
PYTHON = (ROOT / "binder" / "runtime.txt").read_text().strip().removeprefix("python-")
REPO2DOCKER = "jupyter-repo2docker==2026.4.0"
MEMORY = 2_000_000_000

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]


def confinement(user):
    """Return a command's prefix: as `user`, on one core, with a /dev/shm of 64 MB.

    All that the command starts stays its descendant, and ends with it.
    """
    mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
    words = [program("unshare"), "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    words += ["sh", "-c", mount, "sh", program("taskset"), "-c", str(max(os.sched_getaffinity(0)))]
    identity = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    return [*words, program("setpriv"), *identity, "--pdeathsig=keep"]


def memory(*roots):
    """Add up the proportional set sizes, which count a shared page once."""
    total = 0
    for root in roots:
        for process in root.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


@pytest.fixture(scope="module")
def visitor(scratch, repository):
    """Take the steps of repo2docker's Dockerfile. The repository is the user's home."""
    if os.geteuid() != 0:
        missing("only root can make namespaces and change user")
    user, image = pwd.getpwnam("nobody"), scratch / "binder"
    # Copies, since a change of owner would reach micromamba's cache through hard links.
    conda_python(image / "env", PYTHON, "--always-copy")
    account = Account(image / "env", shutil.copytree(repository, image / "home"))
    (image / "tmp").mkdir()
    output("chown", "-R", "-h", f"{user.pw_uid}:{user.pw_gid}", image)
    account.wrapper = confinement(user)
    account.variables["PATH"] = f"{account.prefix}/bin:{account.variables['PATH']}"
    account.variables["TMPDIR"] = str(image / "tmp")
    account.run("pip", "install", "--no-cache-dir", "--no-compile", "-r", "binder/requirements.txt")
    output(*account.wrapper, "binder/postBuild", cwd=account.home, env=account.variables)
    return account


@pytest.fixture(scope="module")
def server(visitor):
    with visitor.jupyter("jupyter-lab") as running:
        yield running


def test_repo2docker_plans_the_steps_that_are_taken_here(repository):
    words = ["--no-build", "--no-run", "--user-name=jovyan", "--user-id=1000", repository]
    dockerfile = uv("tool", "run", "--from", REPO2DOCKER, "repo2docker", *words)
    assert f"py-{PYTHON}-" in dockerfile.replace("-2e", ".").replace("-2d", "-")
    steps = ["src/ ${REPO_DIR}/", 'pip install --no-cache-dir -r "binder/requirements.txt"']
    places = [dockerfile.index(step) for step in (*steps, "RUN ./binder/postBuild")]
    assert places == sorted(places)


def test_all_that_is_installed_is_pinned_and_allowed(visitor):
    lines = (ROOT / "binder" / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    for wanted in map(Requirement, PROJECT["dependencies"]):
        assert pins[wanted.name] in wanted.specifier
    assert PYTHON in PYTHONS
    frozen = uv("pip", "freeze", "--python", visitor.python).splitlines()
    installed = dict(line.split("==") for line in frozen if "==" in line)
    assert {
        name: installed[name] for name in set(installed) - {"pip", "setuptools", "wheel"}
    } == pins


def test_the_visitor_is_not_root_and_has_one_core_and_a_small_shm(visitor):
    code = "print(os.getuid() > 0, len(os.sched_getaffinity(0)), shutil.disk_usage('/dev/shm')[0])"
    printed = visitor.run("python", "-c", f"import os, shutil; {code}")
    assert printed.split() == ["True", "1", str(64 * 2**20)]


def test_it_opens_on_the_first_notebook(server):
    server.check_opens_on(NOTEBOOKS[0])


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_beside_the_server_within_2_gb(visitor, server, notebook):
    peak = 0
    with visitor.started("jupyter-execute", "--timeout=600", notebook) as process:
        while process.poll() is None:
            peak = max(peak, memory(process, server.process))
            time.sleep(0.2)
    print(f"{notebook.stem}: {peak / 1e6:,.0f} MB")
    assert process.returncode == 0
    assert memory(server.process) < peak < MEMORY
