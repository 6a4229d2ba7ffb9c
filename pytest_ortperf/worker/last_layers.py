"""Finding a graph's last layers. They decide the answer, so a rewrite that loses precision is milder without them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_LAYERS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "Attention"}


def graphs_in(graph: Any) -> Iterator[Any]:
    """The graph, and the bodies of its If, Loop and Scan nodes at any depth."""
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from graphs_in(body)


def last_nodes(graph: Any, share: float) -> list[str]:
    """The names of the last layers, at least one deep, and of all that follows them. Each head has its own."""
    heights = _heights(graph)
    depth = max(1, int(share * max(heights, default=0)))
    names = []
    for node, height in zip(graph.node, heights):
        if height < depth or (height == depth and node.op_type in _LAYERS):
            names.append(node.name)
            for body in _bodies(node):
                names += last_nodes(body, share)
    return names


def _heights(graph: Any) -> list[int]:
    """For each node, the most layers on a path from it to the end, with itself. Nodes stand in topological order."""
    below: dict[str, int] = {}  # by value
    heights = []
    for node in reversed(graph.node):
        height = max((below.get(name, 0) for name in node.output), default=0) + (node.op_type in _LAYERS)
        heights.append(height)
        in_bodies = max((max(_heights(body), default=0) for body in _bodies(node)), default=0)
        for name in reads_of(node):
            below[name] = max(below.get(name, 0), height + in_bodies)
    return heights[::-1]


def reads_of(node: Any) -> Iterator[str]:
    """A body may read any value of the graphs around it."""
    yield from node.input
    for body in _bodies(node):
        for inner in body.node:
            yield from reads_of(inner)


def _bodies(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
