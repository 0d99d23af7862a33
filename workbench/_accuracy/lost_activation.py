"""Finds a Relu or a Clip of the float model that the quantized model lacks.

A quantizer may remove one if the quantized range ends where the activation clips. Some remove it when it does not.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto

from .._core.metrics import measure
from .._core.values import Value, Values
from .._model.regions import Region
from .._quantization.loss.analysis import LossAnalysis

# An activation is lost if leaving it out of the float layer takes away this share of the layer's local error.
LOST_ACTIVATION_SHARE = 0.9

ACTIVATIONS = ("Relu", "Clip")


def lost_activations(loss: LossAnalysis, golden: Values, floats: Values) -> Iterator[NodeProto]:
    """Yield each activation without which the float layer gives what the quantized layer gives."""
    for region, name, counterpart in loss.pairs:
        for node in counterpart.nodes if not region.has(ACTIVATIONS) else ():
            if node.op_type in ACTIVATIONS and _is_lost(loss, node, (region, name, counterpart), golden, floats):
                yield node


def _is_lost(
    loss: LossAnalysis, activation: NodeProto, pair: tuple[Region, str, Region], golden: Values, floats: Values
) -> bool:
    region, name, counterpart = pair
    twin, cpu = loss.twins[name], loss.original
    before, after = (np.asarray(floats[tensor]) for tensor in (activation.input[0], activation.output[0]))
    actual = np.asarray(twin.dequantize(np.asarray(golden[name])), np.float32)
    if (
        activation.output[0] == twin.name
        and after.min(initial=0) <= actual.min(initial=0)
        and before.max() <= after.max()
    ):
        return False  # the quantizer's range clips as the activation did
    own = loss.as_float(region.inputs, golden, floats)
    given = {source: own.get(source, floats[source]) for source in counterpart.inputs}

    def without(node: NodeProto, arguments: Mapping[str, Value]) -> dict[str, Value]:
        return {node.output[0]: arguments[node.input[0]]} if node is activation else cpu.run_node(node, arguments)

    kept, lost = (cpu.run(counterpart.nodes, given, [twin.name], hook)[twin.name] for hook in (None, without))
    if np.shape(kept) != actual.shape:
        return False
    with_it, without_it = (measure(actual, np.asarray(x, np.float32)).error_energy for x in (kept, lost))
    return without_it < (1 - LOST_ACTIVATION_SHARE) * with_it
