"""Which one of this machine's addresses a site's engines are to call back on."""

from __future__ import annotations

import contextlib
import socket
import subprocess

import psutil

from diel_ipy.cluster.launcher import LOOPBACK
from diel_ipy.cluster.setup import Setup
from diel_ipy.errors import ClusterError
from diel_ipy.transport.link import address_toward


def address_for(setup: Setup) -> str:
    if not setup.remote:
        return LOOPBACK
    if setup.address is None:
        return _towards_ssh_host(setup) if setup.launcher == "ssh" else _by_name()
    try:
        with socket.socket() as probe:
            probe.bind((setup.address, 0))
    except OSError:
        raise ClusterError(
            f"{setup.address} is not an address of this machine."
            f"\nIt has {', '.join(_own()) or 'only loopback'}."
        ) from None
    return setup.address


def _own() -> list[str]:
    found = (one for addresses in psutil.net_if_addrs().values() for one in addresses)
    return [a.address for a in found if a.family == socket.AF_INET and a.address[:4] != "127."]


def _by_name() -> str:
    """A cluster's nodes know its login node by its name."""
    own = _own()
    with contextlib.suppress(OSError):
        if (address := socket.gethostbyname(socket.gethostname())) in own:
            return address
    return own[0] if own else LOOPBACK


def _towards_ssh_host(setup: Setup) -> str:
    command = ["ssh", "-G", *setup.ssh_options, setup.hosts[0].name]  # it only reads its settings
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ClusterError(f"ssh cannot be run: {error}\nInstall OpenSSH's client.") from None
    if done.returncode:
        raise ClusterError(f"ssh refuses its options: {done.stderr.strip()[:300]}")
    settings = dict(line.partition(" ")[::2] for line in done.stdout.splitlines())
    with contextlib.suppress(OSError):
        address = address_toward(settings.get("hostname", ""))
        if address != LOOPBACK or len(setup.hosts) == 1:
            return address
    return _by_name()
