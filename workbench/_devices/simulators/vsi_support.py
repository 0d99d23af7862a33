"""Which nodes ONNX Runtime's VSINPU provider takes, following onnxruntime/core/providers/vsinpu/builders.

Checks that only an invalid model can fail are left out. So are those of the opset's version: the old forms of Pad,
Reshape, Slice and Tile are known by their inputs, and that of BatchNormalization only if it sets `spatial`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

TYPES = frozenset(map(np.dtype, ["bool", "float16", "float32", "int8", "uint8", "int32"]))
MAX_KERNEL_HEIGHT = 15


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor as the provider sees it.

    In a QDQ unit it is the integer tensor, with the scale and zero point of its DequantizeLinear or QuantizeLinear.
    `constant_scale` is False only if either of those is computed at run time. A node outside a unit has its inputs as
    they stand, scales among them. `value` is set for a constant, and an unknown length is negative.
    """

    dtype: np.dtype
    shape: tuple[int, ...]
    value: np.ndarray | None = None
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    constant_scale: bool = True


@dataclass(frozen=True)
class _Unit:
    op: str
    attributes: dict[str, Any]
    inputs: Sequence[Operand | None]
    outputs: Sequence[Operand | None]

    def input(self, index: int) -> Operand | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def shape(self, index: int) -> tuple[int, ...]:
        return operand.shape if (operand := self.input(index)) else ()

    def value(self, index: int) -> np.ndarray | None:
        return operand.value if (operand := self.input(index)) else None

    def node_type(self, index: int) -> str | None:
        """Return the type that the node itself reads: a dequantized input counts as float32."""
        if (operand := self.input(index)) is None:
            return None
        return "float32" if operand.scale is not None else np.dtype(operand.dtype).name

    def is_initializer(self, index: int) -> bool:
        """Tell whether the input is an initializer. A constant behind a DequantizeLinear is not one."""
        operand = self.input(index)
        return operand is not None and operand.value is not None and operand.scale is None


_Limit = Callable[[_Unit], str | None]


def refusal(node: onnx.NodeProto, inputs: Sequence[Operand | None], outputs: Sequence[Operand | None]) -> str | None:
    """Return why the provider would leave the node, or the QDQ unit around it, on the CPU; None if it takes it.

    An omitted operand is None.
    """
    if node.op_type not in OPS:
        return f"VSINPU has no {node.op_type}."
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    unit = _Unit(node.op_type, attributes, inputs[: len(node.input)], outputs)
    for limit in (_static, *OPS[node.op_type]):
        if what := limit(unit):
            return f"VSINPU takes no {node.op_type} {what}."
    return None


# Each limit returns the end of the sentence "VSINPU takes no <operator> ...", or None if the node is within it.


def _static(unit: _Unit) -> str | None:
    inputs, outputs = list(filter(None, unit.inputs)), list(filter(None, unit.outputs))
    if any(length < 0 for operand in inputs + outputs for length in operand.shape):
        return "with a dynamic shape"
    if unit.op != "Resize" and any(0 in operand.shape for operand in inputs):
        return "with an empty input"
    if any(0 in operand.shape and len(operand.shape) > 1 for operand in outputs):
        return "with an empty output"
    if not all(operand.constant_scale for operand in inputs + outputs):
        return "whose scales and zero points are not constant"
    return None


def _typed(operands: Sequence[Operand | None], allowed: frozenset[np.dtype] = TYPES) -> str | None:
    dtypes = (np.dtype(operand.dtype) for operand in operands if operand)
    return next((f"with {dtype} tensors" for dtype in dtypes if dtype not in allowed), None)


def _types(unit: _Unit) -> str | None:
    return _typed([*unit.inputs, *unit.outputs])


def _data_type(unit: _Unit) -> str | None:
    """Check the type of the first input only. The other inputs of these operators are settings, which may be int64."""
    return _typed(unit.inputs[:1])


def _numeric_data(unit: _Unit) -> str | None:
    return _typed(unit.inputs[:1], TYPES - {np.dtype(bool)})


def _constant(**indices: int) -> _Limit:
    """Return a limit that requires these inputs to be constant.

    An input that is skipped with an empty name fails too. One past the end of the list does not.
    """

    def limit(unit: _Unit) -> str | None:
        missing = (name for name, index in indices.items() if index < len(unit.inputs) and unit.value(index) is None)
        return next((f"without constant {name}" for name in missing), None)

    return limit


def _without(attribute: str) -> _Limit:
    return lambda unit: f"that sets `{attribute}`, to any value" if attribute in unit.attributes else None


def _since(opset: int, has_inputs: range) -> _Limit:
    return lambda unit: None if len(unit.inputs) in has_inputs else f"from before opset {opset}"


def _up_to_2d(unit: _Unit) -> str | None:
    return "over three spatial axes" if len(unit.shape(0)) == 5 else None


def _constant_quantization(unit: _Unit) -> str | None:
    data = range(2, len(unit.inputs), 3) if unit.op == "QLinearConcat" else (0, 3, 8)
    if any(unit.value(index) is None for index in range(len(unit.inputs)) if index not in data):
        return "whose scales and zero points are not constant"
    return None


def _per_tensor(*scales: int) -> _Limit:
    def limit(unit: _Unit) -> str | None:
        if unit.attributes.get("block_size"):
            return "with blocked scales"
        return "with per-channel scales" if any(math.prod(unit.shape(index)) != 1 for index in scales) else None

    return limit


def _batch_normalization(unit: _Unit) -> str | None:
    if unit.attributes.get("training_mode"):
        return "in training mode"
    return None if unit.is_initializer(1) else "whose scale is quantized or not constant"


