"""Facts about a partial order, given as each node's list of direct predecessors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

Order = Sequence[Iterable[int]]


def in_order(after: Order) -> list[int]:
    """Return the nodes, each later than its predecessors. Raises `graphlib.CycleError`."""
    if all(before < node for node, befores in enumerate(after) for before in befores):
        return list(range(len(after)))
    return list(TopologicalSorter(dict(enumerate(after))).static_order())


def ancestors(after: Order) -> list[int]:
    """Return, for each node, a bit mask of all the nodes that come before it."""
    masks = [0] * len(after)
    for node in in_order(after):
        for before in after[node]:
            masks[node] |= masks[before] | 1 << before
    return masks


def widest(after: Order, weights: Sequence[int]) -> int:
    """Return the greatest total weight of nodes with no order between them.

    By Dilworth's theorem that is the number of paths needed to pass each node as often as its
    weight: the sum of the weights, less the most path ends that can be joined to later starts.
    """
    if not any(after):
        return sum(weights)
    # Node n is entered at 2n, which wants its weight in paths, and left at 2n + 1, which has them.
    flow = _Preflow([amount for weight in weights for amount in (-weight, weight)])
    for node, befores in enumerate(after):
        flow.connect(2 * node, 2 * node + 1)
        for before in befores:
            flow.connect(2 * before + 1, 2 * node)
    flow.sweep(end for node in in_order(after) for end in (2 * node, 2 * node + 1))
    return flow.left_over()


class _Preflow:
    """Push-relabel, from the nodes whose `excess` is above 0 to those below, on unlimited edges.

    This case is small enough to write out, and many times quicker than a general maximum flow.
    """

    def __init__(self, excess: list[int]) -> None:
        self._excess, self._most = excess, sum(map(abs, excess))
        self._room: list[dict[int, int]] = [{} for _ in excess]

    def connect(self, source: int, target: int) -> None:
        self._room[source][target], self._room[target][source] = 2 * self._most + 1, 0

    def sweep(self, nodes: Iterable[int]) -> None:
        """Make a good start: in their order, nodes feed their successors and pass on the rest."""
        excess = self._excess
        for node in nodes:
            onward = [other for other, space in self._room[node].items() if space > self._most]
            for other in onward:
                self._push(node, other, max(min(excess[node], -excess[other]), 0))
            for place, other in enumerate(onward):
                self._push(node, other, max(excess[node], 0) // (len(onward) - place))

    def left_over(self) -> int:
        """Return the excess that can reach no node that wants it."""
        excess, far = self._excess, len(self._excess)
        while True:
            height = self._distances()
            active = [node for node in range(far) if excess[node] > 0 and height[node] < far]
            if not active:
                return sum(amount for amount in excess if amount > 0)
            # Highest first, so that what travels down a long chain is gathered as it goes.
            active.sort(key=height.__getitem__, reverse=True)
            patience = far
            for node in active:
                edges, lowest = self._room[node], far
                for other, space in edges.items():
                    if space and height[other] >= height[node]:
                        lowest = min(lowest, height[other])
                    elif amount := min(space, excess[node]):
                        if excess[other] <= 0 < excess[other] + amount:
                            active.append(other)
                        self._push(node, other, amount)
                if excess[node]:
                    height[node], patience = lowest + 1, patience - 1 - len(edges) // 8
                    if patience < 0:  # the heights are measured afresh
                        break
                    active += [node] * (height[node] < far)

    def _push(self, source: int, target: int, amount: int) -> None:
        self._room[source][target] -= amount
        self._room[target][source] += amount
        self._excess[source] -= amount
        self._excess[target] += amount

    def _distances(self) -> list[int]:
        far = len(self._excess)
        height = [0 if amount < 0 else far for amount in self._excess]
        reached = [node for node in range(far) if not height[node]]
        for node in reached:
            for other in self._room[node]:
                if height[other] == far and self._room[other][node]:
                    height[other] = height[node] + 1
                    reached.append(other)
        return height
