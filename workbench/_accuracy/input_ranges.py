"""Tells whether the inputs lie in the range that their quantizers were calibrated for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .._core.values import Values, is_float
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .._model.quant_params import integer_range

# Inputs are unlike the calibration data if this share of their values is clipped, or if they span less than this share
# of the quantizer's range. A symmetric power-of-two scale uses over a quarter of its range on positive values.
CLIPPED_INPUTS, UNUSED_RANGE = 0.05, 0.125


@dataclass(frozen=True)
class InputRange:
    """The `values` of an input, from `low` to `high`, and the `ends` of its quantizer's range. `+` merges samples."""

    ends: tuple[float, float]
    low: float
    high: float
    values: int
    clipped: int

    def __add__(self, other: "InputRange") -> "InputRange":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return InputRange(self.ends, low, high, self.values + other.values, self.clipped + other.clipped)

    @property
    def use(self) -> float:
        """The share of the quantizer's range that the values span, with zero, which every range holds."""
        return (max(self.high, 0) - min(self.low, 0)) / (self.ends[1] - self.ends[0])


def input_ranges(cpu: Interpreter, feed: Values) -> dict[str, InputRange]:
    """Return the range of each float input that the model quantizes with one constant scale."""
    found = {}
    for name in cpu.graph.inputs:
        x, readers = feed[name], cpu.graph.consumers[name]
        while len(readers) == 1 and readers[0].op_type in (*op_traits.RESHAPES, "Transpose"):
            readers = cpu.graph.consumers[readers[0].output[0]]
        grid = next((cpu.quant_params.at(node, 1) for node in readers if node.op_type == "QuantizeLinear"), None)
        if grid is None or not grid.per_tensor or is_float(grid.zero.dtype) or not 0 < grid.scale.item() < np.inf:
            continue
        if isinstance(x, np.ndarray) and is_float(x.dtype) and x.any() and np.isfinite(x).all():
            (low, high), step = grid.dequantize(np.array(integer_range(grid.zero.dtype))).tolist(), grid.scale.item()
            clipped = int(np.count_nonzero((x < low - step) | (x > high + step)))
            found[name] = InputRange((low, high), float(x.min()), float(x.max()), x.size, clipped)
    return found


def unlike_calibration(ranges: Mapping[str, InputRange]) -> Iterator[str]:
    """Yield a sentence for each input whose values are far outside its range, or use little of it."""
    for name, found in ranges.items():
        if (share := found.clipped / found.values) > CLIPPED_INPUTS:
            effect = f"{share:.0%} of its values are clipped"
        elif found.use < UNUSED_RANGE:
            effect = f"it uses {found.use:.1%} of that range"
        else:
            continue
        yield (
            f"The calibration data is unlike the inputs: {name!r} was calibrated for {found.ends[0]:.3g} to "
            f"{found.ends[1]:.3g} and holds {found.low:.3g} to {found.high:.3g}, so {effect}. Calibrate on samples "
            "that are prepared as the inputs are."
        )
