"""Runs one node on ONNX Runtime's CPU provider or, where that lacks a kernel, on onnx.reference.

Weights are fed like any input, so they are never copied, and nodes that differ only in their names share a session:
a model needs a few dozen sessions, however deep it is.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto, helper, numpy_helper, shape_inference

from .._core.values import HALVES, Value, Values, shape_of
from .._model import op_traits, ops
from .._model.graph import Graph
from .._model.taps import tapped_like
from .._model.types import type_of
from .backends import Kernel, kernel_for, session_kernel
from .casts import cast
from .corrections import corrected
from .exact_int8 import without_saturation
from .tflite_resize import NEAREST, is_resize, resized

Types: TypeAlias = Mapping[str, TypeProto]
# ONNX Runtime has no float64 kernel for these, and onnx.reference is slow, or wrong for some attributes.
NO_FLOAT64 = op_traits.RECURRENT | {"AveragePool", "LpPool", "MaxRoiPool", "ConvTranspose", "Resize", "Upsample", "LRN"}

Templates: TypeAlias = dict[str, tuple[NodeProto, NodeProto, dict[str, str]]]
# The stages of a comparison each have an interpreter, and those of one graph share their sessions.
_caches: WeakKeyDictionary[Graph, tuple[Templates, dict[Hashable, Kernel]]] = WeakKeyDictionary()


class Kernels:
    """A cache of one-node sessions.

    With `prepack`, contractions and recurrent nodes get their weights as constants, as in a session of the whole model.
    That is slower, and equal to such a session bit for bit.
    """

    def __init__(self, graph: Graph, prepack: bool = False) -> None:
        self._graph, self._prepack = graph, prepack
        self._templates, self._kernels = _caches.setdefault(graph, ({}, {}))
        self._sized_ops = set(op_traits.CONTROL)

    def run(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        """Return the node's outputs by name. `arguments` holds the tensors that it reads."""
        if is_resize(node, NEAREST):  # at some ties, ONNX Runtime takes the other neighbour
            return resized(node, arguments)
        last = self._templates.get(node.name)
        if last is None or last[0] is not node:  # a changed copy keeps the name
            last = self._templates[node.name] = (node, *_template(node))
        _, template, alias = last
        feed = {alias.get(name, name): value for name, value in arguments.items()}
        known, initializers = self._graph.containers, self._graph.initializers
        containers = {alias.get(name, name): known[name] for name in arguments if name in known} if known else {}
        if self._prepack and node.op_type in op_traits.CONTRACTIONS | op_traits.RECURRENT:
            weights = {alias[name] for name in arguments if name in initializers}
            results = corrected(template, feed, partial(self._run_packed, weights=weights))
        elif node.op_type in op_traits.CONTROL:
            # A subgraph's shapes are inferred from the axes and sizes that it reads.
            sizes = {n: feed.pop(n) for n in arguments if n in initializers and initializers[n].dtype == np.int64}
            results = self._run(template, feed, sizes, containers)
        else:
            run = partial(without_saturation, run=partial(self._run, constants={}, containers=containers))
            results = corrected(template, feed, run)
        return {name: results[alias.get(name, name)] for name in node.output if name}

    def _run_packed(self, node: NodeProto, feed: Values, weights: set[str]) -> dict[str, Value]:
        fed = {name: value for name, value in feed.items() if name not in weights}
        return self._compile(node, fed, {name: feed[name] for name in feed if name in weights}, {})(fed)

    def _run(self, node: NodeProto, feed: Values, constants: Values, containers: Types) -> dict[str, Value]:
        sized = self._is_sized(node)
        signature: tuple = (node.SerializeToString(), *[_signature(value, sized) for value in feed.values()])
        if containers or constants:
            signature += tuple(kind.SerializeToString() for kind in containers.values())
            signature += tuple(np.asarray(value).tobytes() for value in constants.values())
        if signature not in self._kernels:
            try:
                self._kernels[signature] = self._compile(node, feed, constants, containers)
            except Exception:  # ONNX Runtime's errors share no narrower base class
                if sized:
                    raise
                self._sized_ops.add(node.op_type)
                return self._run(node, feed, constants, containers)
        return self._kernels[signature](feed)

    def _is_sized(self, node: NodeProto) -> bool:
        """Tell whether the node's session needs its inputs' exact sizes.

        Contrib kernels and subgraphs do, and so do operators whose session failed to build without them.
        """
        return bool(node.domain) or node.op_type in self._sized_ops

    def _compile(self, node: NodeProto, feed: Values, constants: Values, containers: Types) -> Kernel:
        types = {name: type_of(value, self._is_sized(node)) for name, value in feed.items()}
        model = _model(self._graph, node, {**types, **containers}, constants)
        parallel, replaced = node.op_type in op_traits.COMPUTE_BOUND, _computed_in_float32(node)
        stored = next((v.dtype for v in feed.values() if isinstance(v, np.ndarray) and v.dtype in replaced), None)
        if stored is None or containers or not self._graph.is_plain(node):
            return kernel_for(model, parallel)
        kinds = {v.name: v.type.tensor_type.elem_type for v in model.graph.output}
        types = {name: type_of(value, self._is_sized(node)) for name, value in widen(feed, replaced).items()}
        kernel = kernel_for(_model(self._graph, node, types, widen(constants, replaced)), parallel)

        def restored(name: str, value: Value) -> Value:
            if isinstance(value, list):
                return [item.astype(stored) for item in value]
            dtype = helper.tensor_dtype_to_np_dtype(kinds[name]) if kinds[name] else stored
            return cast(value, dtype) if value.dtype == np.float32 else value

        return lambda feed: {name: restored(name, value) for name, value in kernel(widen(feed, replaced)).items()}


