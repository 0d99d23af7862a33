"""Runs one node on ONNX Runtime's CPU provider.

Weights are fed like any input, so they are never copied, and nodes that differ only in their names share a session:
a model needs a few dozen sessions, however deep it is.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnxruntime as ort
from onnx import ModelProto, NodeProto, TypeProto, helper, numpy_helper, shape_inference

from .._core.values import Value, Values, shape_of
from .._model import op_traits, ops
from .._model.dtype_bridge import DtypeBridge
from .._model.graph import Graph
from .._model.taps import tapped_like
from .._model.types import type_of
from .casts import cast
from .exact_int8 import without_saturation
from .sessions import cpu_session

Kernel: TypeAlias = Callable[[Values], dict[str, Value]]
Types: TypeAlias = Mapping[str, TypeProto]
HALVES = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


class Kernels:
    """A cache of one-node sessions.

    With `prepack`, contractions and recurrent nodes get their weights as constants, as in a session of the whole model.
    That is slower, and equal to such a session bit for bit.
    """

    def __init__(self, graph: Graph, prepack: bool = False) -> None:
        self._graph, self._prepack = graph, prepack
        self._templates: dict[str, tuple[NodeProto, NodeProto, dict[str, str]]] = {}
        self._kernels: dict[Hashable, Kernel] = {}
        self._sized_ops = set(op_traits.CONTROL)

    def run(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        """Return the node's outputs by name. `arguments` holds the tensors that it reads."""
        last = self._templates.get(node.name)
        if last is None or last[0] is not node:  # a changed copy keeps the name
            last = self._templates[node.name] = (node, *_template(node))
        _, template, alias = last
        feed = {alias.get(name, name): value for name, value in arguments.items()}
        known, initializers = self._graph.containers, self._graph.initializers
        containers = {alias.get(name, name): known[name] for name in arguments if name in known}
        if self._prepack and node.op_type in op_traits.CONTRACTIONS | op_traits.RECURRENT:
            weights = {alias[name]: feed.pop(alias[name]) for name in arguments if name in initializers}
            results = self._compile(template, feed, weights, containers)(feed)
        elif node.op_type in op_traits.CONTROL:
            # A subgraph's shapes are inferred from the axes and sizes that it reads.
            sizes = {n: feed.pop(n) for n in arguments if n in initializers and initializers[n].dtype == np.int64}
            results = self._run(template, feed, sizes, containers)
        else:
            results = without_saturation(template, feed, partial(self._run, constants={}, containers=containers))
        return {name: results[alias.get(name, name)] for name in node.output if name}

    def _run(self, node: NodeProto, feed: Values, constants: Values, containers: Types) -> dict[str, Value]:
        sized = self._is_sized(node)
        signature = (node.SerializeToString(), *(_signature(value, sized) for value in feed.values()))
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
        optionals = [name for name, kind in containers.items() if kind.HasField("optional_type")]
        unset: dict[str, Any] = {name: None for name in optionals if isinstance(feed[name], list) and not feed[name]}
        return self._kernels[signature]({**feed, **unset})

    def _is_sized(self, node: NodeProto) -> bool:
        """Tell whether the node's session needs its inputs' exact sizes.

        Contrib kernels and subgraphs do, and so do operators whose session failed to build without them.
        """
        return bool(node.domain) or node.op_type in self._sized_ops

    def _compile(self, node: NodeProto, feed: Values, constants: Values, containers: Types) -> Kernel:
        types = {name: type_of(value, self._is_sized(node)) for name, value in feed.items()}
        model = _model(self._graph, node, {**types, **containers}, constants)
        # Not every 16-bit float kernel exists on every CPU, and those that do may sum in 16 bits.
        half = next((v.dtype for v in feed.values() if isinstance(v, np.ndarray) and v.dtype in HALVES), None)
        if half is None or containers or len(list(self._graph.unfold(node))) > 1:
            return _session(model, node.op_type in op_traits.COMPUTE_BOUND)
        kinds = {v.name: v.type.tensor_type.elem_type for v in model.graph.output}
        types = {name: type_of(value, self._is_sized(node)) for name, value in widen(feed).items()}
        wide = _session(_model(self._graph, node, types, widen(constants)), node.op_type in op_traits.COMPUTE_BOUND)

        def narrow(name: str, value: Value) -> Value:
            if isinstance(value, list):
                return [item.astype(half) for item in value]
            dtype = helper.tensor_dtype_to_np_dtype(kinds[name]) if kinds[name] else half
            return cast(value, dtype) if value.dtype == np.float32 else value

        return lambda feed: {name: narrow(name, value) for name, value in wide(widen(feed)).items()}


def in_one_session(graph: Graph, values: Values) -> dict[str, Value]:
    """Compute these values again in one unoptimized session of the whole model. Return {} if that fails.

    In a float16 model the results differ: where ONNX Runtime lacks a kernel, it passes float32 from node to node.
    """
    program = tapped_like(graph, [name for name in values if name in graph.producer], values)
    try:
        return _session(program.complete(), True)({name: values[name] for name in graph.inputs})
    except Exception:  # ONNX Runtime's errors share no narrower base class
        return {}


def _model(graph: Graph, node: NodeProto, inputs: Types, constants: Values) -> ModelProto:
    source = graph.program.skeleton
    model = ModelProto(ir_version=10, opset_import=source.opset_import, functions=source.functions)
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
    names = [] if any(ops.subgraphs(node)) else dict.fromkeys(filter(None, (*node.input, *node.output)))
    alias = {name: f"t{index}" for index, name in enumerate(names)}
    template = NodeProto(op_type=node.op_type, domain=node.domain, overload=node.overload, attribute=node.attribute)
    template.input.extend(alias.get(name, name) for name in node.input)
    template.output.extend(alias.get(name, name) for name in node.output)
    return template, alias


def _signature(value: Value, sized: bool) -> Hashable:
    if isinstance(value, list):
        return value[0].dtype if value else None
    return value.dtype, shape_of(value) if sized else value.ndim


def widen(values: Values) -> dict[str, Value]:
    """Return the values with float16 and bfloat16 converted to float32."""

    def wide(tensor: np.ndarray) -> np.ndarray:
        return cast(tensor, np.float32) if tensor.dtype in HALVES else tensor

    return {name: list(map(wide, v)) if isinstance(v, list) else wide(v) for name, v in values.items()}


def _session(model: ModelProto, parallel: bool) -> Kernel:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.intra_op_num_threads = 0 if parallel else 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    bridge = DtypeBridge(model.graph)
    session = cpu_session(model, options)
    return lambda feed: bridge.results(session.run(None, bridge.feed(feed)))
