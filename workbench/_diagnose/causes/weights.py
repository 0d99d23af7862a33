"""Causes in which a layer computes rightly, with weights that are not the model's."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np
from onnx import NodeProto

from ..._core.thresholds import BOUND_FIT_SHARE
from ..._core.values import is_float, joined
from ..._model import op_traits
from .fault_injector import Candidate, FaultInjector, preparers
from .wrong_places import wrong_orders

# The weights of this many other layers are tried, the nearest first.
MAX_OTHER_WEIGHTS = 12

# Decimals, and fixed point.
STEPS = (1, 0.1, 0.01, 0.001, 0.0001, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64, 1 / 128, 1 / 256)
BITS = range(2, 8)  # 8 and 16 bits are a device's own choice, with the cause `precision`


def other_layers_weights(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a product has the weights of another layer, with or without that layer's bias."""
    graph = injector.cpu.graph
    for node, weights in _products(injector):
        alike = [
            n for n in graph.nodes if n.op_type == node.op_type and graph.constants.issuperset(n.input[1:2] or [""])
        ]
        alike = [other for other in alike if other.input[1] != node.input[1]]
        alike.sort(key=lambda other: abs(graph.position[other.name] - graph.position.get(node.name, 0)))
        loaded = ((other, joined(injector.cpu.constant(other.input[1]))) for other in alike)
        for other, theirs in islice((pair for pair in loaded if pair[1].shape == weights.shape), MAX_OTHER_WEIGHTS):
            words = f"it has the weights of {other.name!r}{injector.location_text(node)}"
            yield words, injector.with_node(node, {1: theirs})
            if other.input[2:] and other.input[2] in graph.constants:
                yield words, injector.with_node(node, {1: theirs, 2: joined(injector.cpu.constant(other.input[2]))})


def clipped_weights(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a product's weights, or what they are made from, lose their values of one sign."""
    for node, name in _stages(injector):
        if (x := injector.values[name]).min() < 0 < x.max():
            words = f"values of its weights {name!r} are zero{injector.location_text(node)}, as if an activation"
            yield f"the negative {words} were folded into them", injector.with_tensor(name, np.maximum(x, 0))
            yield f"the positive {words} were folded into them", injector.with_tensor(name, np.minimum(x, 0))


def transposed_sources(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which what the weights are made from is read with its axes in another order."""
    for node, name in _stages(injector):
        for words, reorder in wrong_orders((x := injector.values[name]).shape) if name not in node.input else ():
            words = f"the weights {name!r} are read {words}{injector.location_text(node)}"
            yield words, injector.with_tensor(name, reorder(x))


def _stages(injector: FaultInjector) -> Iterator[tuple[NodeProto, str]]:
    """Yield each product with its constant operand, and with each tensor that this is made from."""
    for node in injector.nodes(*op_traits.CONTRACTIONS):
        for name in (name for name in node.input[:2] if name not in injector.variables):
            stages = [name, *(source.input[0] for source in preparers(injector.cpu.graph, name))]
            yield from ((node, stage) for stage in stages if np.size(injector.values.get(stage, ())) > 1)


def changed_weights(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the weights of all products, or of one, are rounded, or clamped at a fitted bound."""
    if len(every := injector.all_weights()) > 1:
        yield from _changed(injector, every, " in all products")
    for node, weights in _products(injector):
        yield from _changed(injector, {node.input[1]: weights}, injector.location_text(node))


def _changed(injector: FaultInjector, weights: Mapping[str, np.ndarray], where: str) -> Iterator[Candidate]:
    def replay(change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        return injector.with_tensors({name: change(x) for name, x in weights.items()})

    def clamped(bound: np.ndarray) -> np.ndarray | None:
        return replay(lambda x: x.clip(-abs(bound), abs(bound)))

    peak = max(float(abs(x).max()) for x in weights.values())
    for step in (step for step in STEPS if step < 2 * peak):  # or all are zero
        yield f"its weights are rounded to multiples of {step:g}{where}", replay(partial(_rounded, step))
    for bits in BITS:
        yield f"its weights are rounded to {bits} bits{where}", replay(partial(_in_bits, bits))
    for bound in injector.fit(clamped, peak / 2, peak * BOUND_FIT_SHARE / 8):
        for tried in (np.array(f"{bound:.2g}", float), bound) if 0 < bound < peak else ():
            yield f"its weights are clamped at ±{tried:.4g}{where}", clamped(tried)


def _rounded(step: float, x: np.ndarray) -> np.ndarray:
    return np.rint(x / step) * step


def _in_bits(bits: int, x: np.ndarray) -> np.ndarray:
    return _rounded(float(abs(x).max()) / (2 ** (bits - 1) - 1), x)


def _products(injector: FaultInjector) -> Iterator[tuple[NodeProto, np.ndarray]]:
    for node in injector.nodes(*op_traits.CONTRACTIONS):
        weights = injector.input(node, 1)
        is_constant = weights is not None and node.input[1] not in injector.variables
        if is_constant and is_float(weights.dtype) and weights.size > 1 and weights.any():
            yield node, weights
