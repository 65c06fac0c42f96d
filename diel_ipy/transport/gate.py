"""The gate that makes collectives cancellable.

MPI cannot cancel a collective, and abandoning one corrupts later runs. So each rank first sends a
word that names the call it has reached, and MPI's own call, which then cannot block, is entered by
all ranks or by none. Small objects ride on the words and need no such call.

A few ranks all tell each other, which takes one hop. Each then waits for every other's next word,
even when it is stopped, so that all judge by the same words. More ranks tell the leader, which
alone judges and answers.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn, TypeVar

from diel_ipy.executive.facts import Wait
from diel_ipy.transport.book import Book
from diel_ipy.transport.buffers import start_bytes
from diel_ipy.transport.claims import NOTHING, Claim, misfit
from diel_ipy.transport.ledger import Ledger
from diel_ipy.transport.point_to_point import PointToPoint
from diel_ipy.transport.requests import Request

T = TypeVar("T")
Combine = Callable[[list[Any]], Sequence[Any]]

FEW = 4
"""Up to this many ranks, the hop that is saved is worth more than the extra messages."""
_LEFT = b""
"""A rank's last word: it has finished or been stopped, and will come to the gate no more."""
_GO, _COMPARE = b"go", b"compare"
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})


@lru_cache(maxsize=256)
def _word(call: str, mark: int) -> bytes:
    return pickle.dumps((call, mark), 5)


