"""Quantizes the real values that users pass for the integer inputs of a TFLite model."""

from typing import Any

import numpy as np

from .._core.errors import WorkbenchError
from .._model.graph import Graph
from .._model.quant_params import QuantParams, integer_range


def quantized_if_real(graph: Graph, name: str, value: Any) -> Any:
    """Return an array of floats in the input's own scale and type, and any other value as it is."""
    coding = graph.program.format.input_coding(name)
    if coding is None or not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return value
    grid, dtype = QuantParams(coding.scale, coding.zero), coding.dtype
    low, high = grid.dequantize(np.array(integer_range(dtype)))
    if np.isnan(value).any() or np.mean((value < low - grid.scale) | (value > high + grid.scale)) > 0.5:
        raise WorkbenchError(
            f"Input {name!r} takes {dtype} codes for real values from {low:.4g} to {high:.4g}, and these floats lie "
            f"from {value.min():.4g} to {value.max():.4g}. Scale them to that range or, if they are codes, use "
            f".astype({dtype.name!r})."
        )
    return grid.quantize(value, dtype)
