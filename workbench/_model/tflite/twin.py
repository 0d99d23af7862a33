"""Translates a TFLite model into its twin: an ONNX model with the same tensors, layouts and quantization."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from ..._core import limits
from ..._core.errors import WorkbenchError, listing
from .. import tags
from ..model_format import Variable
from .builder import Builder, Scope, Unsupported, real_type
from .flatbuffer import Operator, Subgraph, TfliteModel, refusing_damage
from .operators import COPYING, TAKING_COMPLEX, TRANSLATIONS
from .tensors import Tensor
from .variables import changing

OPSET, IR_VERSION = 21, 10  # the first with 16-bit quantization, and with tags on nodes
MAX_MULTIPLIER = 2.0**30  # from the scales of the inputs to that of the output, in fixed point
MOST_CHARACTERS = 1 << 27  # each node repeats the names of its operator's tensors
ON_RESOURCES = ("VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE")


def twin_of(
    model: TfliteModel, subject: object, in_steps: bool = False
) -> tuple[ModelProto, dict[str, np.ndarray], tuple[Variable, ...]]:
    """Return the twin without its initializers, those, and its variables. `subject` names the model in messages.

    `in_steps` makes each variable an input. Otherwise it has its first value.
    """
    main, translator = model.main, _Translator(model, subject, changing(model) if in_steps else {})
    if odd := [tensor.name for tensor in (*main.inputs, *main.outputs) if tensor.dtype is None]:
        raise WorkbenchError(f"{subject} takes or gives {listing(odd)}, which is no array of a known type. Cut it off.")
    scope = translator.scope("", 0)
    nodes = translator.nodes(main, scope)
    scope.initializers.update({t.name: data for t in main.outputs if (data := scope.folded.get(t, t).data) is not None})
    given = [*dict.fromkeys(main.inputs), *(before for before, _ in scope.carried.values())]
    inputs = [_info(tensor.name, tensor, sized=True) for tensor in given]
    carried = scope.carried.items()
    variables = tuple(Variable(x.name, scope.variables.get(key, x.name), first) for key, (x, first) in carried)
    outputs = [_info(tensor.name, tensor) for tensor in dict.fromkeys(main.outputs)]
    graph = helper.make_graph(nodes, "model", inputs, outputs)
    twin = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])
    return twin, scope.initializers, variables


class _Translator:
    """Translates the subgraphs of one model. All share their initializers, which are those of the main graph."""

    def __init__(self, model: TfliteModel, subject: object, changing: Mapping[object, bool]) -> None:
        self._model, self._subject, self._characters = model, subject, 0
        taken = {tensor.name for tensor in model.main.tensors}
        self._shared = Scope("", partial(self._inner, 0), {}, taken, self._spend, changing=changing)

    def scope(self, prefix: str, depth: int) -> Scope:
        limits.require(depth, limits.NESTING, self._subject, "levels of nesting")
        return replace(self._shared, prefix=prefix, translate=partial(self._inner, depth + 1), aliases={}, folded={})

    def nodes(self, graph: Subgraph, scope: Scope) -> list[NodeProto]:
        """Return the nodes of a subgraph's operators."""
        nodes = []
        for position, operator in enumerate(graph.operators):
            limits.require(len(scope.taken), limits.NODES, self._subject, "nodes in its ONNX twin")
            with refusing_damage(self._subject, f": operator {position}, {operator.name}, does not fit its tensors"):
                nodes += _translated(scope, operator)
        return nodes

    def _spend(self, characters: int) -> None:
        self._characters += characters
        limits.require(self._characters, MOST_CHARACTERS, self._subject, "characters of names in its ONNX twin")

    def _inner(self, depth: int, index: int, given: Sequence[str]) -> GraphProto:
        graph, scope = self._model.subgraphs[index], self.scope(self._shared.fresh("subgraph") + "/", depth)
        scope.aliases.update(zip(graph.inputs, given, strict=True))
        nodes, outputs = self.nodes(graph, scope), []
        for node in nodes:  # they are parts of the calling operator, and no layers
            kept = [entry for entry in node.metadata_props if entry.key in (tags.UNKNOWN, tags.DYNAMIC_RANGE)]
            node.ClearField("metadata_props")
            node.metadata_props.extend(kept)
        for tensor in graph.outputs:
            if tensor.dtype is None:
                raise Unsupported("a subgraph that gives a resource or a list")
            if (data := scope.folded.get(tensor, tensor).data) is not None:
                scope.initializers[scope.name(tensor)] = data
            outputs.append(_info(name := scope.fresh("result"), tensor))
            nodes.append(helper.make_node("Identity", [scope.name(tensor)], [name], name))
        return helper.make_graph(nodes, scope.prefix, [], outputs)


