"""Quantizes a float model with the scales of a tool's file, where there is no log."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto

from .._core.errors import WorkbenchError, listing
from .._core.profile import WeightScheme
from .._core.thresholds import MASK
from .._golden.interpreter import Interpreter
from .._logs.encodings import Encoding
from .._model import op_traits
from .._model.graph import Graph
from .._model.mask_sources import can_hold_mask
from .._model.subgraph import rebuilt
from .fold import is_foldable
from .recovery.activations import Activation
from .recovery.prepare import NEWER_OPSET, OPSET, with_folded_norms, with_opset
from .recovery.qdq import with_quantizers
from .recovery.stated import rounded_operands
from .recovery.weights import Rounded, in_scheme, weight_of
from .scale_names import UNKNOWN, StatedScales, in_model_names, unused_note
from .schemes import variances

# TensorRT and TPU-MLIR give the weights this scheme. Their tables have no scales for them.
USUAL_WEIGHTS = WeightScheme(8)
# These keep the values of their first input, and so its scale. Files often do not list their outputs.
KEEPING_SCALE = op_traits.RESHAPES | {"Transpose", "Slice", "Split", "DepthToSpace", "SpaceToDepth", "MaxPool"}
QUANTIZED = (
    "The model was quantized with the scales of encodings=, for {} tensors. It is judged as result.quantized_model. "
    "The vendor's compiler may round in other places."
)


def quantized_with(graph: Graph, encodings: Mapping[str, Encoding], for_cpu: bool) -> tuple[Graph, list[str]]:
    """Return the QDQ model that the file describes, and notes on what was assumed or not used."""
    stated, cpu = in_model_names(graph, encodings), Interpreter(graph)
    _check(graph, stated, len(encodings))
    skipped = list(_left_in_float(cpu, stated))
    listed = {name: own for name, own in stated.tensors.items() if name not in skipped}
    tensors = {name: own for name, own in listed.items() if not _is_fused(graph, name, listed)}
    folded = with_folded_norms(cpu, {*tensors, *_before_kept_norms(cpu, stated)})
    is_new = any(own.bits > 8 or own.block for own in (*tensors.values(), *stated.operands.values()))
    cpu = Interpreter(with_opset(folded, NEWER_OPSET if is_new else OPSET))
    opset = max(found.version for found in cpu.graph.program.skeleton.opset_import if found.domain in ("", "ai.onnx"))
    # From this opset on, ONNX Runtime's optimizer breaks a MatMul and its bias between signed tensors.
    is_unsigned = for_cpu and opset >= NEWER_OPSET
    activations = _spread(cpu.graph, {name: _activation(name, own, is_unsigned) for name, own in tensors.items()})
    operands, misfits = rounded_operands(cpu, graph, stated)
    constants = {name: _typed(rounded, own) for name, (own, rounded) in operands.items()}
    assumed, floats = _other_weights(cpu, constants, activations)
    notes = [QUANTIZED.format(len(listed) + len(constants))]
    notes += [f"The file has no scales for {listing(assumed, 3)}, which became {USUAL_WEIGHTS}."] * bool(assumed)
    notes += [f"The file leaves the weights {listing(floats, 3)} in float."] * bool(floats)
    notes += unused_note(stated.unknown, f"{UNKNOWN}. The real loss may be larger")
    notes += unused_note(misfits, "they do not suit those constants")
    notes += unused_note(skipped, "tools keep indices, attention masks and variances out of 8 bits")
    cpu, constants = _with_rounded_biases(cpu, constants | assumed)
    return replace(with_quantizers(cpu, activations, constants, {}), rounding={}), notes


def _check(graph: Graph, stated: StatedScales, entries: int) -> None:
    """Raise if most of the file cannot be applied. The model would then seem better than it is."""
    if not (stated.tensors or stated.operands) or 2 * len(stated.unknown) > entries:
        raise WorkbenchError(
            f"encodings= does not fit {graph.name}, which has no tensor named {listing(stated.unknown, 3)}. Pass the "
            "float model that the tool was given or, for AIMET, the one that it exported."
        )
    if stated.tensors and not any(_is_float32(graph, name) for name in stated.tensors):
        raise WorkbenchError(f"encodings= needs a float32 model, and {graph.name} is none. Export it in float32.")


def _is_float32(graph: Graph, name: str) -> bool:
    """Tell whether the tensor is not known to have another type."""
    kind = graph.inputs[name].type if name in graph.inputs else graph.types.get(name)
    return kind is None or kind.tensor_type.elem_type in (TensorProto.UNDEFINED, TensorProto.FLOAT)


def _left_in_float(cpu: Interpreter, stated: StatedScales) -> Iterator[str]:
    """Yield the tensors that are no floats, and those of a calibration table that are too wide for 8 bits."""
    inner = set(variances(cpu.graph))
    for name, own in stated.tensors.items():
        is_huge = own.scale[0] * (own.high - own.low) >= -MASK
        is_wide = own.from_table and (name in inner or (is_huge and can_hold_mask(cpu.graph, cpu.constant, name)))
        if is_wide or not _is_float32(cpu.graph, name):
            yield name


def _is_fused(graph: Graph, name: str, tensors: Mapping[str, Encoding]) -> bool:
    """Tell whether a table's tensor lies between a product and its bias, its normalization or its Relu."""
    readers = graph.consumers[name]
    if not tensors[name].from_table or len(readers) != 1 or name in graph.outputs:
        return False
    return _ends_product(graph, readers[0]) and readers[0].output[0] in tensors