def _computed_in_float32(node: NodeProto) -> tuple[np.dtype, ...]:
    """Return the types in whose place the node gets float32.

    Not every 16-bit float kernel exists on every CPU, and those that do may sum in 16 bits.
    """
    if node.op_type == "BitCast":
        return ()
    return (*HALVES, np.dtype(np.float64)) if node.op_type in NO_FLOAT64 else HALVES


def in_one_session(graph: Graph, values: Values) -> dict[str, Value]:
    """Compute these values again in one unoptimized session of the whole model. Return {} if that fails.

    In a float16 model the results differ: where ONNX Runtime lacks a kernel, it passes float32 from node to node.
    """
    program = tapped_like(graph, [name for name in values if name in graph.producer], values)
    try:
        return session_kernel(program.complete(), True)({name: values[name] for name in graph.inputs})
    except Exception:  # ONNX Runtime's errors share no narrower base class
        return {}


def _model(graph: Graph, node: NodeProto, inputs: Types, constants: Values) -> ModelProto:
    source = graph.program.skeleton
    called = {(inner.domain, inner.op_type) for inner in graph.unfold(node)}
    functions = [function for function in source.functions if (function.domain, function.name) in called]
    model = ModelProto(ir_version=10, opset_import=source.opset_import, functions=functions)
    model.graph.name = node.op_type
    model.graph.node.append(node)
    model.graph.input.extend(map(helper.make_value_info, inputs, inputs.values()))
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    for name in filter(None, node.output):
        model.graph.output.add(name=name)
    model = shape_inference.infer_shapes(model)
    types = {v.name: v.type for v in (*model.graph.output, *model.graph.value_info)}
    for info in model.graph.output:
        if kind := types[info.name].tensor_type.elem_type:
            info.type.CopyFrom(helper.make_tensor_type_proto(kind, None))
        else:
            info.ClearField("type")
    model.graph.ClearField("value_info")
    return model


def _template(node: NodeProto) -> tuple[NodeProto, dict[str, str]]:
    """Return a copy of the node with neutral tensor names, and the new name for each old one.

    A node with subgraphs keeps its names, because subgraphs refer to outer tensors by name.
    """
    names = (
        [] if node.attribute and any(ops.subgraphs(node)) else dict.fromkeys(filter(None, (*node.input, *node.output)))
    )
    alias = {name: f"t{index}" for index, name in enumerate(names)}
    template = NodeProto(op_type=node.op_type, domain=node.domain, overload=node.overload, attribute=node.attribute)
    template.input.extend(alias.get(name, name) for name in node.input)
    template.output.extend(alias.get(name, name) for name in node.output)
    return template, alias


def _signature(value: Value, sized: bool) -> Hashable:
    if isinstance(value, list):
        return value[0].dtype if value else None
    return value.dtype, shape_of(value) if sized else value.ndim


def widen(values: Values, dtypes: tuple[np.dtype, ...] = HALVES) -> dict[str, Value]:
    """Return the values with these types, by default float16 and bfloat16, converted to float32."""

    def wide(tensor: np.ndarray) -> np.ndarray:
        return cast(tensor, np.float32) if tensor.dtype in dtypes else tensor

    return {name: list(map(wide, v)) if isinstance(v, list) else wide(v) for name, v in values.items()}
