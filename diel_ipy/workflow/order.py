"""Facts about a partial order, given as each node's list of direct predecessors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

Order = Sequence[Iterable[int]]


def in_order(after: Order) -> list[int]:
    """Return the nodes, each later than its predecessors. Raises `graphlib.CycleError`."""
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
    edges = [(before, node) for node, befores in enumerate(after) for before in befores]
    if not edges:
        return sum(weights)
    import networkx

    graph: networkx.DiGraph[object] = networkx.DiGraph()
    for node, weight in enumerate(weights):
        graph.add_edge("ends", (node, "out"), capacity=weight)
        graph.add_edge((node, "in"), "starts", capacity=weight)
        graph.add_edge((node, "in"), (node, "out"))
    graph.add_edges_from(((before, "out"), (node, "in")) for before, node in edges)
    return sum(weights) - int(networkx.maximum_flow_value(graph, "ends", "starts"))
