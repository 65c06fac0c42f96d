"""New Python environments, and commands in them that see nothing of the one that runs the tests."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request

import psutil
from support import ROOT, missing, program, until

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHONS = [c.split()[-1] for c in PROJECT["classifiers"] if ":: Python ::" in c]
_PASSED_ON = ("PIP_", "SSL_", "OPENBLAS_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "LANG")


def output(*command, **options):
    done = subprocess.run(command, text=True, capture_output=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-12_000:]}\n{done.stderr[-6_000:]}"
    return done.stdout


def uv(*words, **options):
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return output(
        shutil.which("uv", path=path) or missing("uv is not installed"), *words, **options
    )


def conda_python(prefix, version, *options):
    """Make an environment that has conda-forge's Python and pip."""
    create = [program("micromamba"), "create", "--quiet", "--yes", "--prefix", prefix, *options]
    output(*create, "--override-channels", "--channel=conda-forge", f"python={version}", "pip")
    return prefix / "bin" / "python"


class Account:
    """A user with an empty home, and the environment `prefix`, which is not activated."""

    def __init__(self, prefix, home):
        self.prefix, self.home, self.python = prefix, home, prefix / "bin" / "python"
        self.wrapper = []
        """What each command is started through."""
        self.variables = {k: v for k, v in os.environ.items() if k.upper().startswith(_PASSED_ON)}
        self.variables |= {"HOME": str(home), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        self.variables["CI"] = os.environ.get("CI", "")
        home.mkdir(exist_ok=True)

    def run(self, name, *words, cwd=None):
        return output(*self._command(name, words), cwd=cwd or self.home, env=self.variables)

    @contextlib.contextmanager
    def started(self, name, *words):
        """Run a command in the background. Its output is shown if the test fails."""
        command = self._command(name, words)
        process = psutil.Popen(command, cwd=self.home, env=self.variables, stdout=sys.__stderr__)
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    @contextlib.contextmanager
    def jupyter(self, name, *words):
        """Run a command that serves JupyterLab on loopback."""
        runtime = self.home / ".local/share/jupyter/runtime"
        with self.started(name, *words, "--no-browser", "--port=0") as process:

            def server():
                assert process.poll() is None, "JupyterLab has exited"
                for record in runtime.glob("jpserver-*.json"):
                    with contextlib.suppress(OSError, ValueError):
                        return Server(process, json.loads(record.read_text()))

            try:
                yield until(server, 180)
            finally:
                for record in runtime.glob("jpserver-*"):
                    record.unlink()

    def _command(self, name, words):
        return [*self.wrapper, self.prefix / "bin" / name, *words]


class Server:
    def __init__(self, process, record):
        self.process, self._record = process, record
        self.get("api/status")

    def get(self, route):
        """Return the route at which redirections end, and the text there."""
        address = f"http://127.0.0.1:{self._record['port']}/"
        headers = {"Authorization": f"token {self._record['token']}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(address + route, headers=headers)) as answer:
            return answer.url.removeprefix(address).partition("?")[0], answer.read().decode()

    def check_opens_on(self, notebook):
        route, page = self.get("")
        assert route == f"lab/tree/{notebook}"
        assert '"anywidget"' in page and "@jupyter-widgets/jupyterlab-manager" in page
        assert json.loads(self.get(f"api/contents/{notebook}")[1])["content"]["cells"]
