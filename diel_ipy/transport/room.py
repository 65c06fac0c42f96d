"""Comparing a blocking collective's messages with their buffers, before Open MPI sees them.

It would report some that are too long as an unknown error, and hang on others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from diel_ipy.transport.buffers import capacities, capacity
from diel_ipy.transport.gate import Gate

_Sizes = dict[int, list[int]]
"""For each peer, the bytes of its messages in ascending order. A topology can repeat a peer."""


def _check_even(
    gate: Gate, raw: Any, name: str, call: str, sendbuf: Any, recvbuf: Any, root: int = 0
) -> None:
    """Raise on all ranks if one would be sent more than it has room for."""
    ranks, here = raw.size, is_root(raw, name, root)
    sent = room = None
    if recvbuf is not MPI.IN_PLACE and (here or name != "Gather"):
        room = capacity(recvbuf, 1 if name == "Scatter" else ranks)
    if sendbuf is MPI.IN_PLACE:
        sent = room
    elif here or name != "Scatter":
        sent = capacity(sendbuf, ranks if name in ("Scatter", "Alltoall") else 1, writing=False)

    def extremes(all_: list[Any]) -> list[Any]:
        most = max((sent for sent, _ in all_ if sent is not None), default=0)
        return [(most, min((room for _, room in all_ if room is not None), default=most))] * ranks

    most, least = gate.meet(call, (sent, room), extremes)
    if most > least:
        raise ValueError(f"in {call}, a rank sends {most:,} bytes to one with room for {least:,}")


def _check_uneven(
    gate: Gate, raw: Any, name: str, call: str, sendbuf: Any, recvbuf: Any, root: int = 0
) -> None:
    """The same, where each pair of ranks has a size of its own."""
    everyone: Sequence[int] = range(raw.size)
    sources, targets = raw.inoutedges if name.startswith("Neighbor") else (everyone, everyone)
    at_root = everyone if is_root(raw, name, root) else []
    if name == "Gatherv":
        sources, targets = at_root, [root]
    elif name == "Scatterv":
        sources, targets = [root], at_root
    form = name[-1] if name[-1] in "vw" else "even"
    sent = _sizes(sendbuf, targets, "whole" if "gather" in name.lower() else form)
    room = _sizes(recvbuf, sources, "whole" if name == "Scatterv" else form)
    if excess := gate.meet(call, (sent, room), lambda all_: [_excess(all_)] * len(all_)):
        raise ValueError(f"in {call}, {excess}")


def is_root(raw: Any, name: str, root: int) -> bool:
    if not 0 <= root < raw.size:
        raise ValueError(f"{name} has root {root}, but the ranks are 0 to {raw.size - 1}")
    return bool(raw.rank == root)


def _sizes(buf: Any, peers: Sequence[int], form: str) -> _Sizes:
    """A buffer that is in place, or that mpi4py is about to refuse, has none."""
    if not peers or buf is None or buf is MPI.IN_PLACE:
        return {}
    try:
        if form in ("v", "w"):
            sizes = capacities(buf, len(peers), typed=form == "w")
        else:
            sizes = [capacity(buf, 1 if form == "whole" else len(peers), False)] * len(peers)
        pairs = sorted(zip(peers, sizes, strict=True))
    except (TypeError, ValueError, AttributeError, BufferError):
        return {}
    found: _Sizes = defaultdict(list)
    for peer, size in pairs:
        if peer != MPI.PROC_NULL:
            found[peer].append(size)
    return dict(found)


def _excess(all_: list[tuple[_Sizes, _Sizes]]) -> str:
    for source, (sent, _) in enumerate(all_):
        for target, sizes in sent.items():
            for size, room in zip(sizes, all_[target][1].get(source, ()), strict=False):
                if size > room:
                    return (
                        f"rank {source} sends {size:,} bytes to rank {target},"
                        f" with room for {room:,}"
                    )
    return ""


CHECKS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("Gather", "Scatter", "Allgather", "Alltoall"), _check_even),
    **dict.fromkeys(("Gatherv", "Scatterv", "Allgatherv", "Alltoallv", "Alltoallw"), _check_uneven),
    **{
        f"Neighbor_all{n}": _check_uneven
        for n in ("gather", "gatherv", "toall", "toallv", "toallw")
    },
}
