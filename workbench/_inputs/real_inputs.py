"""Quantizes the real values that users pass for the integer inputs of a TFLite model."""

from typing import Any

import numpy as np

from .._core.errors import WorkbenchError
from .._model.graph import Graph
from .._model.quant_params import QuantParams, integer_range


def quantized_if_real(graph: Graph, name: str, value: Any) -> Any:
    """Return an array of floats in the input's own scale and type, and any other value as it is."""
    inputs = graph.program.tflite.main.inputs if graph.program.tflite else ()
    tensor = next((tensor for tensor in inputs if tensor.name == name and tensor.is_quantized), None)
    if tensor is None or tensor.is_per_channel or not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    grid, dtype = QuantParams(np.asarray(tensor.scale), np.asarray(tensor.zero)), np.dtype(tensor.dtype)
    low, high = grid.dequantize(np.array(integer_range(dtype)))
    if np.isnan(value).any() or np.mean((value < low - grid.scale) | (value > high + grid.scale)) > 0.5:
        raise WorkbenchError(
            f"Input {name!r} takes {dtype} codes for real values from {low:.4g} to {high:.4g}, and these floats lie "
            f"from {value.min():.4g} to {value.max():.4g}. Scale them to that range or, if they are codes, use "
            f".astype({dtype.name!r})."
        )
    return grid.quantize(value, dtype)
