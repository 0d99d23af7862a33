"""Finds the tensors of a float model that the entries of a file of scales stand for. Each tool changes the names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from onnx import NodeProto

from .._core.errors import listing
from .._logs.encodings import Encoding
from .._model import op_traits
from .._model.graph import Graph
from .fold import is_foldable

# Acuity's key has a layer, its number, and a port. The layer is named after its operator and node, or its output.
ACUITY = re.compile(r"@(?:attach_(?P<output>.+)/out(?P<at>\d+)|(?P<layer>.+))_\d+:(?P<port>\w+)")
OPERANDS = {"weight": 1, "bias": 2}
# What RKNN and QNN add to the name of a tensor that they only convert, reshape or transpose.
COPY = re.compile(r"(?:[_-](?:int8|int16|mm|rs|tp|nchw|nhwc|ncf|nfc)|#\d+)$")
SWAPPED = "_sw"
OPERATOR = re.compile(r"_[A-Z][A-Za-z0-9]*$")  # Sophgo's table adds this
LONGEST_NAME = 1024
UNKNOWN = "the model has no tensor of that name"


@dataclass(frozen=True)
class StatedScales:
    """A file's entries in the model's terms. `unknown` has the keys that stand for nothing in the model.

    Constants go by the name of a node that reads them and their place among its inputs, which folding does not change.
    """

    tensors: dict[str, Encoding] = field(default_factory=dict)
    operands: dict[tuple[str, int], Encoding] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)


def in_model_names(graph: Graph, stated: Mapping[str, Encoding]) -> StatedScales:
    """Match each entry to the model. Of two for one tensor, the nearer name wins, and then the later entry.

    Entries of over 16 bits are passed over: they are for biases and sums, and are as good as float.
    """
    index, found = _Index(graph), StatedScales()
    matches = {key: index.find(key, encoding) for key, encoding in stated.items() if encoding.bits <= 16}
    found.unknown.extend(key for key, (_, name) in matches.items() if not name)
    named = {name for _, name in matches.values()}
    # Acuity folds a normalization into its convolution, and keeps the name of the convolution.
    norms = (node for node in graph.nodes if is_foldable(graph, node) and node.output[0] not in named)
    folded = {node.input[0]: node.output[0] for node in norms}
    for key, (_, name) in sorted(matches.items(), key=lambda item: -item[1][0]):
        if name in graph.constants:
            found.operands.update(dict.fromkeys(_readers(graph, name), stated[key]))
        elif name:
            found.tensors[folded.get(name, name) if ACUITY.fullmatch(key) else name] = stated[key]
    return found


def unused_note(names: list[str], reason: str) -> list[str]:
    """Return the note that the entries of these tensors were not used, if there are any."""
    return [f"The file's scales for {listing(dict.fromkeys(names), 3)} were not used: {reason}."] if names else []


class _Index:
    """The model's tensors, by their own names and those of their nodes, with and without punctuation."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._plain: list[dict[str, set[str]]] = [defaultdict(set), defaultdict(set)]
        for name in graph.consumers:
            self._plain[0][_plain(name)].add(name)
        for node in graph.nodes:
            for label in node.name, f"{node.op_type}_{node.name}":
                self._plain[1][_plain(label)].update(node.output[:1])
        for name in graph.initializers:
            self._plain[1][_plain(f"Initializer_{name}")].add(name)

    def find(self, key: str, encoding: Encoding) -> tuple[int, str]:
        """Return how many additions the key has, and its tensor. That is "" if it has none, or could be several."""
        if key in self._graph.consumers:
            return 0, key
        if layer := ACUITY.fullmatch(key):
            if layer["output"]:
                return 3, self._port(self._named(layer["output"]), f"out{layer['at']}")
            return 1, self._port(self._layer(layer["layer"], layer["port"]), layer["port"])
        if encoding.from_table and (stem := OPERATOR.sub("", key)) in self._graph.consumers:
            return 1, stem
        additions = 1
        while not (name := self._named(key)) and COPY.search(key):
            key, additions = COPY.sub("", key), additions + 1
        if not name and key.endswith(SWAPPED) and key.count(SWAPPED) == 1:
            additions, name = self.find(key.removesuffix(SWAPPED), encoding)
            return additions + 1, self._swapped(name)
        return additions, name

    def _swapped(self, name: str) -> str:
        """Return the tensor that RKNN computes in place of this one, once it has moved a reshape past its reader."""
        source, readers = self._graph.producer.get(name), self._graph.consumers.get(name, [])
        if not source or source.op_type not in op_traits.MOVEMENT | op_traits.CONTRACTIONS or len(readers) != 1:
            return ""
        if readers[0].op_type in op_traits.ACTIVATIONS | op_traits.POINTWISE:
            return readers[0].output[0]
        return name if source.op_type in op_traits.MOVEMENT else ""

    def _named(self, label: str) -> str:
        if label in self._graph.consumers:
            return label
        names = next(filter(None, (index.get(_plain(label)) for index in self._plain)), set())
        return min(names) if len(names) == 1 else ""

    def _layer(self, label: str, port: str) -> str:
        """Return the output of one of Acuity's layers. Two that it joined have both names, with a number between."""
        cuts = (
            (label[: cut.start()], label[cut.end(1) :]) for cut in re.finditer(r"(?=(_\d+_))", label[:LONGEST_NAME])
        )
        pairs = ((self._named(first), self._named(last)) for first, last in cuts)
        return self._named(label) or next((pair[port not in OPERANDS] for pair in pairs if all(pair)), "")

    def _port(self, name: str, port: str) -> str:
        """Return an output, the weights or the bias of the layer whose first output is `name`."""
        node = self._graph.producer.get(name)
        if port in ("out0", "data"):
            return name
        if node and re.fullmatch(r"out\d{1,6}", port):
            return next(iter(node.output[int(port[3:]) :]), "")
        return self._operand(node, OPERANDS[port]) if node and port in OPERANDS else ""

    def _operand(self, node: NodeProto, at: int) -> str:
        """Return a constant of the layer that ends with the node. A product is one layer with its bias or its norm."""
        constants = self._graph.constants
        if node.op_type in op_traits.CONTRACTIONS:
            return next((name for name in node.input[at : at + 1] if name in constants), "")
        variables, own = ([n for n in node.input if n and (n in constants) == wanted] for wanted in (False, True))
        if len(variables) != 1 or not own or not (source := self._graph.producer.get(variables[0])):
            return ""
        if node.op_type == "Add" and at == OPERANDS["bias"]:
            return own[0]
        return self._operand(source, at) if node.op_type in ("Add", "BatchNormalization") else ""


def _readers(graph: Graph, name: str) -> Iterator[tuple[str, int]]:
    """Yield the nodes that compute with a constant, with its place. Exporters put Identity or Transpose before them."""
    for node in graph.consumers[name]:
        if node.op_type in (*op_traits.RESHAPES, "Transpose") and node.input[0] == name:
            yield from _readers(graph, node.output[0])
        else:
            yield from ((node.name, at) for at, operand in enumerate(node.input) if operand == name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()
