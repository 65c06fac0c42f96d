"""Each form of the package, installed outside the checkout.

One environment serves two purposes: the wheel gets the oldest Python and dependencies, the source
distribution the newest, and the git URL the Python that runs the tests.
"""

import json
import shutil
import sys
import zipfile

import pytest
from installing.environments import PROJECT, PYTHONS, Account, conda_python, output, uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from PIL import Image

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]
each_form = pytest.mark.parametrize("form", ["oldest_wheel", "newest_sdist", "git_url"])

SUBSET = [
    # ipyparallel, MPI, ZeroMQ and psutil
    "cluster/test_in_a_kernel.py",
    "runs/test_textbook_mpi.py",
    "runs/test_tuples.py",
    # Python's frames, bytecode and argparse; cloudpickle, IPython and threadpoolctl
    "runs/test_notebook_values.py",
    "runs/test_ordinary_code.py",
    "runs/test_failures.py::test_a_typo_on_one_rank_ends_the_run_with_the_users_frames",
    "runs/test_failures.py::test_a_segfault_names_module_rank_signal_and_line",
    "magics/test_magics.py",
    # NumPy, h5py, Lark, Matplotlib and Pillow
    "arrays/test_arrays.py",
    "storage/test_saved_runs.py",
    "cfg/test_syntax.py",
    "views/test_colours.py",
    "views/test_views.py::test_widgets_save_their_pictures_and_a_run_its_trace",
    # JupyterLab, ipykernel and the widgets
    "browser/test_panel.py::test_the_picture_changes_and_the_buttons_work_while_the_cell_blocks",
]
# The second compares with bare mpiexec, which under MPICH 4.3 crawls when ranks share a core.
TOO_SLOW = "over_2_gib or a_program_runs_unchanged"


def shipped(folder):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {
        str(name): (folder / name).read_bytes()
        for name in names
        if "__pycache__" not in name.parts and not name.name.startswith(".")
    }


def versions(account):
    listed = json.loads(uv("pip", "list", "--format=json", "--python", account.python))
    return {canonicalize_name(package["name"]): package["version"] for package in listed}


def new_account(scratch, name, python, *options):
    uv("venv", "--python", python, *options, scratch / name)
    return Account(scratch / name, scratch / f"{name}-home")


def install(account, *words):
    uv("pip", "install", "--python", account.python, *words, cwd=account.home)


@pytest.fixture(scope="module")
def built(scratch, repository):
    """Build from a checkout in which the notebooks have been used."""
    used = shutil.copytree(repository, scratch / "used")
    for litter in (".ipynb_checkpoints/litter.ipynb", "diel-data/litter.h5"):
        (used / "notebooks" / litter).parent.mkdir(exist_ok=True)
        (used / "notebooks" / litter).touch()
    uv("build", "--sdist", "--wheel", "--out-dir", scratch / "dist", used)
    shutil.rmtree(used)
    return {path.suffix: path for path in (scratch / "dist").iterdir()}


@pytest.fixture(scope="module")
def oldest_wheel(scratch, repository, built):
    assert PROJECT["requires-python"] == f">={PYTHONS[0]}"
    python = conda_python(scratch / "oldest-python", f"{PYTHONS[0]}.0")
    account = new_account(scratch, "oldest", python)
    lowest = ["--resolution=lowest-direct", "--requirements", repository / "pyproject.toml"]
    install(account, *lowest, built[".whl"])
    return account


@pytest.fixture(scope="module")
def newest_sdist(scratch, built):
    account = new_account(scratch, "newest", conda_python(scratch / "newest-python", PYTHONS[-1]))
    install(account, "--upgrade", built[".gz"])
    return account


@pytest.fixture(scope="module")
def git_url(scratch, repository):
    account = new_account(scratch, "git", sys.executable, "--seed")
    install(account, "--requirements", repository / "pyproject.toml")  # uv has them in its cache
    output(account.python, "-m", "pip", "install", f"git+{repository.as_uri()}", cwd=account.home)
    return account


@pytest.fixture
def account(form, request):
    return request.getfixturevalue(form)


def test_the_wheel_holds_the_package_alone(built):
    names = zipfile.ZipFile(built[".whl"]).namelist()
    assert {name.split("/")[0] for name in names} == {
        "diel_ipy",
        f"diel_ipy-{PROJECT['version']}.dist-info",
    }


def test_every_lower_bound_is_the_version_that_is_tried(oldest_wheel):
    found = versions(oldest_wheel)
    for wanted in map(Requirement, PROJECT["dependencies"]):
        [bound] = [limit.version for limit in wanted.specifier if limit.operator == ">="]
        assert Version(found[wanted.name]) == Version(bound), wanted


@each_form
def test_the_source_widgets_types_and_notebooks_are_installed_and_no_litter(account, repository):
    [package] = account.prefix.glob("lib/*/site-packages/diel_ipy")
    course = {f"notebooks/{name}": data for name, data in shipped(repository / "notebooks").items()}
    installed, expected = shipped(package), shipped(repository / "diel_ipy") | course
    assert {"py.typed", "views/panel.js", "views/panel.css"} <= set(installed)
    assert set(installed) == set(expected)
    assert [name for name in expected if installed[name] != expected[name]] == []


@each_form
def test_the_demo_gives_the_reference_figures(account):
    printed = account.run("diel", "demo")
    assert "3,372" in printed and "0.009995330872591524" in printed
    with Image.open(account.home / "plate.png") as picture:
        assert len(picture.getcolors(10**6)) > 100


@each_form
def test_lab_opens_on_the_first_notebook_and_keeps_an_edited_one(account, repository):
    course, copies = shipped(repository / "notebooks"), account.home / "diel-notebooks"
    first = min(path.name for path in (repository / "notebooks").glob("*.ipynb"))
    with account.jupyter("diel", "lab") as server:
        server.check_opens_on(first)
    assert shipped(copies) == course

    edited = course[first] + b"\n"
    (copies / first).write_bytes(edited)
    with account.jupyter("diel", "lab"):
        assert shipped(copies) == {**course, first: edited}


@pytest.mark.parametrize("form", ["oldest_wheel", "newest_sdist"])
def test_the_tests_that_lean_on_dependencies_pass(account, scratch, repository):
    pins = account.home / "pins.txt"  # or pandas would bring a newer NumPy
    pins.write_text("\n".join(map("==".join, versions(account).items())))
    tools = ["hypothesis", "nbclient", "pandas", "playwright", "pytest", "pytest-timeout"]
    install(account, "--constraints", pins, *tools)
    # With no diel_ipy/ beside the tests, only the installed package can be imported.
    folder = scratch / f"{account.prefix.name}-tests"
    shutil.copytree(repository, folder, ignore=shutil.ignore_patterns(".git", "diel_ipy"))
    tests = [f"tests/{name}" for name in SUBSET]
    words = ["-q", "--tb=short", "-k", f"not ({TOO_SLOW})", f"--basetemp={folder}/tmp", *tests]
    print(account.run("python", "-m", "pytest", *words, cwd=folder))
