"""Converts between float16 and float32 with the CPU's vector instructions. NumPy takes ten times as long."""

from functools import cache

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike
from onnx import helper

from .sessions import cpu_session

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)
# Below this many values, the call costs more than it saves.
FEW = 4096


def cast(x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return the same as `x.astype(dtype, copy=False)`, but faster between float16 and float32."""
    if x.size < FEW or {x.dtype, np.dtype(dtype)} != {HALF, SINGLE}:
        return x.astype(dtype, copy=False)
    return _session(x.dtype, np.dtype(dtype)).run(None, {"x": x})[0]


@cache
def _session(source: np.dtype, target: np.dtype) -> ort.InferenceSession:
    kinds = helper.np_dtype_to_tensor_dtype(source), helper.np_dtype_to_tensor_dtype(target)
    x, y = (helper.make_tensor_value_info(name, kind, None) for name, kind in zip("xy", kinds, strict=True))
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=kinds[1])], "cast", [x], [y])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.intra_op_num_threads = 1
    return cpu_session(model, options)
