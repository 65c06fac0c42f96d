"""What each rank claims to send and to have room for in a collective, and whether the claims fit.

MPI takes that on trust. If they do not fit, MPICH cuts messages short in silence or aborts, and
Open MPI writes past the buffer or hangs.

Each claim has a mark, and the marks add up if all sizes match exactly. So ranks exchange one
number, and compare whole claims only when the sum is wrong.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from mpi4py import MPI

from diel_ipy.transport.buffers import REFUSALS, capacities, capacity

MODULUS = 2**64
Sizes = tuple[int, ...]
Edges = tuple[tuple[int, int], ...]
"""A peer and the bytes of a message, for each message. A topology can repeat a peer."""


class Claim(NamedTuple):
    """A size is in bytes, and is None if it does not apply or cannot be known."""

    mark: int
    alike: bool
    """Whether the marks of ranks that fit are all the same. If not, they cancel out."""
    same: int | Sizes | None = None
    """What must be equal on all ranks."""
    sent: int | Edges | None = None
    room: int | Edges | None = None

    def adds_up(self, total: int, ranks: int) -> bool:
        """Return whether `total`, the sum of all marks, is right. All ranks find the same."""
        return not (total - self.mark * ranks * self.alike) % MODULUS


NOTHING = Claim(0, True)
"""For a call without buffers."""


@lru_cache(maxsize=4096)
def mark_of(*facts: object) -> int:
    """Python's own hash is too nearly linear for sums of it to tell."""
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest())


def misfit(call: str, claims: Sequence[Claim]) -> str:
    """Say what is wrong, if anything.

    Only a message that goes straight to its rank may be shorter than its room. Ranks pass the
    others on in bundles, and would cut those in the wrong places.
    """
    sent = [claim.sent for claim in claims if isinstance(claim.sent, int)]
    room = [claim.room for claim in claims if isinstance(claim.room, int)]
    if sent and room and max(sent) > min(room):
        return f"in {call}, a rank sends {max(sent):,} bytes to one with room for {min(room):,}"
    if sent and room and min(sent) < max(room):
        return f"in {call}, a rank sends {min(sent):,} bytes to one that expects {max(room):,}"
    rooms = [_by_peer(claim.room) for claim in claims]
    for source, claim in enumerate(claims):
        for target, messages in _by_peer(claim.sent).items():
            for size, space in zip(messages, rooms[target].get(source, ()), strict=False):
                if size > space:
                    return (
                        f"in {call}, rank {source} sends {size:,} bytes to rank {target},"
                        f" with room for {space:,}"
                    )
    sizes = {claim.same for claim in claims} - {None}
    if len(sizes) > 1:
        shown = (f"{one:,}" if isinstance(one, int) else str(list(one or ())) for one in sizes)
        listed = " and ".join(sorted(shown, key=lambda text: (len(text), text))[:4])
        return f"{call} needs equal buffers on all ranks, not of {listed} bytes"
    return ""


def _by_peer(edges: int | Edges | None) -> dict[int, list[int]]:
    found = defaultdict(list)
    for peer, size in sorted(edges) if isinstance(edges, tuple) else ():
        found[peer].append(size)
    return found


@lru_cache(maxsize=256)
def equal(size: int | Sizes | None) -> Claim:
    return Claim(mark_of(size), True, size)


@lru_cache(maxsize=256)
def _even(sent: int | None, room: int | None) -> Claim:
    """For parts that are all of one size."""
    sizes = {sent, room} - {None}
    return Claim(mark_of(*sizes), len(sizes) < 2, None, sent, room)


@lru_cache(maxsize=32)
def _uneven(rank: int, sent: Edges, room: Edges, same: Sizes | None) -> Claim:
    sent, room = (tuple(e for e in edges if e[0] != MPI.PROC_NULL) for edges in (sent, room))
    mark = sum(mark_of(rank, peer, size) for peer, size in sent if size)
    mark -= sum(mark_of(peer, rank, size) for peer, size in room if size)
    return Claim(mark % MODULUS, False, same, sent, room)


def size_in(buf: Any, shares: int = 1) -> int | None:
    """Return the bytes of one of a buffer's `shares`."""
    if (size := getattr(buf, "nbytes", None)) is not None:
        return size // (shares or 1)  # type: ignore[no-any-return]
    try:
        return capacity(_typed(buf), shares or 1, writing=False)
    except REFUSALS:  # mpi4py is about to say why
        return None


def _edges(buf: Any, peers: Sequence[int], form: str) -> Edges:
    """`form` is "v" or "w", as in the call's name; "even"; or "whole", for one message to all."""
    if form in ("even", "whole"):
        size = size_in(buf, len(peers) if form == "even" else 1)
        return () if size is None else tuple([(peer, size) for peer in peers])
    try:
        sizes = capacities(buf if form == "w" else _typed(buf), len(peers), typed=form == "w")
        return tuple(zip(peers, sizes, strict=True))
    except (*REFUSALS, AttributeError, ZeroDivisionError):
        return ()


