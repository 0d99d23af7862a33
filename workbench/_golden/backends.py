"""Chooses what computes a model of one node: ONNX Runtime, ONNX Runtime in an older opset, or onnx.reference."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, defs, shape_inference
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from .._core.values import Value, Values
from .._model import ops
from .._model.dtype_bridge import DtypeBridge
from .._model.known_operators import has_cpu_kernel, is_known
from .._model.types import type_of
from .opsets import called_nodes, in_older_opsets, opset_of, runs_opset
from .reference import evaluate
from .sessions import cpu_session

Kernel: TypeAlias = Callable[[Values], dict[str, Value]]

# ONNX Runtime's kernels for these refuse some valid attributes or operands, with the same error as invalid ones.
PARTLY_IMPLEMENTED = {
    "Attention",  # a mask that is shorter than the keys
    "AveragePool",  # pads as wide as a kernel that is dilated
    "ConvInteger",  # a zero point for each channel
    "LpPool",  # as AveragePool
    "MaxPool",  # as AveragePool
    "MaxUnpool",  # more than three spatial axes
    "ReduceMax",  # no values of type bool
    "ReduceMin",  # as ReduceMax
    "StringNormalizer",  # on a system that lacks the locale
}


def kernel_for(model: ModelProto, parallel: bool) -> Kernel:
    """Return a function that computes the model. An invalid model raises an error, now or when it runs."""
    if unknown := [inner.op_type for inner in called_nodes(model) if not is_known(inner)]:
        raise ValueError(f"neither ONNX nor ONNX Runtime has the operator {unknown[0]}.")
    node = model.graph.node[0]
    # With ceil_mode, onnx.reference puts some windows in the wrong place.
    is_partial = node.op_type in PARTLY_IMPLEMENTED and not ops.attribute(node, "ceil_mode")
    for variant in chain([model], in_older_opsets(model)):
        try:
            kernel = session_kernel(variant, parallel)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            lacks_type = isinstance(error, NoKernel) or (isinstance(error, InvalidGraph) and variant is not model)
            if not (lacks_type or is_partial or _is_too_new(variant)):
                raise
        else:
            return partial(_or_by_reference, kernel, model) if is_partial else kernel
    return partial(_by_reference, model)


def session_kernel(model: ModelProto, parallel: bool) -> Kernel:
    """Return a function that runs the model in an unoptimized session of ONNX Runtime."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.intra_op_num_threads = 0 if parallel else 1
    options.add_session_config_entry("session.force_spinning_stop", "1")
    bridged = ModelProto()
    bridged.CopyFrom(model)
    bridge = DtypeBridge(bridged.graph)
    session = cpu_session(bridged, options)
    return lambda feed: bridge.results(session.run(None, bridge.feed(feed)))


def _is_too_new(model: ModelProto) -> bool:
    """Tell whether ONNX Runtime may not know the model's opset or one of its operators, though onnx does."""
    version = opset_of(model)
    if version and not runs_opset(version):
        return version <= defs.onnx_opset_version()
    return not all(map(has_cpu_kernel, called_nodes(model)))


def _or_by_reference(kernel: Kernel, model: ModelProto, feed: Values) -> dict[str, Value]:
    try:
        return kernel(feed)
    except Exception as refusal:  # ONNX Runtime's errors share no narrower base class
        try:
            return _by_reference(model, feed)
        except Exception as error:
            raise refusal from error


def _by_reference(model: ModelProto, feed: Values) -> dict[str, Value]:
    """Check the node against these very inputs, and compute it. onnx.reference alone would accept invalid ones."""
    sized = ModelProto()
    sized.CopyFrom(model)
    for info in sized.graph.input:
        if info.type.HasField("tensor_type") and isinstance(value := feed[info.name], np.ndarray):
            info.type.CopyFrom(type_of(value, sized=True))
    shape_inference.infer_shapes(sized, check_type=True, strict_mode=True)
    return evaluate(sized, feed)