def _translated(scope: Scope, operator: Operator) -> list[NodeProto]:
    if operator.name in ("DEQUANTIZE", "DENSIFY") and (source := Builder(scope, operator).tensor(0)).data is not None:
        data = source.data if operator.name == "DENSIFY" else source.dequantized(source.data)
        scope.folded[operator.outputs[0]] = replace(operator.outputs[0], data=data)
        return []
    try:
        builder = Builder(scope, operator, copies=operator.name in COPYING)
        if reason := _why_unknown(operator):
            return _placeholder(builder, reason)
        results = TRANSLATIONS[operator.name](builder)
    except Unsupported as form:
        return _placeholder(Builder(scope, operator), f"Workbench cannot compute a {operator.name} that has {form}")
    return builder.finish([results] if isinstance(results, str) else results) if results else []


def _why_unknown(operator: Operator) -> str:
    if operator.is_custom:
        return f"{operator.name} is a custom operator"
    if operator.name not in TRANSLATIONS:
        return f"Workbench cannot compute {operator.name}"
    dtypes = [tensor.dtype for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if any(dtype is None for dtype in dtypes) and operator.name not in ON_RESOURCES:
        raise Unsupported("a tensor of an unknown type or quantization")
    if any(dtype == np.complex64 for dtype in dtypes) and operator.name not in TAKING_COMPLEX:
        raise Unsupported("complex numbers")
    scales = [float(np.max(tensor.scale)) for tensor in operator.inputs[:2] if tensor and tensor.scale is not None]
    for output in (tensor for tensor in operator.outputs if scales and tensor.scale is not None):
        if math.prod(scales) > MAX_MULTIPLIER * float(np.min(np.asarray(output.scale))):
            raise Unsupported("an output scale so small that the result of an integer kernel is not defined")
    return ""


def _placeholder(b: Builder, reason: str) -> list[NodeProto]:
    """Return nodes that read the operator's inputs, and give zeros in place of its outputs.

    They are random nodes, so nothing takes their values for known or constant.
    """
    for position, tensor in enumerate(b.operator.inputs):
        if tensor and tensor.dtype is not None and not tensor.is_variable and b.tensor(position).data is None:
            b.glue("Shape", b.raw(position))

    def zeros(tensor: Tensor) -> str:
        drawn = b.core("RandomUniform", shape=[*_stored_shape(tensor, tensor.shape), 1], low=0.0, high=0.0)
        b.tag(tags.UNKNOWN, reason)
        return b.cast(b.glue("Squeeze", drawn, [-1]), real_type(tensor))

    results = [*map(zeros, b.operator.outputs)]
    for position, tensor in enumerate(b.operator.inputs):
        if tensor and tensor.dtype is not None and b.scope.changing.get(tensor):
            b.glue("Shape", b.real(position))
            b.keep(position, zeros(tensor))
    return b.finish(results) if any(tensor.dtype is not None for tensor in b.operator.outputs) else []


def _stored_shape(tensor: Tensor, shape: Sequence[int]) -> list[int]:
    return [*shape, 2] if tensor.dtype == np.complex64 else [*shape]


def _info(name: str, tensor: Tensor, sized: bool = False) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype) if tensor.is_quantized else real_type(tensor))
    shape = [None if size < 0 else size for size in _stored_shape(tensor, tensor.signature)]
    return helper.make_tensor_value_info(name, kind, shape if sized else None)
