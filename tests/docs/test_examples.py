"""Each page's examples, from top to bottom, in one shell and an empty folder."""

import ast
import os
import re
import subprocess
import sysconfig
import tomllib
from pathlib import Path

import pytest
from docs.examples import PAGES, examples
from IPython.core.inputtransformer2 import TransformerManager
from support import LESSON, ROOT, program

import diel_ipy as dl
from diel_ipy import magics
from diel_ipy.magics.words import split
from diel_ipy.workflow.cfg import syntax

SHELLS = ("sh", "bash")


def is_run(example):
    return example.language in ("python", *SHELLS) and example.mark in ("", "raises")


def run_script(text):
    if re.search(r"\b(mpi)?cc\b", text):
        program("cc")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", text],
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(is_run, examples(page)))], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_is_shown(page, shell, cluster, tmp_path, capsys):
    shell.user_ns["cluster"] = cluster
    printed = ""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        for example in examples(page):
            if example.mark == "file":
                Path(example.detail).parent.mkdir(exist_ok=True)
                Path(example.detail).write_text(example.text)
            elif example.mark == "output":
                for line in example.text.splitlines():
                    assert line in printed.splitlines(), f"{example.place} got:\n{printed}"
            elif example.mark == "raises":
                with pytest.raises(dl.DielError) as caught:
                    shell.cell(example.text)
                printed = f"{caught.typename}: {caught.value}"
            elif is_run(example) and example.language in SHELLS:
                printed = run_script(example.text)
            elif is_run(example):
                capsys.readouterr()
                shell.cell(example.text)
                printed = capsys.readouterr().out


def parse_cell(text):
    for line in re.findall(r"^(?:\w+ = )?%%?diel (.*)", text, re.MULTILINE):
        magics.all_commands().read(split(line))
    body = text.partition("\n")[2] if text.startswith("%%diel") else text
    ast.parse(TransformerManager().transform_cell(body))


def parse_script(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"^make ([\w-]+)", text, re.MULTILINE)) <= set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_is_labelled_and_parses(page, tmp_path):
    for example in examples(page):
        assert example.mark in ("", "file", "output", "raises", "not run"), example.place
        assert bool(example.detail) == (example.mark in ("file", "not run")), example.place
        if example.language == "python":
            parse_cell(example.text)
        elif example.language in SHELLS:
            parse_script(example.text)
        elif example.language == "toml":
            tomllib.loads(example.text)
        elif example.language == "cfg":
            (tmp_path / "example.cfg").write_text(example.text)
            syntax.parse(tmp_path / "example.cfg")
        else:
            assert example.language == "text" or example.mark == "file", example.place


def test_the_readme_has_the_lesson_that_is_recorded_and_checked():
    assert [one.text for one in examples(PAGES[0]) if one.language == "python"] == LESSON
