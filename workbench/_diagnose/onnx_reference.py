"""Asks onnx.reference whether it is the golden value that is wrong."""

import numpy as np
from onnx import ModelProto

from .._core.attention_masks import measure_unmasked
from .._core.thresholds import PROOF_RESIDUE
from .._core.values import Value, joined
from .._golden.reference import evaluate
from .._judge.checks import Mismatch
from .._judge.replay import Replay
from .._model import op_traits

# onnx.reference is asked about regions of up to this many nodes. For some operators it loops in Python, at up to 0.2 ms
# for each element. Then the output may have this many elements.
MAX_REFERENCE_NODES, MAX_REFERENCE_LOOPED_ELEMENTS = 32, 20_000

# onnx.reference loops in Python over the elements of all other operators, which is slow.
VECTORIZED = (op_traits.NO_ACCUMULATION | op_traits.DISCONTINUOUS) - {"MaxPool", "GatherND", "NonMaxSuppression"}
VECTORIZED |= {"Conv", "MatMul", "Gemm", "Softmax", "LayerNormalization", "ReduceMean", "ReduceSum", "QuantizeLinear"}


def reference_is_nearer_to_device(mismatch: Mismatch) -> bool:
    """Tell whether onnx.reference is much nearer to the device than to the CPU.

    This serves errors within the floor, where it agrees with both.
    """
    reference, sides = reference_value(mismatch), (joined(mismatch.actual), joined(mismatch.expected))
    if not isinstance(reference, np.ndarray):
        return False
    if any((x.shape, x.dtype) != (reference.shape, reference.dtype) for x in sides):
        return False
    device, cpu = (measure_unmasked(side, reference).error_energy for side in sides)
    return device < PROOF_RESIDUE * cpu


def reference_value(mismatch: Mismatch) -> Value | None:
    """Return what onnx.reference gives for the output, or None if it cannot run or would take too long."""
    nodes = mismatch.replay.region.nodes
    looped = any(node.op_type not in VECTORIZED for node in nodes)
    if len(nodes) > MAX_REFERENCE_NODES or (looped and joined(mismatch.actual).size > MAX_REFERENCE_LOOPED_ELEMENTS):
        return None
    try:
        return _evaluate(mismatch.replay, mismatch.name)
    except Exception:  # it lacks contrib operators, and raises anything on what it has not foreseen
        return None


def _evaluate(replay: Replay, name: str) -> Value:
    graph, source = replay.cpu.graph, replay.cpu.graph.program.skeleton
    read = (tensor for node in replay.region.nodes for tensor in graph.reads[node.name])
    feed = {tensor: replay.cpu.constant(tensor) for tensor in read if tensor in graph.constants} | dict(replay.inputs)
    model = ModelProto(opset_import=source.opset_import, functions=source.functions)
    model.graph.node.extend(replay.region.nodes)
    for tensor in feed:
        model.graph.input.add(name=tensor)
    model.graph.output.add(name=name)
    return evaluate(model, feed)[name]
