"""Finds the tensors that a dump's name may stand for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...._model.graph import Graph
from ...._model.layers import Layer
from ..entry import Entry

# How a name was recognized, the most trusted way first.
MAPPED, POSITION, NAME, INNER, SUFFIXED = "mapping", "position", "name", "name in its layer", "name with additions"
TRUST = (MAPPED, POSITION, NAME, INNER, SUFFIXED)


class Claim(NamedTuple):
    """An entry is one of these tensors. It has none if the name is known, but of no layer's output."""

    tensors: tuple[str, ...]
    by: str


class Names:
    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self._graph = graph
        self._exact: dict[str, Claim] = {}
        for name, claim in _known(graph, layers):
            self._exact.setdefault(name, claim)
        self._squashed: dict[str, list[Claim]] = defaultdict(list)
        for name, claim in self._exact.items():
            self._squashed[_squash(name)].append(claim)
        self._squashed.pop("", None)

    def __iter__(self) -> Iterator[str]:
        return (name for name, claim in self._exact.items() if claim.tensors)

    def exact(self, name: str) -> Claim | None:
        return self._exact.get(name)

    def claim(self, entry: Entry) -> Claim | None:
        exact = self._exact.get(entry.name)
        if exact and (entry.verbatim or not _squash(entry.name)):
            return exact
        if entry.port:
            side, index = entry.port
            ports = list(self._graph.inputs) if side == "input" else self._graph.outputs
            return Claim((ports[index],), POSITION) if index < len(ports) else None
        stems = [entry.name, *(entry.name[slash.end() :] for slash in re.finditer("/", entry.name))]
        for stem in stems:
            if claims := self._squashed.get(_squash(stem)):
                return _joined(sorted(claims, key=lambda claim: claim is not exact))
        for end in reversed([gap.start() for gap in re.finditer(r"[\W_]+", stems[-1][:1024])]):
            if claims := self._squashed.get(_squash(stems[-1][:end])):
                return Claim(_joined(claims).tensors, SUFFIXED)
        return None


def _known(graph: Graph, layers: Sequence[Layer]) -> Iterator[tuple[str, Claim]]:
    """A vendor may call a quantized tensor after the float one on either side of it, and any tensor after its node."""
    outputs = dict.fromkeys([*graph.inputs, *(name for layer in layers for name in layer.outputs)])
    for name in outputs:
        yield name, Claim((name,), NAME)
    for node in graph.nodes:
        if node.op_type == "DequantizeLinear" and node.input[0] in outputs:
            yield node.output[0], Claim((node.input[0],), INNER)
        elif node.op_type == "QuantizeLinear" and node.output[0] in outputs:
            yield node.input[0], Claim((node.output[0],), INNER)
    for name in (*graph.producer, *graph.initializers):
        yield name, Claim((), NAME)
    for layer in layers:
        yield layer.name, Claim(layer.outputs, INNER)


def _joined(claims: Sequence[Claim]) -> Claim:
    useful = [claim for claim in claims if claim.tensors] or claims
    by = min((claim.by for claim in useful), key=TRUST.index)
    return Claim(tuple(dict.fromkeys(name for claim in useful if claim.by == by for name in claim.tensors)), by)


def _squash(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
