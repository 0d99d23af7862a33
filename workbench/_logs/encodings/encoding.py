"""How a tool quantized one tensor."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

INTEGER_TYPE = re.compile(r"(?P<kind>u?int|[ui])(?P<bits>\d+)")
OTHER_TYPE = re.compile(r"b?(f|fp|float)\d+\w*|float|bool|e\dm\d")


@dataclass(frozen=True)
class Encoding:
    """How a tool quantized one tensor: real = (q - zero) * scale, with its raw integers q from `low` to `high`.

    There is one scale and zero point, or one for each channel of a weight. With a `block`, there is one for each so
    many values along the weight's `axis`, in the order of ONNX's DequantizeLinear.
    """

    scale: tuple[float, ...]
    zero: tuple[int, ...]
    low: int
    high: int
    block: int = 0
    axis: int = 0
    from_table: bool = field(default=False, compare=False)  # a calibration table also lists tensors that stay unrounded

    @property
    def bits(self) -> int:
        return (self.high - self.low).bit_length()


# A tensor's name in the file, and its encoding. That is None if the entry has no scale.
Entry: TypeAlias = tuple[str, Encoding | None]


def entry(name: str, scales: Any, zeros: Any, bits: Any, signed: bool, block: Any = 0, axis: Any = 0) -> Entry:
    """Return the entry of these scales and zero points, which are as the file spells them. Raise if one is wrong."""
    if not isinstance(name, str) or not 1 < int(bits) <= 64:
        raise ValueError(f"{name!r} is no tensor of 2 to 64 bits")
    low = -(1 << int(bits) - 1) if signed else 0
    high = low + (1 << int(bits)) - 1
    scale, zero = tuple(map(float, flat(scales))), tuple(map(float, flat(zeros)))
    if not scale or not all(0 < value < math.inf for value in scale):
        raise ValueError(f"{name!r} has a scale that is not a positive number")
    if len(zero) not in (1, len(scale)) or not all(value.is_integer() and low <= value <= high for value in zero):
        raise ValueError(f"{name!r} lacks a zero point from {low} to {high} for each scale")
    if int(block) < 0:
        raise ValueError(f"{name!r} has a negative block size")
    return name, Encoding(scale, tuple(map(int, zero)) * (len(scale) // len(zero)), low, high, int(block), int(axis))


def integer_type(name: str) -> tuple[int, bool]:
    """Return the bits of a type such as "uint8", and whether it is signed."""
    if not (found := INTEGER_TYPE.fullmatch(name)):
        raise ValueError(f"{name!r} is no known type")
    return int(found["bits"]), found["kind"].startswith("i")


def flat(value: Any) -> list[Any]:
    """Return the items of nested lists as one list."""
    return [item for part in value for item in flat(part)] if isinstance(value, list) else [value]
