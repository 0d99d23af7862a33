"""The known habits of devices: errors that a healthy device of that make has. They excuse no other device."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .._logs.log import DeviceInfo


@dataclass(frozen=True)
class Habits:
    """What is only `imprecise` on one device, and a fault on the others."""

    rare_share: float = 0.0  # this share of a quantized tensor's values may be more than a step off
    rare_count: int = 0  # and so may this many more
    rare_steps: int = 1  # by up to this many times the usual limit
    reads_other_codes: bool = False  # a layer may read codes that are one step from the logged ones
    leeway: Mapping[str, int] = field(default_factory=dict)  # by operator, a factor on float32's limit for a fault


NO_HABITS = Habits()
# Qualcomm's simulator is off by 2 to 10 steps in up to 1.1% of a healthy layer. It can also skip a QuantizeLinear and
# DequantizeLinear pair, or round differently for the tap and for the reader.
QUALCOMM = Habits(rare_share=0.04, rare_count=2, rare_steps=16, reads_other_codes=True)
# MNN's Winograd convolutions score up to 500 in ResNets, where the usual limit for such long sums is 170 to 340.
# Its Gelu is not exact, and comes within 6% of the limit.
MNN = Habits(leeway={"Conv": 8, "Gelu": 4})
BY_DEVICE = {"mnn": MNN, "qnn": QUALCOMM, "QNNExecutionProvider": QUALCOMM}


def habits_of(origin: DeviceInfo) -> Habits:
    """Return the habits of the device. A dump or a dict of arrays does not say what made it, so it gets Qualcomm's."""
    return BY_DEVICE.get(origin.device, NO_HABITS) if origin.placement else QUALCOMM
