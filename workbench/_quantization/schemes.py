"""Quantizes a float model to the scheme of VeriSilicon's NPU or of AMD's DPU, or by a recipe. All are in QDQ form."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from .._core.errors import WorkbenchError
from .._core.values import Values
from .._model import op_traits, ops
from .._model.graph import Graph
from .._model.load import load_graph
from . import dpu_rewrites, dpu_rules
from .calibrate import TensorRange, calibrate
from .dpu_scales import choose_positions, fused_tensors
from .fold import folded
from .ranges import clipped
from .recipe import Recipe

# Roots, quotients and exponentials run in float on the shader cores: 8 bits ruin them.
VSI_OPS = (dpu_rules.OPS - {"PRelu"}) | {"Sigmoid", "Tanh", "HardSwish", "Softmax", "GlobalMaxPool", "Gather"}
# No 8-bit scale serves both an attention mask and the data, so the nodes that carry one stay in float.
MASK_CARRIERS = op_traits.MOVEMENT | {"Add", "Sub", "Mul", "Div", "Cast"}
# The operators before the Sqrt of a normalization that is built from single operators, going backwards. Each writes
# the last variable input of the previous one in this list.
VARIANCE = ("Add", "ReduceMean", "Pow", "Sub", "ReduceMean")
# Half of int32, which leaves the other half to the sum of products.
BIAS_STEPS = 2**30


def asymmetric_uint8(original: Graph, samples: Iterable[Values]) -> ModelProto:
    """Return the model quantized to asymmetric uint8. Each tensor's range is from its smallest to its largest value."""
    graph = prepared(original, for_dpu=False)
    return quantize(graph, calibrate(graph, samples, histograms=False), Recipe())


def power_of_two(original: Graph, samples: Iterable[Values]) -> ModelProto:
    """Return the model quantized to symmetric int8 with power-of-two scales, for the DPU.

    That covers activations, weights and biases. The DPU's approximations are written into the model.
    """
    graph = prepared(original, for_dpu=True)
    return quantize(graph, calibrate(graph, samples, histograms=True), Recipe(power_of_two=True))


def prepared(original: Graph, for_dpu: bool) -> Graph:
    """Return the float model in the form that is calibrated."""
    model = folded(original)
    if for_dpu:
        dpu_rewrites.replace_activations(model.graph)
    return load_graph(model)


def quantize(graph: Graph, seen: Mapping[str, TensorRange], recipe: Recipe) -> ModelProto:
    """Return the prepared model quantized by the recipe. `seen` has its calibration."""
    if recipe.nodes is None:
        nodes = _quantizable(graph, dpu_rules.OPS if recipe.power_of_two else VSI_OPS, seen)
    else:
        added = (node for node in graph.nodes if node.name.removesuffix("/gate") in recipe.nodes)  # of a HardSwish
        nodes = [node for node in added if node.output[0] in seen]
    nodes = [node for node in nodes if node.name not in recipe.spared]
    model = _for_dpu(graph, nodes, seen) if recipe.power_of_two else _with_any_scales(graph, nodes, seen, recipe)
    return load_graph(model).program.complete()


def _with_any_scales(
    graph: Graph, nodes: Sequence[NodeProto], seen: Mapping[str, TensorRange], recipe: Recipe
) -> ModelProto:
    steps = 2 ** (16 if recipe.activations.endswith("16") else 8) - 1
    whole = graph.constants | set(graph.outputs)
    seen = {name: found if name in whole else clipped(found, recipe.ranges, steps) for name, found in seen.items()}
    # For other recipes, the quantizer makes room for the biases itself.
    overrides = _room_for_biases(graph, nodes, seen) if recipe.weights == "QUInt8" and not recipe.by_channel else {}
    # The quantizer gives an activation's input the range of its output, even where others see that input.
    for name in seen.keys() & {*graph.outputs, *_captured(graph)}:
        if any(node.op_type in ("Relu", "Clip") for node in graph.consumers[name]):
            overrides[name] = _range(seen[name])
    return _quantize(graph, nodes, seen, recipe, overrides)


def _for_dpu(graph: Graph, nodes: Sequence[NodeProto], seen: Mapping[str, TensorRange]) -> ModelProto:
    overrides = {
        name: [{"scale": np.array(2.0**-position, np.float32), "zero_point": np.array(0, np.int8)}]
        for name, position in choose_positions(graph, nodes, seen).items()
    }
    model = _quantize(graph, nodes, seen, Recipe("QInt8", "QInt8", symmetric=True), overrides)
    names = {node.name for node in nodes}
    dpu_rewrites.remove_quantizers(model.graph, {t for t, node in fused_tensors(graph).items() if node.name in names})
    dpu_rewrites.apply_factors(model.graph, dpu_rewrites.factors(nodes, seen))
    return model


