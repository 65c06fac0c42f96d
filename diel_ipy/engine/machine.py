"""What a rank can tell of its host and of its MPI, as plain data for the machine view."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from diel_ipy.engine.binding import own_cpus

_SETTINGS = ("UCX_TLS", "FI_PROVIDER", "I_MPI_FABRICS", "OMPI_MCA_pml", "OMPI_MCA_btl")
_SEGMENTS = re.compile(r"/SYSV|/dev/shm/(?:mpich|ucx_shm|sm_segment|vader_segment)")
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30}
_KINDS = {"Data": "d", "Unified": ""}
"""The caches that hold data, and how their names end."""


def describe(root: Path = Path("/")) -> dict[str, Any]:
    """Call it once MPI has started. What the system keeps to itself is left empty.

    `sockets` has each socket's cores, and each core's CPUs. `caches` has each kind's name, its
    bytes, and the CPUs that share each one of them. A container sees all of its host's CPUs, and
    `affinity` has those that this rank may use. `cpu` is the one that it is on.
    """
    from mpi4py import MPI

    affinity = own_cpus()
    vendor, version = MPI.get_vendor()
    maps = _read(root / "proc/self/maps")
    return {
        **hardware(root, affinity),
        "affinity": affinity,
        "cpu": _current_cpu(root),
        "library": f"{vendor} {'.'.join(map(str, version))}",
        "transport": transport(MPI.Get_library_version(), maps, os.environ),
    }


def hardware(root: Path, affinity: list[int]) -> dict[str, Any]:
    folder = root / "sys/devices/system/cpu"
    sockets: dict[str, list[list[int]]] = {}
    caches: dict[tuple[str, int], list[list[int]]] = {}
    placed: set[int] = set()
    cached: set[tuple[str, int]] = set()
    indices = sorted(path.name for path in (folder / f"cpu{affinity[0]}/cache").glob("index*"))
    for cpu in sorted({*_cpus(_read(folder / "online")), *affinity}):
        if cpu in placed:
            continue
        own = folder / f"cpu{cpu}"
        core = _cpus(_read(own / "topology/thread_siblings_list")) or [cpu]
        sockets.setdefault(_read(own / "topology/physical_package_id"), []).append(core)
        placed.update(core)
        for index in (index for index in indices if (index, cpu) not in cached):
            cache = own / "cache" / index
            sharing = _cpus(_read(cache / "shared_cpu_list")) or core
            cached.update((index, other) for other in sharing)
            size = re.fullmatch(r"(\d+)([KMG]?)", _read(cache / "size"))
            if size and (kind := _KINDS.get(_read(cache / "type"))) is not None:
                name = f"L{_read(cache / 'level')}{kind}"
                caches.setdefault((name, int(size[1]) * _UNITS.get(size[2], 1)), []).append(sharing)
    # Linux writes this file as it is read, and takes its time over each CPU.
    model = re.search(r"^model name\s*: (.*)", _read(root / "proc/cpuinfo", 1024), re.MULTILINE)
    return {
        "processor": model[1] if model else "",
        "sockets": list(sockets.values()),
        "caches": [(name, size, shared) for (name, size), shared in sorted(caches.items())],
    }


def transport(library: str, maps: str, environment: Mapping[str, str]) -> str:
    """MPI has no call for this, so it is read from the build, the settings and what is mapped."""
    found = []
    if device := re.search(r"Device:\s*(\w+):(\w+)", library):
        found.append(f"{device[1]}:{environment.get('MPIR_CVAR_CH4_NETMOD') or device[2]}")
    # Open MPI unloads the components that it has not chosen.
    for layer in ("pml", "mtl", "btl"):
        if loaded := sorted(set(re.findall(rf"/mca_{layer}_(\w+)\.so", maps))):
            found.append(f"{layer} {'/'.join(loaded)}")
    found += [f"{name}={environment[name]}" for name in _SETTINGS if environment.get(name)]
    if _SEGMENTS.search(maps):
        found.append("shared memory within a host")
    return ", ".join(found)


def _current_cpu(root: Path) -> int | None:
    fields = _read(root / "proc/thread-self/stat").rpartition(")")[2].split()
    return int(fields[36]) if len(fields) > 36 else None


def _cpus(listed: str) -> list[int]:
    """Read a list such as "0-3,8"."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", listed)
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]


def _read(path: Path, most: int = -1) -> str:
    try:
        with path.open("rb") as file:
            return file.read(most).decode(errors="replace").strip()
    except OSError:
        return ""
