"""Finds the tensors that a dump's name may stand for."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...._model.graph import Graph
from ...._model.layers import Layer
from ..entry import DumpArray

# A suffix is looked for within this many characters of a file's name.
MAX_NAME_CHARACTERS = 1024

# How a name was recognized, the most trusted way first.
MAPPED, POSITION, NAME, INNER, SUFFIXED = "mapping", "position", "name", "name in its layer", "name with additions"
TRUST = (MAPPED, POSITION, NAME, INNER, SUFFIXED)


class NameMatch(NamedTuple):
    """The tensors that an entry's name may stand for. There are none if the name is known, but is no layer's output."""

    tensors: tuple[str, ...]
    by: str


class Names:
    """An index of the names that a dump may use for the model's tensors."""

    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self._graph = graph
        self._exact: dict[str, NameMatch] = {}
        for name, name_match in _known(graph, layers):
            self._exact.setdefault(name, name_match)
        self._squashed: dict[str, list[NameMatch]] = defaultdict(list)
        self._folded: dict[str, list[NameMatch]] = defaultdict(list)
        for name, name_match in self._exact.items():
            if squashed := _squash(name):
                self._squashed[squashed].append(name_match)
                self._folded[squashed.casefold()].append(name_match)

    def __iter__(self) -> Iterator[str]:
        return (name for name, name_match in self._exact.items() if name_match.tensors)

    def is_input(self, name: str) -> bool:
        return name in self._graph.inputs

    def after_bias(self, name: str) -> str:
        """Return the tensor that adds a constant to this one or, if there is none, this one."""
        readers = (node for node in self._graph.consumers[name] if node.op_type == "Add")
        return next((node.output[0] for node in readers if not self._graph.constants.isdisjoint(node.input)), name)

    def exact(self, name: str) -> NameMatch | None:
        """Return the tensors that have exactly this name, or None."""
        return self._exact.get(name)

    def name_match(self, entry: DumpArray) -> NameMatch | None:
        """Return the tensors that an entry's name or position means. Punctuation, case and suffixes may differ."""
        exact = self._exact.get(entry.name)
        if exact and (entry.verbatim or not _squash(entry.name)):
            return exact
        if entry.port:
            side, index = entry.port
            ports = list(self._graph.inputs) if side == "input" else self._graph.outputs
            return NameMatch((ports[index],), POSITION) if index < len(ports) else None
        folders = () if entry.profile.dumps else re.finditer("/", entry.name)  # a compiler's names have no folders
        stems = [entry.name, *(entry.name[slash.end() :] for slash in folders)]
        if name_matches := self._alike(stems):
            return _joined(sorted(name_matches, key=lambda name_match: name_match is not exact))
        for end in reversed([gap.start() for gap in re.finditer(r"[\W_]+", entry.name[:MAX_NAME_CHARACTERS])]):
            cut = len(entry.name) - end
            if cut < len(stems[-1]) and (name_matches := self._alike([stem[:-cut] for stem in stems])):
                return NameMatch(_joined(name_matches).tensors, SUFFIXED)
        return None

    def _alike(self, names: Sequence[str]) -> list[NameMatch]:
        """Return the matches of the first name that is known without its punctuation, or else without its case too."""
        squashed = [_squash(name) for name in names]
        found = [*map(self._squashed.get, squashed), *(self._folded.get(name.casefold()) for name in squashed)]
        return next(filter(None, found), [])


def _known(graph: Graph, layers: Sequence[Layer]) -> Iterator[tuple[str, NameMatch]]:
    """Yield each name that a dump may use, with its tensors.

    A vendor may name a quantized tensor after the float one on either side of it, and any tensor after its node.
    """
    outputs = dict.fromkeys([*graph.inputs, *(name for layer in layers for name in layer.outputs)])
    for name in outputs:
        yield name, NameMatch((name,), NAME)
    for node in graph.nodes:
        if node.op_type == "DequantizeLinear" and node.input[0] in outputs:
            yield node.output[0], NameMatch((node.input[0],), INNER)
        elif node.op_type == "QuantizeLinear" and node.output[0] in outputs:
            yield node.input[0], NameMatch((node.output[0],), INNER)
    for name in (*graph.producer, *graph.initializers):
        yield name, NameMatch((), NAME)
    for layer in layers:
        yield layer.name, NameMatch(layer.outputs, INNER)


def _joined(name_matches: Sequence[NameMatch]) -> NameMatch:
    useful = [name_match for name_match in name_matches if name_match.tensors] or name_matches
    by = min((name_match.by for name_match in useful), key=TRUST.index)
    tensors = (name for name_match in useful if name_match.by == by for name in name_match.tensors)
    return NameMatch(tuple(dict.fromkeys(tensors)), by)


def _squash(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
