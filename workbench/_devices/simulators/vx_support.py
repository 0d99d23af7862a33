"""The TFLite operators that VeriSilicon's VX delegate takes, by `op_map.cc` in its source of January 2025."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._model.tflite.flatbuffer import Operator
from ..._model.tflite.tensors import Tensor

MAX_RANK, MAX_SIZE = 6, 65535
BYTES = (np.int8, np.uint8)
OPERATORS = frozenset(
    """
    ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BIDIRECTIONAL_SEQUENCE_LSTM
    BIDIRECTIONAL_SEQUENCE_RNN BROADCAST_TO CAST CONCATENATION CONV_2D CONV_3D DEPTHWISE_CONV_2D DEPTH_TO_SPACE
    DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FLOOR FLOOR_DIV FULLY_CONNECTED GATHER GATHER_ND GELU
    GREATER GREATER_EQUAL HARD_SWISH HASHTABLE_LOOKUP L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL
    LOCAL_RESPONSE_NORMALIZATION LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MAX_POOL_2D MEAN MINIMUM
    MIRROR_PAD MUL NEG NOT_EQUAL ONE_HOT PACK PAD POW PRELU QUANTIZE REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RELU
    RELU6 RELU_N1_TO_1 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 RNN RSQRT SCATTER_ND SELECT SELECT_V2
    SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN UNPACK
    """.split()  # noqa: SIM905
)
# The inputs that must be constants in the file.
CONSTANT_INPUTS = {
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), (1,)),
    **dict.fromkeys(("RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "EXPAND_DIMS"), (1,)),
    **{"ONE_HOT": (1,), "CONV_3D": (1,), "SCATTER_ND": (2,), "SLICE": (1, 2), "STRIDED_SLICE": (1, 2, 3)},
    **{"SPLIT": (0,), "SPLIT_V": (1, 2)},
}


def _in(op: Operator, position: int = 0) -> Tensor:
    return op.input(position) or Tensor("", None, (), ())


def _out(op: Operator) -> Tensor:
    return op.outputs[0]


def _has_plain_bytes(op: Operator) -> bool:
    return any(tensor and tensor.dtype in BYTES and not tensor.is_quantized for tensor in op.inputs)


# The operators, what the delegate refuses in them, and the test for that.
LIMITS: tuple[tuple[str, str, Callable[[Operator], object]], ...] = (
    (
        "CONV_2D CONV_3D DEPTHWISE_CONV_2D FULLY_CONNECTED BATCH_MATMUL",
        "weights of another type than its input, as in a dynamic-range model",
        lambda op: _in(op).dtype != _in(op, 1).dtype,
    ),
    (
        "CONV_2D",
        "groups and a batch of more than one",
        lambda op: _in(op).shape[3:] != _in(op, 1).shape[3:] and _in(op).shape[0] != 1,
    ),
    ("CONV_3D", "a dilation", lambda op: any(op.option(f"dilation{axis}Factor") > 1 for axis in "DHW")),
    ("FULLY_CONNECTED", "shuffled weights", lambda op: op.option("weightsFormat")),
    ("BATCH_MATMUL", "both inputs transposed", lambda op: op.option("adjX") and op.option("adjY")),
    ("BATCH_MATMUL POW", "an int32 output", lambda op: _out(op).dtype == np.int32),
    (
        "ADD SUB MUL DIV FULLY_CONNECTED QUANTIZE DEQUANTIZE",
        "a quantized int16 input",
        lambda op: _in(op).dtype == np.int16 and _in(op).is_quantized,
    ),
    ("QUANTIZE", "an int32 input", lambda op: _in(op).dtype == np.int32),
    ("QUANTIZE DEQUANTIZE", "a scale for each channel", lambda op: _in(op).is_per_channel or _out(op).is_per_channel),
    (
        "RESHAPE PAD MIRROR_PAD TRANSPOSE TRANSPOSE_CONV ARG_MAX ARG_MIN SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND",
        "an output of no axes",
        lambda op: not _out(op).shape,
    ),
    ("STRIDED_SLICE", "a new axis or an ellipsis", lambda op: op.option("newAxisMask") or op.option("ellipsisMask")),
    ("SLICE", "a cut along the batch", lambda op: len(_in(op).shape) > 3 and _in(op).shape[:1] != _out(op).shape[:1]),
    (
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT SPLIT_V SPACE_TO_DEPTH DEPTH_TO_SPACE",
        "8-bit values that are not quantized",
        _has_plain_bytes,
    ),
    ("SPACE_TO_DEPTH DEPTH_TO_SPACE", "an int32 input", lambda op: _in(op).dtype == np.int32),
    ("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "other than four axes", lambda op: len(_in(op).shape) != 4),
    ("SELECT SELECT_V2", "a condition of another rank", lambda op: len(_in(op).shape) != len(_in(op, 1).shape)),
    ("SELECT SELECT_V2", "8-bit or boolean values", lambda op: _out(op).dtype in (*BYTES, np.bool_)),
    ("ONE_HOT", "a boolean output", lambda op: _out(op).dtype == np.bool_),
    (
        "CAST",
        "complex, uint16 or uint32 values",
        lambda op: any(tensor.dtype in (np.complex64, np.uint16, np.uint32) for tensor in (_in(op), _out(op))),
    ),
    ("SQUARED_DIFFERENCE", "other than float32 or 8-bit values", lambda op: _in(op).dtype not in (*BYTES, np.float32)),
    (
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "other than an 8-bit input and a 16-bit cell state",
        lambda op: _in(op).dtype not in BYTES or _in(op, 19).dtype not in (np.int16, np.float16),
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN",
        "weights that are not float32",
        lambda op: _in(op, 1).dtype != np.float32,
    ),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", "a projection", lambda op: op.input(16)),
)


def refusal(op: Operator) -> str | None:
    """Return the reason why the delegate leaves the operator to the CPU, or None if it takes it."""
    if op.is_custom or op.name not in OPERATORS:
        return f"The VX delegate has no {op.name}."
    return next((f"The VX delegate takes no {op.name} with {what}." for what in _obstacles(op)), None)


def _obstacles(op: Operator) -> Iterator[str]:
    for tensor in filter(None, op.inputs):
        if tensor.dtype == object or (tensor.dtype == np.int64 and op.name != "BROADCAST_TO"):
            yield "an int64 or a text input"
        if len(tensor.shape) > MAX_RANK or max(tensor.shape[1:], default=0) > MAX_SIZE:
            yield f"an input of over {MAX_RANK} axes, or of over {MAX_SIZE:,} values along one"
    if any(tensor.dtype in (np.int16, np.int64) for tensor in op.outputs):
        yield "an int16 or int64 output"
    if any(tensor and 0 in tensor.shape for tensor in (*op.inputs, *op.outputs)):
        yield "an empty tensor"
    for position in CONSTANT_INPUTS.get(op.name, ()):
        if (operand := op.input(position)) and operand.data is None:
            yield f"an input {position} that is not a constant"
    yield from (what for names, what, applies in LIMITS if op.name in names.split() and applies(op))