class Gate(PointToPoint):
    """A gate for `members`, which are ranks of a communicator that only gates use.

    A gate with a `tag` is made for one call, so a rank that never makes that call leaves no last
    word. Such a gate always has a leader.
    """

    def __init__(self, ledger: Ledger, book: Book, members: Sequence[int], tag: int = 0) -> None:
        self._ledger, self._book, self._tag, self.members = ledger, book, tag, members
        self._me = book.raw.rank
        self._place = members.index(self._me)
        self._among_equals = len(members) <= FEW and not tag
        self._judges = self._among_equals or self._place == 0
        self._peers = (
            [rank for rank in members if rank != self._me] if self._judges else members[:1]
        )
        self._isend_raw = book.raw.Isend
        if self._judges and self._peers:
            ledger.at_exit[self._leave] = None

    def dissolve(self) -> None:
        self._ledger.at_exit.pop(self._leave, None)

    def meet(self, call: str, value: Any, combine: Combine) -> Any:
        """Return this rank's item of what `combine` makes of copies of all ranks' values."""
        serialiser = self._ledger.serialiser
        word = serialiser.dumps((call, value))
        words = self._swap(call, word, True)
        if not self._judges:
            return serialiser.loads(words[0])
        values = self._values(call, words)
        own = value if type(value) in _IMMUTABLE else serialiser.loads(word)[1]
        values.insert(self._place, own)
        answers = combine(values)
        if not self._among_equals:
            self._answer(call, answers)
        return answers[self._place]

    def agree(self, call: str, cancellable: bool, claim: Claim = NOTHING) -> bool:
        """Return once all ranks have reached `call`: on all or none, unless it is `cancellable`.

        The result is whether the marks of their claims add up.
        """
        word = _word(call, claim.mark)
        words = self._swap(call, word, cancellable or (self._judges and not self._among_equals))
        if not self._judges:
            return bool(words[0] == _GO)
        if not (sound := claim.alike and words.count(word) == len(words)):
            sound = claim.adds_up(claim.mark + sum(self._values(call, words)), len(self.members))
        if not self._among_equals:
            self._tell_peers(call, _GO if sound else _COMPARE)
        return sound

    def through(
        self, call: str, native: Callable[..., T], claim: Claim = NOTHING, *arguments: Any
    ) -> T:
        """Make a collective call of MPI's own on all ranks, or on none if their claims misfit."""
        if not self.agree(call, False, claim):
            if complaint := self.meet(call, claim, lambda all_: [misfit(call, all_)] * len(all_)):
                raise ValueError(complaint)
            self.agree(call, False)
        try:
            return native(*arguments)
        except BaseException:
            if self._peers:
                self._ledger.unsafe = f"{call} failed part of the way"
            raise

    def carry(self, call: str, parts: Mapping[int, Any], sources: Sequence[int]) -> list[Any]:
        """Past the gate, send `parts` straight to their ranks, and return one from each source."""
        me, tag = self._me, self._tag + 1
        begin = partial(start_bytes, self._isend_raw)  # a part may be one that has just arrived
        sends = [
            self._start(call, memoryview(part), rank, tag, begin)
            for rank, part in parts.items()
            if rank != me
        ]
        received = [
            parts[me] if rank == me else self._receive_bytes(call, rank, tag) for rank in sources
        ]
        if any(sends):
            Request.waitall([send for send in sends if send])
        return received

    def spread(self, call: str, data: Any, root: int) -> Any:
        """Past the gate, return the root's `data`. The ranks that have it double each round."""
        count = len(self.members)
        place, reach = (self._place - root) % count, 1
        while reach < count:
            if reach <= place < 2 * reach:
                (data,) = self.carry(call, {}, [self.members[(self._place - reach) % count]])
            elif place < reach and place + reach < count:
                self.carry(call, {self.members[(self._place + reach) % count]: data}, [])
            reach *= 2
        return data

    def _swap(self, call: str, word: bytes, cancellable: bool) -> list[Any]:
        """Send `word`, unless this rank is a leader, and return the next word of each peer."""
        self._ledger.check()
        tag, sends, words = self._tag, [], []
        if self._among_equals or not self._judges:
            for rank in self._peers:
                if (send := self._start(call, word, rank, tag, self._isend_raw)) is not None:
                    sends.append(send)
        for rank in self._peers:
            if not (theirs := self._receive_bytes(call, rank, tag, None, cancellable)):
                self._never(call, [rank])
            words.append(theirs)
        if sends and cancellable:  # a large word moves only while its sender polls
            Request.waitall(sends)
        return words

    def _values(self, call: str, words: list[Any]) -> list[Any]:
        values, loads = [], self._ledger.serialiser.loads
        for word in words:
            their_call, value = loads(word)
            if their_call != call:
                self._never(call, [])
            values.append(value)
        return values

    def _answer(self, call: str, answers: Sequence[Any]) -> None:
        dumps, sends = self._ledger.serialiser.dumps, []
        data, last = b"", self
        for rank, answer in zip(self._peers, answers[1:], strict=True):
            if answer is not last:
                data, last = dumps(answer), answer
            if (send := self._start(call, data, rank, self._tag, self._isend_raw)) is not None:
                sends.append(send)
        if sends:
            Request.waitall(sends)

    def _tell_peers(self, call: str, word: bytes) -> None:
        for rank in self._peers:
            self._start(call, word, rank, self._tag, self._isend_raw)

    def _describe(self, call: str, source: int, tag: int) -> Wait:
        """Words are taken in the order of the ranks, but later ranks may be missing too."""
        later = self._peers[self._peers.index(source) + 1 :] if tag == self._tag else ()
        probe = partial(self._book.raw.Iprobe, tag=tag)
        return self._waiting(call, [source, *(rank for rank in later if not probe(rank))], tag)

    def _waiting(self, call: str, ranks: Sequence[int], tag: int) -> Wait:
        needs = tuple(self._book.need("receive", rank, tag) for rank in ranks)
        return Wait(call, needs, every=len(needs) > 1, collective=True)

    def _never(self, call: str, ranks: Sequence[int]) -> NoReturn:
        """Wait to be found deadlocked, which explains more than one rank alone could."""
        while True:
            self._ledger.until(lambda: False, partial(self._waiting, call, ranks, self._tag))

    def _leave(self) -> None:
        self._tell_peers("the gate", _LEFT)
