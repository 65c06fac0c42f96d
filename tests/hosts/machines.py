"""Two SSH hosts, "ant" and "bee", each in namespaces of its own.

They see the system, the Python environment and the package, and one folder that is meant to be
shared. Their /tmp, /dev/shm, home and working folders are their own. A bridge in a third namespace
joins them to the tests, on a subnet that no other session of tests has. All of it ends with the
processes that hold the namespaces, which end when the tests do, in whatever way.
"""

import contextlib
import ipaddress
import os
import random
import shlex
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import ROOT, missing, program, until

NAMES = ("ant", "bee")
_FIRST = ipaddress.IPv4Address("198.18.0.0")  # reserved for tests of networks


def _run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


class Namespaces:
    def __init__(self, kinds, script="true"):
        script = f"set -e\n{script}\necho ready\nexec bash -c 'read -r _'"
        self._holder = subprocess.Popen(
            [program("unshare"), *kinds, "--pid", "--fork", "--kill-child", "bash", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            cwd="/",
        )
        if self._holder.stdout.readline() != b"ready\n":
            self.kill()
            missing("namespaces cannot be made here")
        self._init = psutil.Process(self._holder.pid).children()[0]
        self.pid = self._init.pid
        self.enter = [program("nsenter"), f"--target={self.pid}", "--all"]

    def sh(self, script):
        """Run shell lines inside, and return their output."""
        return _run(*self.enter, "sh", "-ec", script)

    def kill(self):
        """Pull the plug."""
        with self._holder:
            self._holder.kill()


class Host(Namespaces):
    def __init__(self, name, address, shared):
        self.name, self.address, self._daemons = name, str(address), []
        seen = sorted({Path(sys.prefix), Path(sys.base_prefix), ROOT / "diel_ipy", shared})
        own = {"/tmp", "/var/tmp", "/dev/shm", "/run", tempfile.gettempdir(), Path.home(), ROOT}
        lines = [["hostname", name], ["mount", "-t", "tmpfs", "tmpfs", "/mnt"]]
        for number, path in enumerate(seen):
            lines += [["mkdir", f"/mnt/{number}"], ["mount", "--bind", path, f"/mnt/{number}"]]
        for path in sorted(map(Path, own)):
            lines += [["mkdir", "-p", path], ["mount", "-t", "tmpfs", "tmpfs", path]]
        for number, path in enumerate(seen):
            lines += [["mkdir", "-p", path], ["mount", "--bind", f"/mnt/{number}", path]]
        lines += [["mount", "--bind", shared / "hosts", "/etc/hosts"], ["mkdir", "/run/sshd"]]
        lines += [["mount", "--bind", shared / "ssh_config", "/etc/ssh/ssh_config"]]
        script = "\n".join(shlex.join(map(str, line)) for line in lines)
        super().__init__(["--net", "--uts", "--ipc", "--mount", "--mount-proc"], script)

    def start(self, *command, **options):
        """Run a daemon, in the foreground, for as long as the host lives."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        command = [*self.enter, *map(str, command)]
        self._daemons.append(subprocess.Popen(command, start_new_session=True, **quiet, **options))

    def path(self, path):
        """Return where the tests find one of this host's files."""
        return Path(f"/proc/{self.pid}/root{path}")

    def processes(self, *words):
        """Return the live processes of this host that have any of `words` in their command."""
        found, ours = [], os.readlink(f"/proc/{self.pid}/ns/pid")
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                here = os.readlink(f"/proc/{process.pid}/ns/pid") == ours
                if here and any(word in " ".join(process.cmdline()) for word in words or [""]):
                    found.append(process)
        return found

    def listens(self, port):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, port)) == 0

    def kill(self):
        super().kill()
        for daemon in self._daemons:
            daemon.wait()


class Hosts:
    """`hosts.options()` are the options of `Cluster` or `add_site`, and `hosts["ant"]` is one."""

    def __init__(self, stack):
        sshd = Path(program("ssh")).parents[1] / "sbin/sshd"
        if os.geteuid() or not sshd.exists():
            missing("test hosts need root, and openssh-server")
        self.shared = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
        switch = Namespaces(["--net"])
        stack.callback(switch.kill)
        subnet = self._plug_in(switch)
        self.address = str(subnet + 1)
        """The tests' own, as the hosts reach it."""
        addresses = {name: subnet + 2 + number for number, name in enumerate(NAMES)}
        self._write_settings(addresses)
        self._hosts = {}
        for name, address in addresses.items():
            host = self._hosts[name] = Host(name, address, self.shared)
            stack.callback(host.kill)
            pair = f"{name} netns {switch.pid} type veth peer name eth0 netns {host.pid}"
            _run("ip", "link", "add", *pair.split())
            switch.sh(f"ip link set {name} master bridge0 up")
            host.sh(f"ip link set lo up; ip addr add {address}/29 dev eth0; ip link set eth0 up")
            host.start(sshd, "-D", "-f", self.shared / "sshd_config")
        until(lambda: all(host.listens(22) for host in self))

    def __getitem__(self, name):
        return self._hosts[name]

    def __iter__(self):
        return iter(self._hosts.values())

    def options(self, hosts="ant,bee", **more):
        ssh_options = ["-F", str(self.shared / "ssh_config")]
        return {"launcher": "ssh", "hosts": hosts, "ssh_options": ssh_options, **more}

    def _plug_in(self, switch):
        """Take a free subnet. The name of the link is the lock on it."""
        for number in random.SystemRandom().sample(range(2**14), 20):
            link, subnet = f"diel{number}", _FIRST + 8 * number
            command = f"link add {link} type veth peer name tests netns {switch.pid}"
            if not subprocess.run(
                [program("ip"), *command.split()], capture_output=True
            ).returncode:
                _run("ip", "addr", "add", f"{subnet + 1}/29", "dev", link)
                _run("ip", "link", "set", link, "up")
                switch.sh("ip link add name bridge0 up type bridge")
                switch.sh("ip link set tests master bridge0 up")
                return subnet
        return missing("a veth pair cannot be made here")

    def _write_settings(self, addresses):
        key = self.shared / "key"
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        files = {
            "hosts": ["127.0.0.1 localhost", *(f"{a} {name}" for name, a in addresses.items())],
            "known_hosts": [f"* {key.with_suffix('.pub').read_text()}"],
            "sshd_config": [f"HostKey {key}", f"AuthorizedKeysFile {key}.pub", "StrictModes no"],
            "ssh_config": [
                f"IdentityFile {key}\nIdentitiesOnly yes",
                f"UserKnownHostsFile {self.shared}/known_hosts\nUpdateHostKeys no",
                *(f"Host {name}\n  HostName {address}" for name, address in addresses.items()),
            ],
        }
        files["sshd_config"].append("PasswordAuthentication no")
        for name, lines in files.items():
            (self.shared / name).write_text("\n".join([*lines, ""]))


@pytest.fixture(scope="session")
def hosts():
    """Shared by all tests."""
    with contextlib.ExitStack() as stack:
        yield Hosts(stack)


@pytest.fixture
def own_hosts():
    """For a test that kills or cuts off a host."""
    with contextlib.ExitStack() as stack:
        yield Hosts(stack)
