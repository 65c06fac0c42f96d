"""The manual, as MkDocs builds it in strict mode."""

import html
import importlib.util
import re
import subprocess
import sys

import pytest
from browser.lab import FLAGS
from playwright.sync_api import sync_playwright
from support import ROOT, missing, program

import diel_ipy as dl
from diel_ipy import cli, jacobi, magics, views


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if importlib.util.find_spec("mkdocs") is None:
        missing("mkdocs is not installed")
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize(("page", "family"), [("magics", magics), ("command", cli)])
def test_the_reference_has_every_command_and_option(site, page, family):
    text = html.unescape((site / f"{page}.html").read_text(encoding="utf-8"))
    sections = dict(re.findall(r"<h3[^>]*>(.*?)</h3>(.*?)(?=<h3|\Z)", text, re.DOTALL))
    for parser in family.all_commands().parsers.values():
        listed = re.findall(r"<td><code>(--[\w-]+)", sections[parser.prog])
        assert {"--help", *listed} == set(parser.options)


def test_the_reference_has_every_public_name(site):
    text = (site / "python.html").read_text(encoding="utf-8")
    described = set(re.findall(r'<h\d id="[\w.]*?(\w+)"', text))
    public = {*dl.__all__, *jacobi.__all__, *views.__all__}
    assert public - described == set()


def test_no_page_loads_anything_from_the_network(site):
    asked = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: asked.append(request.url))
        for path in site.glob("*.html"):
            page.goto(path.as_uri())
    assert (site / "manual.css").as_uri() in asked
    assert [url for url in asked if not url.startswith(("file:", "data:"))] == []