def _clip(unit: _Unit) -> str | None:
    if len(unit.inputs) > 1 and not unit.is_initializer(1):
        return "whose minimum is omitted, quantized or not constant"
    return None


def _dropout(unit: _Unit) -> str | None:
    return "with a ratio or training mode as input" if len(unit.inputs) > 1 else None


def _gather(unit: _Unit) -> str | None:
    return (
        "with int64 indices that are not constant" if unit.node_type(1) == "int64" and unit.value(1) is None else None
    )


def _gemm(unit: _Unit) -> str | None:
    bias, units = unit.shape(2), unit.shape(1)[0 if unit.attributes.get("transB") == 1 else 1]
    if unit.input(2) and (bias or (1,)) not in [(units,), (1, units), (units, 1)]:
        return "whose bias is not one value for each output"
    if unit.node_type(2) == "float16" and not unit.is_initializer(2):
        return "with a float16 bias that is not constant"
    return None


def _matmul(unit: _Unit) -> str | None:
    return "of two vectors" if len(unit.shape(0)) == len(unit.shape(1)) == 1 else None


def _pad(unit: _Unit) -> str | None:
    mode, pads = unit.attributes.get("mode", b"constant"), unit.value(1)
    if mode == b"wrap":
        return "in wrap mode"
    if unit.input(2) and (not unit.is_initializer(2) if mode == b"constant" else unit.value(2) is None):
        return "whose fill value is quantized or not constant"
    return "with negative pads" if pads is not None and (pads < 0).any() else None


def _pow(unit: _Unit) -> str | None:
    return "that mixes float32 and int32" if {unit.node_type(0), unit.node_type(1)} == {"float32", "int32"} else None


def _qlinear_conv(unit: _Unit) -> str | None:
    if len(unit.shape(0)) != 4:
        return "that is not 2-D"
    if unit.shape(3)[2] > MAX_KERNEL_HEIGHT:
        return f"with a kernel more than {MAX_KERNEL_HEIGHT} high"
    zero = unit.value(5)
    if unit.node_type(3) == "int8" and math.prod(unit.shape(4)) != 1 and zero is not None and zero.any():
        return "with per-channel int8 weights whose zero points are not 0"
    return None


def _reduce_mean(unit: _Unit) -> str | None:
    if unit.input(1):
        return "with its axes as an int64 input, as from opset 18"
    return "with int32 tensors" if unit.node_type(0) == "int32" else None


def _reshape(unit: _Unit) -> str | None:
    shape = unit.value(1)
    return "to a length of 0" if unit.attributes.get("allowzero") and shape is not None and 0 in shape else None


def _resize(unit: _Unit) -> str | None:
    """Check the limits on Resize.

    The provider means to refuse `antialias` and most coordinate modes too, but misspells both attributes.
    """
    if len(unit.shape(0)) > 4:
        return "of more than four axes"
    if unit.attributes.get("mode") == b"cubic":
        return "in cubic mode"
    if unit.attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        return "that keeps the aspect ratio"
    return _constant(scales=1 if len(unit.inputs) == 2 else 2, sizes=3)(unit)


def _split(unit: _Unit) -> str | None:
    return "into uneven parts" if len({operand.shape for operand in unit.outputs if operand}) > 1 else None


_ELEMENTWISE = ("Abs", "Add", "Ceil", "Div", "Exp", "Floor", "Log", "Max", "Min", "Mul", "Neg", "Not", "Round", "Sin")
_ACTIVATIONS = ("HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Softmax", "Tanh")
_POOLS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")

OPS: dict[str, tuple[_Limit, ...]] = {
    **dict.fromkeys((*_ELEMENTWISE, *_ACTIVATIONS, "Sqrt", "Sub", "Cast", "Concat", "Flatten", "Transpose"), (_types,)),
    **dict.fromkeys(_POOLS, (_types, _up_to_2d, _without("dilations"))),
    **dict.fromkeys(("QLinearAdd", "QLinearConcat", "QLinearMul"), (_types, _constant_quantization)),
    "BatchNormalization": (_types, _without("spatial"), _batch_normalization),
    "Clip": (_types, _clip),
    "Conv": (_types, _up_to_2d),
    "DequantizeLinear": (_data_type, _constant_quantization, _per_tensor(1)),
    "Dropout": (_dropout, _without("seed")),
    "Gather": (_data_type, _gather),
    "Gemm": (_types, _gemm),
    "MatMul": (_types, _matmul),
    "Pad": (_since(11, has_inputs=range(2, 5)), _numeric_data, _constant(pads=1, axes=3), _pad),
    "Pow": (_types, _pow),
    "QLinearConv": (_types, _constant_quantization, _constant(weights=3), _qlinear_conv),
    "QLinearMatMul": (_types, _constant_quantization, _per_tensor(1, 4, 6)),
    "QuantizeLinear": (_types, _constant_quantization, _per_tensor(1)),
    "ReduceMean": (_reduce_mean, _types),
    "Reshape": (_since(5, has_inputs=range(2, 3)), _data_type, _constant(shape=1), _reshape),
    "Resize": (_data_type, _without("axes"), _resize),
    "Slice": (_since(10, has_inputs=range(3, 6)), _data_type, _constant(starts=1, ends=2, axes=3, steps=4)),
    "Split": (_numeric_data, _constant(sizes=1), _split),
    "Squeeze": (_data_type, _constant(axes=1)),
    "Tile": (_since(6, has_inputs=range(2, 3)), _data_type, _constant(repeats=1)),
    "Unsqueeze": (_data_type, _constant(axes=1)),
}
