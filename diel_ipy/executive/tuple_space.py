"""The tuple server: stored tuples, and the requests that wait for one.

Patterns have few shapes, since they are written in code. For each shape in use there is an index
from a pattern's values to the tuples that match, and to the requests that wait, both oldest first.
"""

from __future__ import annotations

import difflib
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from operator import itemgetter
from typing import Any

from diel_ipy.executive.facts import Address, Opaque, Pattern, Rank, StoredTuple
from diel_ipy.executive.messages import Fetch, Reply
from diel_ipy.serialise import Packed, packed_size

OVERHEAD = 600
"""The bytes that keeping and indexing a tuple take, about, beside its fields."""

_MAX_SHAPES = 64
Key = tuple[Any, ...]
Answer = tuple[Address, Reply]


@dataclass(slots=True)
class Entry:
    stored: StoredTuple
    owner: str
    size: int
    putter: Rank | None


class _Index:
    def __init__(self, shape: tuple[str, ...]) -> None:
        self._valued = [n for n, part in enumerate(shape) if part == "="]
        self._typed = [(n, part) for n, part in enumerate(shape) if part not in ("", "=")]
        self._values = itemgetter(*self._valued) if len(self._valued) > 1 else None
        self.tuples: dict[Key, OrderedDict[int, None]] = {}
        self.waiters: dict[Key, OrderedDict[int, tuple[Address, Fetch]]] = {}

    def key(self, stored: StoredTuple) -> Key | None:
        """Return the values of the one pattern of this shape that matches, if there is one."""
        for position, name in self._typed:
            if name not in stored.types[position]:
                return None
        if self._values:
            return self._values(stored.keys)  # type: ignore[no-any-return]
        return (stored.keys[self._valued[0]],) if self._valued else ()


def _add(table: dict[Key, OrderedDict[int, Any]], key: Key, number: int, value: Any) -> None:
    if (queue := table.get(key)) is None:
        queue = table[key] = OrderedDict()
    queue[number] = value


def _remove(table: dict[Key, OrderedDict[int, Any]], key: Key, number: int) -> None:
    del (queue := table[key])[number]
    if not queue:
        del table[key]


