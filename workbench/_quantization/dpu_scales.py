"""Chooses the DPU's scales, 2^-position, within the shifts that it can do. The limits are those of AMD Quark."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from .._model.graph import Graph
from . import dpu_rules
from .calibrate import MAGNITUDES, TensorRange

FUSING = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "MaxPool", "AveragePool", "GlobalAveragePool")
FUSED = ("Relu", "Clip", "LeakyRelu", "PRelu")
ALIGNED = (*dpu_rules.MOVES, "AveragePool", "GlobalAveragePool")
MAX_ADD_SHIFT, MAX_SIGMOID_INPUT, MAX_SIGMOID_SHIFT = 7, 15, 14
FINEST = 60  # the starting position for a tensor of zeros, which any position can hold


def fused_tensors(graph: Graph) -> dict[str, NodeProto]:
    """Return the tensors between an operator and its fused activation, each with that activation's node.

    The DPU applies such an activation before it rounds.
    """
    inner = (node.output[0] for node in graph.nodes if node.op_type in FUSING and node.output[0] not in graph.outputs)
    only = {name: graph.consumers[name][0] for name in inner if len(graph.consumers[name]) == 1}
    return {name: node for name, node in only.items() if node.op_type in FUSED and node.input[0] == name}


def choose_positions(graph: Graph, nodes: Sequence[NodeProto], seen: Mapping[str, TensorRange]) -> dict[str, int]:
    """Return a position for each tensor of `nodes`: the best one, lowered until all limits hold.

    Lowering a position makes the scale larger, so it never clips values.
    """
    names = {name for node in nodes for name in (*node.input, *node.output) if name in seen}
    position = {name: _best(seen[name]) for name in names}
    fused = fused_tensors(graph)
    settled = False
    while not settled:
        settled = True
        for node in nodes:
            after = fused.get(node.output[0])
            for name, highest in _limits(node, after if after and after.output[0] in position else None, position):
                if position[name] > highest:
                    position[name], settled = highest, False
    return position


def _best(seen: TensorRange) -> int:
    """Return the position with the least squared error, among one that holds every value and three that clip."""
    if not (peak := max(-seen.low, seen.high)):
        return FINEST
    used = np.flatnonzero(seen.counts)
    counts, x = np.asarray(seen.counts)[used], MAGNITUDES[used].astype(np.float64)

    def error(position: int) -> float:
        step = 2.0**-position
        return float(counts @ np.maximum(np.minimum(x * x, step * step / 12), np.maximum(x - 127 * step, 0) ** 2))

    whole = math.floor(math.log2(127 / peak))
    return min(min(range(whole, whole + 4), key=error), FINEST)


def _limits(node: NodeProto, after: NodeProto | None, position: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """Yield the node's tensors with the highest position that it allows each. `after` is its fused activation."""
    inputs = [name for name in node.input if name in position]
    outputs = [name for name in (after or node).output if name in position]
    if not inputs or not outputs:
        return
    out = outputs[0]
    if node.op_type in (*ALIGNED, "Concat"):
        group = (inputs if node.op_type == "Concat" else inputs[:1]) + outputs
        yield from ((name, min(position[other] for other in group)) for name in group)
    elif node.op_type in ("Add", "Sub"):
        yield from ((name, min(position[other] for other in inputs) + MAX_ADD_SHIFT) for name in (*inputs, out))
    elif node.op_type == "Mul":
        yield out, sum(position[name] for name in inputs)
    elif node.op_type == "HardSigmoid":
        yield inputs[0], MAX_SIGMOID_INPUT
        yield out, position[inputs[0]] + MAX_SIGMOID_SHIFT
    elif node.op_type in ("Conv", "Gemm"):
        x, w, *bias = inputs
        yield w, dpu_rules.MAX_SHIFT + position[out] - position[x]
        yield out, position[x] + position[w]
        for b in bias:
            yield w, dpu_rules.MAX_BIAS_SHIFT + position[b] - position[x]
            total = position[x] + position[w]
            leaky = after is not None and after.op_type == "LeakyRelu"
            yield b, total - (0 if leaky else dpu_rules.lowest_bias_shift(total - position[out]))
