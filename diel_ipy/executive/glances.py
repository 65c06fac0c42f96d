"""As much of a tuple space as fits on a screen."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

from diel_ipy.executive.facts import Address, Glance, Rank, TupleRow
from diel_ipy.executive.tuple_space import Entry, TupleSpace, preview

ROWS = 12
_SEARCH = 10_000
"""How many tuples one glance compares with the filter, so that it never holds the server up."""
_LAST_ROWS, _LAST_BYTES = 100_000, 10**8


class Glances:
    def __init__(self, space: TupleSpace, rank_on: Callable[[Address], Rank | None]) -> None:
        self._space, self._rank_on = space, rank_on
        self._sizes: list[tuple[float, int]] = []
        self.filter("")

    def filter(self, text: str) -> None:
        """From now on, list only the tuples whose previews contain `text`."""
        self._text, self._searched = text, 0
        self._found: list[int] = []

    def sample(self, now: float) -> None:
        if self._space.used:
            self._sizes.append((now, len(self._space.entries)))

    def take(self, now: float, last: bool = False) -> Glance | None:
        """Describe the space, if it was ever used. The `last` glance is for filtering later."""
        space = self._space
        if not space.used:
            return None
        self.sample(now)
        sizes, self._sizes = tuple(self._sizes), []
        text = "" if last else self._text
        most = _LAST_ROWS if last and space.size < _LAST_BYTES else ROWS
        entries = self._search() if text else list(islice(space.entries.values(), most))
        blocked = islice(space.pending.items(), 64)
        return Glance(
            held=len(space.entries),
            size=space.size,
            puts=space.puts,
            rows=tuple([TupleRow(entry.stored.keys, entry.putter) for entry in entries]),
            filter=text,
            searching=bool(text) and len(entries) < ROWS and self._searched < space.puts,
            blocked=tuple(
                (self._rank_on(worker), f"{'take' if fetch.take else 'read'}{fetch.pattern}")
                for (worker, _), (_, fetch) in blocked
            ),
            recent=tuple((verb, who, preview(keys)) for verb, who, keys in space.recent),
            sizes=sizes,
        )

    def _search(self) -> list[Entry]:
        entries, budget = self._space.entries, _SEARCH
        self._found = [number for number in self._found if number in entries]
        self._searched = max(self._searched, next(iter(entries), self._space.puts))
        while budget > 0 and len(self._found) < ROWS and self._searched < self._space.puts:
            budget -= 1
            if (entry := entries.get(self._searched)) and passes(entry.stored.keys, self._text):
                self._found.append(self._searched)
            self._searched += 1
        return [entries[number] for number in self._found]


def passes(keys: tuple[object, ...], text: str) -> bool:
    return text.lower() in preview(keys).lower()
