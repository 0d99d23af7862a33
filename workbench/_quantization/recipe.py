"""The choices with which a float model is quantized."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Ranges: TypeAlias = Literal["extremes", "least squares", "percentile"]


@dataclass(frozen=True)
class Recipe:
    """How to quantize. The default is the scheme of VeriSilicon's NPU.

    `activations` and `weights` are names of ONNX Runtime's `QuantType`. `nodes` names the nodes to quantize, or is None
    for those that the NPU has. Those in `spared` stay in float in either case. With `power_of_two` the scheme is that
    of AMD's DPU, which fixes the types and the ranges.
    """

    activations: str = "QUInt8"
    weights: str = "QUInt8"
    symmetric: bool = False
    by_channel: bool = False
    power_of_two: bool = False
    ranges: Ranges = "extremes"
    equalized: bool = False
    nodes: frozenset[str] | None = None
    spared: frozenset[str] = frozenset()
