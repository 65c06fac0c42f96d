"""Finding what a module imports, without running it."""

import importlib
import os
import sys
import textwrap

import numpy as np
import pytest

from diel_ipy.workflow.dependencies import Dependencies


def scan(source="", value=None):
    found = Dependencies(sys.path, os.getcwd())
    found.add_source(textwrap.dedent(source), "<cell 1>")
    found.add_value(value)
    found.settle()
    return sorted(map(os.path.relpath, found.files)), sorted(found.packages)


@pytest.mark.parametrize(
    "source",
    [
        "import absent",
        "import absent.inner as x",
        "from absent.inner import *",
        "def main(diel):\n import absent",
        "def work():\n import absent\ndef main(diel):\n return work()",
        "class A:\n def go(self):\n  import absent\nA().go()",
        "try:\n import other\nexcept ImportError:\n other = None\nimport absent\nprint(absent)",
        "for n in range(3):\n print(n)\nimport absent",
        "".join(f"x{n} = {n}.5\n" for n in range(300)) + "from absent import thing",
    ],
)
def test_an_import_that_is_certain_to_run_is_needed(source):
    assert scan(source) == ([], ["absent"])


@pytest.mark.parametrize(
    "source",
    [
        "import os, json.decoder, sys, diel_ipy",
        "try:\n import absent\nexcept ImportError:\n import other",
        "import contextlib\nwith contextlib.suppress(ImportError):\n import absent",
        "if TYPE_CHECKING:\n import absent",
        "def main(diel, gpu):\n if gpu:\n  import absent\n else:\n  import other",
        "def plot():\n import absent",
        "def plot():\n import absent\ntry:\n plot()\nexcept ImportError:\n pass",
        "import sys\nsys.path.append(somewhere)\nimport absent",
        "from . import absent",
    ],
)
def test_a_guarded_or_unused_import_is_not(source):
    assert scan(source) == ([], [])


def test_local_files_are_followed_through_cycles_packages_and_guards(write):
    write(
        {
            "a.py": "import b\ntry:\n import c\nexcept ImportError:\n pass",
            "b.py": "import a, numpy\nfrom pack import one\nimport space.used",
            "c.py": "import optional",
            "pack/__init__.py": "",
            "pack/one.py": "from .deep import two",
            "pack/deep/__init__.py": "",
            "pack/deep/two.py": "import absent",
            "pack/plugin.py": "import optional, broken",
            "pack/table.csv": "",
            "broken.py": "def (",
            "space/used.py": "",
            "space/unused.py": "",
            "unused.py": "",
        }
    )
    files, packages = scan("import a")
    assert files == [
        *("a.py", "b.py", "broken.py", "c.py", "pack/__init__.py", "pack/deep/__init__.py"),
        *("pack/deep/two.py", "pack/one.py", "pack/plugin.py", "space/used.py"),
    ]
    assert packages == ["absent", "numpy"]
    assert "a" not in sys.modules


def test_a_folder_that_the_code_puts_on_the_path_is_searched(write):
    write({"lib/extra.py": ""})
    assert scan("import sys\nsys.path.insert(0, 'lib')\nimport extra") == (["lib/extra.py"], [])


def test_values_bring_the_files_and_packages_that_they_come_from(write):
    write({"shapes.py": "class Box: ...", "tools.py": "def main(diel):\n import absent"})
    importlib.invalidate_caches()
    shapes, tools = map(importlib.import_module, ("shapes", "tools"))

    def notebooks():
        import other  # noqa: F401

    value = {"boxes": [shapes.Box()], "grid": np.zeros(3), "calls": (tools.main, notebooks)}
    assert scan(value=value) == (["shapes.py", "tools.py"], ["absent", "numpy", "other"])
