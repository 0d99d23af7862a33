"""Causes in which a layer computes rightly, with weights that are not the model's."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from onnx import NodeProto

from ..._core.thresholds import BOUND_FIT_SHARE, MAX_OTHER_WEIGHTS
from ..._core.values import is_float, joined
from ..._model import op_traits
from .fault_injector import Candidate, FaultInjector

DECIMALS = range(5)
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


def changed_weights(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a product's weights are rounded, or clamped at a fitted bound."""
    for node, weights in _products(injector):
        where, peak = injector.location_text(node), float(abs(weights).max())
        steps = {f"{count} decimals": 1 / 10**count for count in DECIMALS}
        steps |= {f"{bits} bits": peak / (2 ** (bits - 1) - 1) for bits in BITS}
        for words, step in steps.items():
            if step < 2 * peak:  # or all are zero
                rounded = (np.rint(weights / step) * step).astype(weights.dtype)
                yield f"its weights are rounded to {words}{where}", injector.with_node(node, {1: rounded})
        replay = partial(_clamped, injector, node, weights)
        for bound in injector.fit(replay, peak / 2, peak * BOUND_FIT_SHARE / 8):
            if 0 < bound < peak:
                for tried in (np.array(f"{bound:.2g}", float), bound):
                    yield f"its weights are clamped at ±{tried:.4g}{where}", replay(tried)


def _clamped(injector: FaultInjector, node: NodeProto, weights: np.ndarray, bound: np.ndarray) -> np.ndarray | None:
    return injector.with_node(node, {1: weights.clip(-abs(bound), abs(bound)).astype(weights.dtype)})


def _products(injector: FaultInjector) -> Iterator[tuple[NodeProto, np.ndarray]]:
    for node in injector.nodes(*op_traits.CONTRACTIONS):
        weights = injector.input(node, 1)
        is_constant = weights is not None and node.input[1] not in injector.variables
        if is_constant and is_float(weights.dtype) and weights.size > 1 and weights.any():
            yield node, weights
