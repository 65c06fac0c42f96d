"""Ranges of items, dealt out in blocks."""


def share(n: int, size: int, rank: int) -> range:
    """Return `rank`'s block of `n` items. The first `n % size` ranks get one more."""
    each, extra = divmod(n, size)
    start = rank * each + min(rank, extra)
    return range(start, start + each + (rank < extra))


def overlap(a: range, b: range) -> range:
    """Return the items in both ranges; it is empty, and so false, if there are none."""
    return range(max(a.start, b.start), min(a.stop, b.stop))