def _quantizable(graph: Graph, kinds: Collection[str], seen: Mapping[str, TensorRange]) -> list[NodeProto]:
    for name in graph.inputs.keys() & seen.keys():
        if np.isnan(seen[name].high):
            raise WorkbenchError(f"Input {name!r} holds NaN in a calibration sample. Leave that sample out.")
    wide = {name for name, found in seen.items() if found.masked}
    for node in graph.nodes:  # samples without padding leave a mask all zeros
        if node.op_type in MASK_CARRIERS and not wide.isdisjoint(node.input):
            wide.update(name for name in node.output if name in seen)
    wide |= {name for name, found in seen.items() if not math.isfinite(found.high - found.low)}
    wide.update(variances(graph))
    nodes = [
        node
        for node in graph.nodes
        if node.op_type in kinds and node.output[0] in seen and wide.isdisjoint((*node.input, *node.output))
    ]
    if not nodes:
        raise WorkbenchError(
            f"The NPU can take no layer of {graph.name}: none is an operator that it has in 8 bits, on finite "
            f"float32 values. Those are {', '.join(sorted(kinds))}. Run it on another device."
        )
    return nodes


def variances(graph: Graph) -> Iterator[str]:
    """Yield the inner tensors of normalizations that match `VARIANCE`. Their squares are too wide for 8 bits."""
    for root in (node for node in graph.nodes if node.op_type == "Sqrt"):
        node = root
        for kind in VARIANCE:
            sources = [graph.producer.get(name) for name in node.input if name and name not in graph.constants]
            if not sources or sources[-1] is None or sources[-1].op_type != kind:
                break
            node = sources[-1]
            yield node.output[0]


def _room_for_biases(graph: Graph, nodes: Sequence[NodeProto], seen: Mapping[str, TensorRange]) -> dict[str, Any]:
    """Return wider ranges for the weights whose bias would overflow int32 at input scale * weight scale."""
    stretch: dict[str, float] = {}
    for node in nodes:
        if (
            node.op_type in op_traits.CONTRACTIONS
            and len(node.input) == 3
            and graph.constants.issuperset(node.input[1:])
        ):
            x, w, b = (seen[name] for name in node.input)
            room = BIAS_STEPS * ((x.high - x.low) / 255 or 1) * (w.high - w.low) / 255
            if 0 < room < (peak := max(-b.low, b.high)):
                stretch[node.input[1]] = max(peak / room, stretch.get(node.input[1], 1))
    return {name: _range(seen[name], factor) for name, factor in stretch.items()}


def _range(seen: TensorRange, factor: float = 1) -> list[dict[str, Any]]:
    return [{"rmin": np.float32(seen.low * factor), "rmax": np.float32(seen.high * factor)}]


def _captured(graph: Graph) -> set[str]:
    """Return the computed tensors that are read by nodes with subgraphs."""
    branching = (node for node in graph.nodes if any(ops.subgraphs(node)))
    return {name for node in branching for name in graph.reads[node.name] if name in graph.producer}


def _as_float(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def _quantize(
    graph: Graph, nodes: Sequence[NodeProto], seen: Mapping[str, TensorRange], recipe: Recipe, overrides: dict[str, Any]
) -> ModelProto:
    from onnxruntime import quantization as ort
    from onnxruntime.quantization.calibrate import TensorsData

    from .quick_edits import QuickEdits

    model = graph.program.complete()
    # The quantizer ignores what subgraphs read, but keeps the names of outputs.
    lent = sorted(_captured(graph).intersection(seen).difference(graph.outputs))
    model.graph.output.extend(map(_as_float, lent))
    # The quantizer looks tensors' types up here, and the calibration knows them even after a contrib operator.
    declared = {info.name for info in (*model.graph.input, *model.graph.output)} | graph.initializers.keys()
    model.graph.ClearField("value_info")
    model.graph.value_info.extend(_as_float(name) for name in seen if name not in declared)
    helper.set_model_props(model, {p.key: p.value for p in model.metadata_props} | {"onnx.infer": "onnxruntime.quant"})
    used = {name for node in nodes for name in (*node.input, *node.output)} - graph.initializers.keys()
    ranges = {name: (np.float32(found.low), np.float32(found.high)) for name, found in seen.items() if name in used}
    # The quantizer logs to the root logger, which would set itself up to print if it had no handler.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        quantizer = ort.QDQQuantizer(
            model,
            per_channel=recipe.by_channel,
            reduce_range=False,
            weight_qType=ort.QuantType[recipe.weights],
            activation_qType=ort.QuantType[recipe.activations],
            tensors_range=TensorsData(ort.CalibrationMethod.MinMax, ranges),
            nodes_to_quantize=[node.name for node in nodes],
            nodes_to_exclude=[],
            op_types_to_quantize=list({node.op_type for node in nodes}),
            extra_options={
                "TensorQuantOverrides": overrides,
                "ActivationSymmetric": recipe.symmetric,
                "ForceQuantizeNoInputCheck": True,
            },
        )
        quantizer.model = QuickEdits(quantizer.model.model)
        model = quantizer.quantize_model()
    except Exception as error:  # the quantizer raises built-in errors of every kind
        raise WorkbenchError(
            f"ONNX Runtime's quantizer fails on {graph.name}: {error}. Quantize it yourself, and pass it with golden=."
        ) from error
    finally:
        logging.root.removeHandler(silence)
    del model.graph.output[len(model.graph.output) - len(lent) :]
    model.graph.ClearField("value_info")
    return model
