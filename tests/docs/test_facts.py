"""What the manual states in its own words, beside the code that it describes."""

import re
import tomllib

import pytest
from docs.examples import PAGES
from support import ROOT

from diel_ipy import errors
from diel_ipy.cluster import cluster, limits, served_files
from diel_ipy.engine.staging import cache
from diel_ipy.executive import batches, pool, setbacks, tuple_space
from diel_ipy.jacobi import solver
from diel_ipy.records import mirror
from diel_ipy.transport import link
from diel_ipy.workflow import module_checks, planner
from diel_ipy.workflow.cfg import syntax

LIMITS = {
    "Ranks of a module": f"{module_checks.MAX_SIZE:,},",
    "Boundaries": f"{planner.MAX_CHANNELS // 2:,} pairs",
    "A `.cfg` file": f"{syntax.MAX_CHARACTERS:,} characters",
    "Brackets": f"{syntax.MAX_NESTING} deep",
    "Includes": f"{syntax.MAX_INCLUDES:,}, nested {syntax.MAX_INCLUDE_DEPTH} deep",
    "Workers": f"{limits.WORKER_MEMORY // 10**6} MB each and {limits.BASE_MEMORY // 10**6} MB",
    "Sites": f"{cluster.MAX_SITES}.",
    "Wall time": f"last {pool.LAST_MINUTE:g} s",
    "Forming a ring": f"{setbacks.ATTEMPTS} attempts",
    "A link": f"{link.DIAL_LIMIT:g} s to answer",
    "Files brought": f"{served_files.MOST_FILES:,}.",
    "A host's cache": f"{cache.LIMIT // 2**30} GiB",
    "Tuple space": f"{tuple_space.OVERHEAD} bytes",
    "Steps in a pass": f"{solver.MOST_STEPS_PER_PASS},",
    "`run.decisions`": f"{mirror.DECISIONS:,}.",
    "Results on a worker": f"{batches.SECONDS * 1000:g} ms",
}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("row", LIMITS)
def test_a_stated_limit_is_that_of_the_code(row):
    (line,) = (line for line in page("limits.md").splitlines() if line.startswith(f"| {row}"))
    assert f" {LIMITS[row]}" in line


def test_the_changelog_begins_with_the_version_that_is_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    versions = re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"))
    assert versions[0] == project["version"]


def test_every_error_has_a_cure():
    rows = re.findall(r"^\| `(\w+Error)` \|.+\|.+\|$", page("errors.md"), re.MULTILINE)
    assert set(rows) == {name for name in vars(errors) if name.endswith("Error")} - {"DielError"}


def test_the_readme_links_to_every_page_and_to_nothing_that_is_missing():
    links = re.findall(r"\]\(([^)#:]+)[)#]", PAGES[0].read_text(encoding="utf-8"))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert {f"docs/{one.name}" for one in PAGES[1:]} <= set(links)


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", page("architecture.md"))
    folders = (ROOT, ROOT / "diel_ipy", ROOT / "diel_ipy" / "executive")
    lacking = {name for name in named if not any((one / name).exists() for one in folders)}
    assert named
    assert lacking <= {"site/", "jacobi/__pycache__"}