def _ends_product(graph: Graph, node: NodeProto) -> bool:
    variables = [name for name in graph.reads[node.name] if name not in graph.constants]
    if node.op_type not in ("Add", "BatchNormalization", "Relu", "Clip") or len(variables) != 1:
        return False
    source = graph.producer.get(variables[0])
    is_sum = source is not None and source.op_type in (*op_traits.CONTRACTIONS, "Add")
    return is_sum or (source is not None and source.op_type == "BatchNormalization" and _ends_product(graph, source))


def _before_kept_norms(cpu: Interpreter, stated: StatedScales) -> Iterator[str]:
    """Yield the inputs of the batch normalizations that the tool did not fold: its scales suit the plain weights."""
    graph = cpu.graph
    convs = [graph.producer[node.input[0]] for node in graph.nodes if is_foldable(graph, node)]
    if not (convs := [conv for conv in convs if (conv.name, 1) in stated.operands]):
        return
    errors = []
    for form in cpu, Interpreter(with_folded_norms(cpu, ())):
        operands, _ = rounded_operands(form, graph, stated)
        names = (form.graph.nodes[form.graph.position[conv.name]].input[1] for conv in convs)
        pairs = [(np.asarray(form.constant(name)), operands[name][1].real) for name in names if name in operands]
        errors.append(sum(np.linalg.norm(x - y) / (np.linalg.norm(x) or 1) for x, y in pairs))
    if errors[0] < errors[1]:
        yield from (conv.output[0] for conv in convs)


def _activation(name: str, own: Encoding, is_unsigned: bool) -> Activation:
    if own.bits not in (8, 16) or len(own.scale) > 1:
        raise WorkbenchError(
            f"encodings= gives {name!r} {own.bits} bits and {len(own.scale)} scale(s). With no log, a computed tensor "
            "needs 8 or 16 bits and one scale. Export a QDQ model from the tool, and pass the float one as golden=."
        )
    kind, zero = ("uint", own.zero[0] - own.low) if is_unsigned or not own.low else ("int", own.zero[0])
    return Activation("dequantized", own.scale[0], zero, np.dtype(f"{kind}{own.bits}"), settled=True)


def _spread(graph: Graph, activations: dict[str, Activation]) -> dict[str, Activation]:
    """Give a tensor's scale to the tensors before and after it that hold the same values, and have none."""
    moves = [node for node in graph.nodes if node.op_type in KEEPING_SCALE]
    for node in (node for node in moves if node.input[0] in activations):
        for name in filter(None, node.output if node.op_type == "Split" else node.output[:1]):
            activations.setdefault(name, activations[node.input[0]])
    for node in reversed(moves):
        is_alone = len(graph.consumers[node.input[0]]) == len(node.output) == 1 and node.input[0] not in graph.outputs
        if is_alone and node.output[0] in activations:
            activations.setdefault(node.input[0], activations[node.output[0]])
    return activations


def _other_weights(
    cpu: Interpreter, stated: Container[str], activations: Container[str]
) -> tuple[dict[str, Rounded], list[str]]:
    """Quantize the unlisted weights of products between quantized tensors, and list those that stay in float."""
    graph, rounded, floats = cpu.graph, {}, []
    before = set[str]()  # the tensors from which elementwise layers lead to a quantized one
    for node in reversed(graph.nodes):
        is_rounded = any(name in activations or name in before for name in node.output)
        if is_rounded and (node.op_type in op_traits.NO_ACCUMULATION or node.op_type in op_traits.ACTIVATIONS):
            before.update(node.input)
        if (weight := weight_of(graph, node)) and weight.name not in stated:
            values = np.asarray(cpu.constant(weight.name))
            if is_rounded and any(name in activations for name in node.input) and values.ndim > 1:
                rounded[weight.name] = _signed(in_scheme(values, weight, USUAL_WEIGHTS))
            else:
                floats.append(weight.name)
    return dict(reversed(rounded.items())), floats[::-1]


def _typed(rounded: Rounded, own: Encoding) -> Rounded:
    """Return the constant in signed integers if it is signed, or symmetric by channel. NPUs take only that form."""
    is_symmetric = len(own.scale) > 1 and set(own.zero) == {own.low + 2 ** (own.bits - 1)}
    return _signed(rounded) if own.low < 0 or is_symmetric else rounded


def _signed(rounded: Rounded) -> Rounded:
    half, dtype = 2 ** (rounded.bits - 1), f"i{rounded.integers.itemsize}"
    integers, zero = ((x.astype(np.int32) - half).astype(dtype) for x in (rounded.integers, rounded.params.zero))
    return Rounded(integers, replace(rounded.params, zero=zero, limits=(-half, half - 1)), rounded.bits)


def _with_rounded_biases(cpu: Interpreter, constants: Mapping[str, Rounded]) -> tuple[Interpreter, dict[str, Rounded]]:
    """Write the rounded biases into the model, and return the other constants. Hardware adds a bias in 32 bits."""
    graph = cpu.graph
    names = {name for node in graph.nodes if weight_of(graph, node) for name in node.input[2:3]}
    if not (biases := {name: constants[name].real for name in names & constants.keys()}):
        return cpu, dict(constants)
    nodes = [node for node in graph.nodes if biases.keys().isdisjoint(node.output)]
    others = {name: own for name, own in constants.items() if name not in biases}
    return Interpreter(rebuilt(graph, nodes, {**graph.initializers, **biases})), others