class TupleSpace:
    def __init__(self, rank_on: Callable[[Address], Rank | None] = lambda worker: None) -> None:
        self._rank_on = rank_on
        self.puts = 0
        """How many tuples have been put. Each entry has its number among them."""
        self.recent: deque[tuple[str, Rank | None, Key]] = deque(maxlen=8)
        self.entries: dict[int, Entry] = {}
        self.size = 0
        """The bytes that it takes."""
        self.pending: dict[tuple[Address, int], tuple[int, Fetch]] = {}
        """The requests that wait, by worker and ticket."""
        self._tickets: dict[Address, set[int]] = defaultdict(set)
        self._indices: dict[int, dict[tuple[str, ...], _Index]] = defaultdict(dict)
        self._numbers = count()

    @property
    def used(self) -> bool:
        return bool(self.puts or self.pending)

    def put(self, stored: StoredTuple, owner: str, source: Address | None = None) -> list[Answer]:
        """Serve those who wait for `stored`, in the order they came; keep it if none takes it."""
        number, putter = self.puts, self._rank_on(source) if source else None
        self.puts += 1
        self.recent.append(("put", putter, stored.keys))
        matches, answers = [], []
        for index in self._indices[len(stored.keys)].values():
            if (key := index.key(stored)) is not None:
                matches.append((index, key))
        while self.pending and (queues := [i.waiters[k] for i, k in matches if k in i.waiters]):
            _, (worker, fetch) = min(next(iter(queue.items())) for queue in queues)
            self.withdraw(worker, fetch.ticket)
            answers.append((worker, Reply(fetch.ticket, [stored.fields])))
            self._note_found(worker, fetch, stored)
            if fetch.take:
                return answers
        size = packed_size(stored.fields) + OVERHEAD
        self.entries[number] = Entry(stored, owner, size, putter)
        self.size += size
        for index, key in matches:
            _add(index.tuples, key, number, None)
        return answers

    def fetch(self, worker: Address, fetch: Fetch) -> Reply | None:
        """Answer a request, or keep it until a tuple matches."""
        index = self._index(fetch.shape)
        queue = index.tuples.get(fetch.values)
        if queue is None and not fetch.all:
            number = next(self._numbers)
            _add(index.waiters, fetch.values, number, (worker, fetch))
            self.pending[worker, fetch.ticket] = number, fetch
            self._tickets[worker].add(fetch.ticket)
            return None
        get, found = self._take if fetch.take else self.entries.__getitem__, []
        for number in list(queue or ()) if fetch.all else [next(iter(queue or ()))]:
            found.append((stored := get(number).stored).fields)
        if found:
            self._note_found(worker, fetch, stored)
        return Reply(fetch.ticket, found)

    def withdraw(self, worker: Address, ticket: int) -> bool:
        """Forget a request, and return whether it was still waiting."""
        if (found := self.pending.pop((worker, ticket), None)) is None:
            return False
        number, fetch = found
        self._tickets[worker].remove(ticket)
        _remove(self._index(fetch.shape).waiters, fetch.values, number)
        return True

    def withdraw_all(self, worker: Address) -> None:
        for ticket in list(self._tickets.get(worker, ())):
            self.withdraw(worker, ticket)
        self._tickets.pop(worker, None)

    def contents(self) -> list[Packed]:
        return [entry.stored.fields for entry in self.entries.values()]

    def sizes_by_owner(self) -> dict[str, int]:
        sizes: dict[str, int] = defaultdict(int)
        for entry in self.entries.values():
            sizes[entry.owner] += entry.size
        return dict(sizes)

    def near_misses(self, pattern: Pattern, most: int = 3) -> list[str]:
        """Describe the stored tuples that come closest to `pattern`."""
        looked_at = [entry.stored for entry in islice(self.entries.values(), 2000)]
        looked_at.sort(key=lambda stored: -_likeness(pattern, stored))
        return list(dict.fromkeys(preview(stored.keys) for stored in looked_at[:100]))[:most]

    def _note_found(self, worker: Address, fetch: Fetch, stored: StoredTuple) -> None:
        self.recent.append(("take" if fetch.take else "read", self._rank_on(worker), stored.keys))

    def _take(self, number: int) -> Entry:
        entry = self.entries.pop(number)
        self.size -= entry.size
        for index in self._indices[len(entry.stored.keys)].values():
            if (key := index.key(entry.stored)) is not None:
                _remove(index.tuples, key, number)
        return entry

    def _index(self, shape: tuple[str, ...]) -> _Index:
        indices = self._indices[len(shape)]
        if (index := indices.get(shape)) is None:
            if len(indices) >= _MAX_SHAPES:
                for idle in [s for s, other in indices.items() if not other.waiters][:1]:
                    del indices[idle]
            index = indices[shape] = _Index(shape)
            for number, entry in self.entries.items():
                stored = entry.stored
                if len(stored.keys) == len(shape) and (key := index.key(stored)) is not None:
                    _add(index.tuples, key, number, None)
        return index


def preview(keys: Key) -> str:
    texts = map(_short, keys)
    return f"({', '.join(text if len(text) <= 40 else text[:37] + '...' for text in texts)})"


def _short(key: Any) -> str:
    try:
        return repr(key)
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "<a long number>"


def _likeness(pattern: Pattern, stored: StoredTuple) -> float:
    def scores() -> Iterator[float]:
        values = iter(pattern.values)
        for part, key, types in zip(pattern.shape, stored.keys, stored.types, strict=False):
            if part != "=":
                yield part in types
            elif isinstance(key, Opaque):
                next(values)
            else:
                yield difflib.SequenceMatcher(None, str(next(values))[:40], str(key)[:40]).ratio()

    return sum(scores()) - abs(len(pattern.shape) - len(stored.keys)) / 2
