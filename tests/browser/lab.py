"""A JupyterLab server on loopback, and notebooks in Chromium that are driven as a person would."""

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

LIMIT = 60_000
"""Milliseconds. It only ends a test that has failed."""
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


class Server:
    def __init__(self, folder, browser, address, token):
        self.folder, self._browser, self.address, self._token = folder, browser, address, token

    @contextlib.contextmanager
    def notebook(self, name, application="lab"):
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        empty = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": kernel}
        )
        nbformat.write(empty, self.folder / name)
        context = self._browser.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(LIMIT)
        route = f"lab/workspaces/{Path(name).stem}/tree" if application == "lab" else "notebooks"
        notebook = Notebook(context.new_page(), self.folder / name)
        try:
            notebook.open(f"{self.address}{route}/{name}?token={self._token}")
            yield notebook
            notebook.command("notebook:shutdown-kernel")
        finally:
            context.close()


class Notebook:
    def __init__(self, page, path):
        self.page, self._path = page, path
        self._cells, self.requests, self.errors = 0, [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, address):
        self.page.goto(address)
        self.page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
                ?.status === "idle" && !document.querySelector("#jupyterlab-splash")"""
        )
        self.page.evaluate("() => jupyterapp.shell.collapseLeft()")

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])

    def start(self, source):
        """Run `source` in a new last cell, and return that cell without waiting for it."""
        self._cells += 1
        self.page.evaluate(
            """([source, number]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                const { sharedModel } = notebook.model;
                sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
                const index = (notebook.activeCellIndex = sharedModel.cells.length - 1);
                notebook.widgets[index].node.dataset.number = number;
                notebook.scrollToItem(index);
            }""",
            [source, self._cells],
        )
        self.command("notebook:run-cell")
        return self.page.locator(f".jp-Cell[data-number='{self._cells}']")

    def finish(self, cell):
        expect(cell.locator(".jp-InputPrompt")).to_contain_text(re.compile(r"\d"))
        # JupyterLab fills in a stream's text on a later animation frame.
        streams = cell.locator(".jp-RenderedText[data-mime-type$='stdout']")
        expect(streams.filter(has_not_text=re.compile(r"\S"))).to_have_count(0)
        return cell

    def run(self, source):
        """Run `source` to its end, and return what it printed."""
        cell = self.finish(self.start(source))
        assert not cell.locator("[data-mime-type$='stderr']").filter(has_text="Error").count(), (
            cell.inner_text()
        )
        return "".join(cell.locator(".jp-OutputArea-output").all_text_contents()).strip()

    def interrupt_if_busy(self):
        if self.page.locator(".jp-InputPrompt", has_text="*").count():
            self.command("notebook:interrupt-kernel")
            expect(self.page.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)

    def clear(self):
        self.page.evaluate(
            """() => {
                const { sharedModel } = jupyterapp.shell.currentWidget.content.model;
                sharedModel.deleteCellRange(1, sharedModel.cells.length);
            }"""
        )

    def saved(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self._path, 4)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(
            f"body[data-jp-theme-name='JupyterLab {name}']", state="attached"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


@contextlib.contextmanager
def serve(folder, chromium):
    """Start a server that keeps all its files in `folder`, and a browser for it."""
    expect.set_options(timeout=LIMIT)
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    homes += ("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR")
    environment = {**os.environ, **{name: str(folder / name.lower()) for name in homes}}
    environment.pop("PYTEST_CURRENT_TEST", None)
    for name, settings in SETTINGS.items():
        path = folder / "jupyterlab_settings_dir" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--port=0"]
    command += ["--ip=127.0.0.1", f"--IdentityProvider.token={token}", "--expose-app-in-browser"]
    command += ["--JupyterNotebookApp.expose_app_in_browser=True", "--LabApp.news_url=None"]
    command += ["--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
            yield Server(folder, browser, _address(folder, server), token)
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(folder, server):
    record = folder / "jupyter_runtime_dir" / f"jpserver-{server.pid}.json"
    while server.poll() is None:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(record.read_text())["url"]
        time.sleep(0.05)
    raise RuntimeError((folder / "server.log").read_text())
