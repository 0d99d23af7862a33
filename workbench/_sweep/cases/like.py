"""Draws cases from a user's model: its own layers and pairs of them, with nearby values, shapes and attributes."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ValueInfoProto, checker, helper, shape_inference

from ..._core.errors import WorkbenchError, listing, log_ignored
from ..._core.values import Values, is_float, joined
from ..._golden.corrections import with_attributes
from ..._golden.interpreter import Interpreter
from ..._inputs.dataset import Dataset
from ..._inputs.seeded import SeededSample
from ..._judge.chance import unspecified
from ..._judge.judge import Judge
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import Layer, find_layers
from ..._model.load import graph_of
from ..._model.subgraph import assembled
from . import values
from .choices import Choice, Chooser
from .facts import facts_of
from .nearby import nearby_attributes
from .onnx_sketch import is_finite
from .parts import of_layers
from .sketch import SketchNode
from .specimen import ALL_TYPES, DATA, NEARBY, OUT_OF_RANGE, QDQ, TYPE, Specimen, SweepSubject

OWN = "as in the model"
KINDS = (OWN, values.NORMAL, values.NORMAL, values.TIED, values.LARGE, values.SMALL, values.NEGATIVE)
# How much larger than in the model the values of the kind "large" are, and how much smaller the "small" ones.
FACTOR = 8
LAYER, CHANGED = "the layer", "the changed attribute"
MASK = -9000  # a tensor with a lower value holds a mask


@dataclass(frozen=True, eq=False)
class Excerpt:
    """One or two layers of the model, as a graph of their own, with the values that reached them.

    Each of the `free` axes is a list of places, as an input and its axis, whose size may change together. Each
    of the `changes` is the name of a node, and another value for one of its attributes.
    """

    graph: Graph
    feed: Values
    dtype: str
    free: tuple[tuple[tuple[str, int], ...], ...] = ()
    changes: tuple[tuple[str, str, Any], ...] = ()


@dataclass(frozen=True, eq=False)
class Excerpts:
    """Draws the cases of one operator, or of one pair of operators, from its different layers."""

    by_name: Mapping[str, Excerpt]

    def __call__(self, chooser: Chooser, types: tuple[str, ...]) -> Specimen:
        excerpt = self.by_name[chooser.pick(LAYER, [name for name, x in self.by_name.items() if x.dtype in types])]
        chooser.made[TYPE] = Choice(excerpt.dtype, (excerpt.dtype,))
        shapes, graph = _shapes(chooser, excerpt), _graph(chooser, excerpt)
        kind, rng = chooser.pick(DATA, KINDS), np.random.default_rng(chooser.seed)
        feed = {name: _like(rng, joined(x), shapes[name], kind, excerpt.dtype) for name, x in excerpt.feed.items()}
        cpu, layers = Interpreter(graph), find_layers(graph)
        specimen = of_layers(cpu, layers, feed, chooser.seed, chooser.made, {})
        _check_shapes(specimen)
        nodes = [node for layer in layers for node in layer.named_nodes]
        attributes = ({a.name: helper.get_attribute_value(a) for a in node.attribute} for node in nodes)
        steps = [SketchNode(node.op_type, [], [], own) for node, own in zip(nodes, attributes, strict=True)]
        tensors = {f"input {at}": joined(x) for at, x in enumerate(feed.values())}
        result = joined(specimen.golden[specimen.cpu.graph.outputs[0]])
        facts = facts_of(steps[:1], tensors, (), {k: c for k, c in chooser.made.items() if k != LAYER}, result)
        is_open = kind != OWN and not all(map(is_finite, specimen.golden.values()))
        return replace(specimen, facts=facts | {LAYER: chooser.made[LAYER].value}, left_open=OUT_OF_RANGE * is_open)


def _shapes(chooser: Chooser, excerpt: Excerpt) -> dict[str, list[int]]:
    """Choose the shapes of the inputs: the model's own, or others along the free axes."""
    shapes = {name: list(joined(x).shape) for name, x in excerpt.feed.items()}
    for at, places in enumerate(excerpt.free if excerpt.free and not chooser.flag("shape[own]", 3) else ()):
        own = shapes[places[0][0]][places[0][1]]
        size = chooser.pick(f"size[{at}]", [*_smaller(own), *[own] * 3, own + 1, own + 2 + own // 8])
        for name, axis in places:
            shapes[name][axis] = size
    return shapes


def _graph(chooser: Chooser, excerpt: Excerpt) -> Graph:
    """Choose the model's own attributes or, in some cases, another value for one of them."""
    if not excerpt.changes or not chooser.flag(NEARBY, 3):
        return excerpt.graph
    changed = chooser.pick(CHANGED, list(dict.fromkeys(f"`{name}`" for _, name, _ in excerpt.changes)))
    node, name, value = chooser.pick("change[value]", [x for x in excerpt.changes if f"`{x[1]}`" == changed])
    graph, own = excerpt.graph, excerpt.graph.program.skeleton.graph
    nodes = [with_attributes(other, **{name: value}) if other.name == node else other for other in graph.nodes]
    outputs = [ValueInfoProto(name=info.name) for info in own.output]
    return graph_of(assembled([graph], nodes, graph.initializers, own.input, outputs, ""))


def subjects_like(graph: Graph, inputs: Any) -> tuple[list[SweepSubject], list[str]]:
    """Return a subject for each operator of the model and for each pair that follow each other, and notes."""
    samples = SeededSample(graph) if inputs is None else Dataset(graph, inputs, None)
    cpu, layers = Interpreter(graph), find_layers(graph)
    golden = Judge(cpu, layers, strict=False, stated=None).golden(next(iter(samples.items())).feed)
    groups: dict[tuple[str, ...], dict[Hashable, Sequence[Layer]]] = defaultdict(dict)
    usable = [layer for layer in layers if _can_be_drawn(cpu, layer, golden)]
    for group in _groups(usable):
        groups[tuple(layer.shown_op for layer in group)].setdefault(_signature(graph, group, golden), group)
    subjects = []
    for ops, alike in groups.items():
        found = {" → ".join(repr(x.name) for x in group): _excerpt(cpu, group, golden) for group in alike.values()}
        types, name = tuple(dict.fromkeys(excerpt.dtype for excerpt in found.values())), " → ".join(ops)
        weight = math.ceil(len(found) / 3) if len(ops) > 1 else 2 + len(found) // 2
        subjects.append(SweepSubject(name, ops, types, Excerpts(found), name, weight, len(ops) > 1, is_from_model=True))
    if not subjects:
        raise WorkbenchError(f"{graph.name} has no layer that a sweep can draw from. Use compare() for it.")
    left = dict.fromkeys(layer.shown_op for layer in layers if layer not in usable and layer.inputs)
    note = (
        f"Layers of {listing(left)} were left out: they are random, unknown to the CPU, or work on sequences or text."
    )
    return subjects, [note] * bool(left)


def _can_be_drawn(cpu: Interpreter, layer: Layer, golden: Values) -> bool:
    tensors = [golden.get(name) for name in (*layer.inputs, *layer.outputs)]
    is_plain = all(isinstance(x, np.ndarray) and x.dtype != object for x in tensors)
    is_known = not any(name in cpu.graph.after_unknown for name in layer.outputs)
    return bool(layer.inputs) and is_plain and is_known and not unspecified(cpu, layer.nodes)


def _groups(layers: Sequence[Layer]) -> Iterator[Sequence[Layer]]:
    """Yield each layer, and each with a layer that reads it."""
    source = {name: layer for layer in layers for name in layer.outputs}
    yield from ([layer] for layer in layers)
    for layer in layers:
        yield from ([before, layer] for before in dict.fromkeys(source[n] for n in layer.inputs if n in source))


def _signature(graph: Graph, layers: Sequence[Layer], golden: Values) -> Hashable:
    """Return what is equal for layers that differ only in their weights."""

    def operand(name: str) -> Hashable:
        if (x := golden.get(name, graph.initializers.get(name))) is None:
            return None
        x = joined(x)
        return x.dtype, x.shape, x.tobytes() if x.dtype == np.int64 and x.size <= 8 else None

    nodes = [node for layer in layers for node in layer.nodes]
    return tuple((n.op_type, *(a.SerializeToString() for a in n.attribute), *map(operand, n.input)) for n in nodes)


def _excerpt(cpu: Interpreter, layers: Sequence[Layer], golden: Values) -> Excerpt:
    made = {name for layer in layers for name in layer.outputs}
    feed = {name: golden[name] for layer in layers for name in layer.inputs if name not in made}
    own = of_layers(cpu, layers, feed, 0, {}, {})
    is_quantized = any(node.op_type in op_traits.QUANTIZERS for layer in layers for node in layer.nodes)
    names = [joined(x).dtype.name for x in (*feed.values(), *(golden[name] for name in layers[-1].outputs))]
    dtype = QDQ if is_quantized else next((n for n in names if "float" in n), names[0])
    excerpt = Excerpt(own.cpu.graph, feed, dtype if dtype in ALL_TYPES else QDQ)
    if cpu.graph.program.format.has_twin:
        return excerpt
    nodes, is_integer = [node for x in own.layers for node in x.named_nodes], "int" in dtype
    found = ((node.name, *change) for node in nodes for change in nearby_attributes(own.cpu, node))
    changes = (change for change in found if not (is_integer and isinstance(change[2], float)))  # how it rounds is open
    return replace(excerpt, free=tuple(_free_axes(own)), changes=tuple(changes))


def _free_axes(own: Specimen) -> Iterator[tuple[tuple[str, int], ...]]:
    """Yield the axes of the first input that may be one longer, alone or with the same axis of the other inputs."""
    feed = {name: joined(x) for name, x in own.feed.items()}
    first, x = next(iter(feed.items()))
    for axis in range(-x.ndim, 0) if x.size and not (x.dtype == np.int64 and x.ndim < 2) else ():
        tied = tuple((name, axis) for name, y in feed.items() if y.ndim >= -axis and y.shape[axis] == x.shape[axis])
        for places in dict.fromkeys([tied, ((first, axis),)]):
            longer = feed | {name: np.concatenate([feed[name], feed[name].take([0], axis)], axis) for name, _ in places}
            try:
                _check_shapes(of_layers(own.cpu, own.layers, longer, 0, {}, {}))
            except WorkbenchError as error:
                log_ignored(error, "The layer does not take another size along this axis")
            else:
                yield places
                break


def _check_shapes(specimen: Specimen) -> None:
    """Raise if ONNX's own rules refuse the shapes, or if an output is empty. ONNX Runtime takes more than is valid."""
    graph = specimen.cpu.graph
    if not all(joined(specimen.golden[name]).size for name in graph.outputs):
        raise WorkbenchError("An output is empty.")
    try:
        shape_inference.infer_shapes(graph.program.with_placeholders(), strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError) as error:
        raise WorkbenchError(f"The shapes are invalid: {error}") from error


def _smaller(size: int) -> list[int]:
    return sorted({1, min(size, 2), size // 2 or 1, size - 1 or 1} - {size})


def _resized(x: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the tensor, cut or repeated to this shape."""
    return np.asarray(x[np.ix_(*(np.arange(new) % max(old, 1) for new, old in zip(shape, x.shape, strict=True)))])


def _like(rng: np.random.Generator, x: np.ndarray, shape: Sequence[int], kind: str, dtype: str) -> np.ndarray:
    """Return values of this kind and shape, at the scale of `x`. Indices, sizes and masks stay among its own."""
    if kind == OWN or not x.size:
        return _resized(x, shape)
    if dtype == QDQ and x.dtype.kind in "iu" and x.itemsize < 4 and kind == values.LARGE:
        return values.filled(rng, shape, x.dtype, kind, None, None)
    if not is_float(x.dtype) or not is_finite(x) or x.min() < MASK:
        is_data = x.ndim > 1 and x.itemsize < 8 and not is_float(x.dtype)
        return np.asarray(rng.choice(x.ravel(), shape)) if is_data else _resized(x, shape)
    if x.ndim < 2 and x.size <= 8:  # a parameter, such as the scales of a Resize
        return _resized(x, shape)
    wide = x.astype(np.float64)
    normal = values.filled(rng, shape, wide.dtype, kind if kind == values.TIED else values.NORMAL, None, None)
    drawn = normal * (np.sqrt(np.mean(wide**2)) or 1) * {values.LARGE: FACTOR, values.SMALL: 1 / FACTOR}.get(kind, 1)
    if wide.min() >= 0:  # as after a Relu, or before a Sqrt
        drawn = abs(drawn) + wide.min()
    elif kind == values.NEGATIVE:
        drawn = -abs(drawn)
    with np.errstate(over="ignore"):
        return np.asarray(drawn).astype(x.dtype)