def _typed(buf: Any) -> Any:
    """Refuse counts of items whose size we cannot see, as in a tensor that offers DLPack alone."""
    if isinstance(buf, list | tuple) and buf and not isinstance(buf[-1], MPI.Datatype | str):
        memoryview(buf[0]).release()
    return buf


def _in_place(buf: Any) -> bool:
    return buf is MPI.IN_PLACE or buf is None  # mpi4py takes both


def reducing(sendbuf: Any, recvbuf: Any, shares: int = 1) -> Claim:
    return equal(size_in(recvbuf if _in_place(sendbuf) else sendbuf, shares))


def is_root(raw: Any, name: str, root: int) -> bool:
    if not 0 <= root < raw.size:
        raise ValueError(f"{name} has root {root}, but the ranks are 0 to {raw.size - 1}")
    return bool(raw.rank == root)


# These take a communicator, the name of a collective, and the arguments of any of its three forms.


def _broadcast(raw: Any, name: str, buf: Any, *_: Any, **__: Any) -> Claim:
    return equal(size_in(buf))


def _reduction(raw: Any, name: str, sendbuf: Any, recvbuf: Any, *_: Any, **__: Any) -> Claim:
    return reducing(sendbuf, recvbuf)


def _reduce_scatter_block(
    raw: Any, name: str, sendbuf: Any, recvbuf: Any, *_: Any, **__: Any
) -> Claim:
    return reducing(sendbuf, recvbuf, raw.size)


def _reduce_scatter(
    raw: Any, name: str, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, *_: Any, **__: Any
) -> Claim:
    size = size_in(recvbuf if _in_place(sendbuf) else sendbuf)
    if size is None or recvcounts is None:
        return equal(size)
    counts = [int(count) for count in recvcounts]
    item = size // (sum(counts) or 1)
    return equal(tuple([count * item for count in counts]))


def _rooted(
    raw: Any, name: str, sendbuf: Any, recvbuf: Any, root: int = 0, *_: Any, **__: Any
) -> Claim:
    """The root has the `whole`, and every rank a `part`, unless the root's is in place."""
    gathers, here = name.startswith("Gather"), is_root(raw, name, root)
    part, whole = (sendbuf, recvbuf) if gathers else (recvbuf, sendbuf)
    stays = here and _in_place(part)
    if not name.endswith("v"):
        one, each = None if stays else size_in(part), size_in(whole, raw.size) if here else None
        return _even(one, each) if gathers else _even(each, one)
    parts = _edges(whole, range(raw.size), "v") if here else ()
    own = parts[root : root + 1] if stays else _edges(part, [root], "whole")
    return _uneven(raw.rank, own, parts, None) if gathers else _uneven(raw.rank, parts, own, None)


def _among_all(raw: Any, name: str, sendbuf: Any, recvbuf: Any, *_: Any, **__: Any) -> Claim:
    ranks, gathers = raw.size, name.startswith("Allgather")
    if name[-1] not in "vw":
        each = size_in(recvbuf, ranks)
        one = each if _in_place(sendbuf) else size_in(sendbuf, 1 if gathers else ranks)
        return _even(one, each)
    sent = room = _edges(recvbuf, range(ranks), name[-1])
    if not _in_place(sendbuf):
        sent = _edges(sendbuf, range(ranks), "whole" if gathers else name[-1])
    elif gathers and room:
        sent = tuple([(peer, room[raw.rank][1]) for peer in range(ranks)])
    same = None
    if gathers and sent and room:
        same = tuple([sent[0][1] if peer == raw.rank else size for peer, size in room])
    return _uneven(raw.rank, sent, room, same)


def _among_neighbours(raw: Any, name: str, sendbuf: Any, recvbuf: Any, *_: Any, **__: Any) -> Claim:
    (sources, targets), form = raw.inoutedges, name[-1] if name[-1] in "vw" else "even"
    sent = _edges(sendbuf, targets, "whole" if "gather" in name else form)
    return _uneven(raw.rank, sent, _edges(recvbuf, sources, form), None)


CLAIMS: dict[str, Callable[..., Claim]] = {
    "Bcast": _broadcast,
    **dict.fromkeys(("Reduce", "Allreduce", "Scan", "Exscan"), _reduction),
    "Reduce_scatter_block": _reduce_scatter_block,
    "Reduce_scatter": _reduce_scatter,
    **dict.fromkeys(("Gather", "Gatherv", "Scatter", "Scatterv"), _rooted),
    **dict.fromkeys(("Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw"), _among_all),
    **{
        f"Neighbor_all{kind}": _among_neighbours
        for kind in ("gather", "gatherv", "toall", "toallv", "toallw")
    },
}
"""For each collective that takes buffers, how to make a rank's claim."""
