"""Which cores a host's workers are bound to."""

from __future__ import annotations

from collections.abc import Collection


def cpus_for(
    workers: int, sockets: list[list[list[int]]], allowed: Collection[int], quota: int
) -> list[set[int]]:
    """Return each worker's CPUs: a whole core, filling one socket after another, or failing that
    one hardware thread. Return none if they would have to share.
    """
    cores = [{cpu for cpu in core if cpu in allowed} for socket in sockets for core in socket]
    cores = [core for core in cores if core]
    shares = cores if workers <= len(cores) else [{cpu} for core in cores for cpu in sorted(core)]
    return shares[:workers] if workers <= min(len(shares), quota) else []
