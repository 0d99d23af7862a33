"""The one table of what Workbench knows about each operator.

To teach it a new operator, add the name to a row of `_ROWS`, or add a row. An operator that is in no row still works:
it is treated as a smooth function. What one chip or one quantizer supports is kept with that chip or quantizer.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from onnx import NodeProto

from .ops import attribute
from .tags import DYNAMIC_RANGE, tag

Kind: TypeAlias = Literal[
    "movement",  # every output element is an input element
    "exact",  # it computes, and never rounds
    "pointwise",  # one rounding for each output element, and no long sum
    "contraction",  # sums of float products, where hardware narrows its operands
    "recurrent",
    "other product",  # integer products, and fused attention
    "normalization",  # it rounds even when it is given whole numbers, such as pixels
    "discontinuous",  # a tiny change of the input can make the output jump
    "tree",
    "control flow",
    "random",
    "other",
]


@dataclass(frozen=True)
class Traits:
    """One row of the operator table. The numbers are positions among the node's inputs."""

    kind: Kind = "other"
    absolute_error: bool = False  # kernels are accurate in absolute terms only, so tails have no correct digits
    activation: bool = False
    clips: bool = False  # it turns all values below a threshold into zero, noise included
    epilogue: bool = False  # quantizers leave it between an operator and its QuantizeLinear, for the hardware to fuse
    maybe_empty: bool = False  # it gives an optional, or a sequence that may be empty
    quantizer: bool = False
    reshapes: bool = False  # the output holds the input's values in the same order
    sized_by_data: bool = False
    sliding_window: bool = False
    sums_input: bool = False  # it adds up many elements of its first input
    bias: int | None = None
    first_parameter: int | None = None  # float inputs from here on are parameters, not data
    output_scale: int | None = None  # the zero point follows it. Other QLinear operators end with the two
    size_inputs: tuple[int, ...] | None = None  # their values set the output's size
    zero_points: tuple[int, ...] = ()


_ROWS = {
    "Identity Reshape Flatten Squeeze Unsqueeze": Traits("movement", reshapes=True),
    "Transpose Concat Split Slice DepthToSpace SpaceToDepth ReverseSequence Trilu": Traits("movement"),
    "Gather GatherElements GatherND Where Dropout Shape Size": Traits("movement"),
    "SequenceConstruct SequenceAt SequenceInsert ConcatFromSequence": Traits("movement"),
    "SequenceErase SplitToSequence": Traits("movement", maybe_empty=True),
    "Expand Tile Pad CenterCropPad": Traits("movement", size_inputs=(1,)),
    "ConstantOfShape": Traits("movement", size_inputs=(0,)),
    "Compress": Traits("movement", sized_by_data=True),
    "Abs Neg Min GlobalMaxPool ReduceMax ReduceMin": Traits("exact"),
    "Max": Traits("exact", clips=True),
    "Relu Clip": Traits("exact", activation=True, clips=True, epilogue=True),
    "MaxPool": Traits("exact", sliding_window=True),
    "Add Mul": Traits("pointwise", epilogue=True),
    "Sub Div Sum Mean Sqrt Reciprocal Exp Cast CastLike": Traits("pointwise"),
    "Pow": Traits("pointwise", first_parameter=1),
    "Log Sin Cos Erf": Traits("pointwise", absolute_error=True),
    "Sigmoid Tanh Softplus Elu Selu Celu Gelu Mish": Traits("pointwise", absolute_error=True, activation=True),
    "HardSigmoid HardSwish": Traits("pointwise", absolute_error=True, activation=True, clips=True),
    "LeakyRelu PRelu": Traits("pointwise", activation=True, epilogue=True),
    "Softsign": Traits("pointwise", activation=True),
    "FastGelu QuickGelu Swish": Traits(absolute_error=True, activation=True),
    "BiasGelu": Traits(absolute_error=True, bias=1),
    "Asinh Atanh ReduceLogSum ReduceLogSumExp SoftmaxCrossEntropyLoss": Traits(absolute_error=True),
    "Conv ConvTranspose": Traits("contraction", sliding_window=True, bias=2),
    "Gemm FusedConv FusedGemm": Traits("contraction", bias=2),
    "MatMul FusedMatMul Einsum": Traits("contraction"),
    "LSTM GRU RNN": Traits("recurrent", absolute_error=True, bias=3),
    "Attention MultiHeadAttention MatMulNBits QLinearMatMul": Traits("other product"),
    "MatMulInteger": Traits("other product", sums_input=True, zero_points=(2, 3)),
    "ConvInteger": Traits("other product", sliding_window=True, sums_input=True, zero_points=(2, 3)),
    "QLinearConv": Traits("other product", output_scale=6),
    "QGemm": Traits("other product", output_scale=7),
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization": Traits("normalization", bias=2),
    "RMSNormalization LpNormalization MeanVarianceNormalization LRN Softmax": Traits("normalization"),
    "LogSoftmax": Traits("normalization", absolute_error=True),
    "AveragePool": Traits("normalization", sliding_window=True, sums_input=True),
    "LpPool": Traits(sliding_window=True),
    "GlobalAveragePool ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare CumSum": Traits(sums_input=True),
    "Round Floor Ceil Sign Mod Shrink Binarizer ArgMax ArgMin Hardmax TopK": Traits("discontinuous"),
    "Equal Less Greater LessOrEqual GreaterOrEqual": Traits("discontinuous"),
    "BitCast": Traits("discontinuous", first_parameter=0),
    "ThresholdedRelu": Traits("discontinuous", activation=True),
    "NonZero Unique": Traits("discontinuous", sized_by_data=True),
    "NonMaxSuppression": Traits("discontinuous", sized_by_data=True, first_parameter=2),
    "OneHot": Traits("discontinuous", size_inputs=(1,)),
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor": Traits("tree"),
    "QuantizeLinear": Traits(quantizer=True, first_parameter=1, output_scale=1, zero_points=(2,)),
    "DequantizeLinear": Traits("pointwise", quantizer=True, first_parameter=0, zero_points=(2,)),
    "DynamicQuantizeLinear": Traits(quantizer=True),
    "QLinearAdd QLinearMul": Traits(output_scale=6),
    "QLinearConcat": Traits(output_scale=0),
    "Resize": Traits(first_parameter=1, size_inputs=(1, 2, 3)),
    "Upsample": Traits(first_parameter=1, size_inputs=(1,)),
    "RoiAlign": Traits(first_parameter=1),
    "Range": Traits(first_parameter=0, size_inputs=(0, 1, 2)),
    "HannWindow HammingWindow BlackmanWindow": Traits(size_inputs=(0,)),
    "Optional SequenceEmpty": Traits(maybe_empty=True),
    "If Loop Scan": Traits("control flow"),
    "RandomUniform RandomNormal": Traits("random", size_inputs=()),
    "RandomUniformLike RandomNormalLike Bernoulli Multinomial": Traits("random"),
}
TABLE = {op: traits for names, traits in _ROWS.items() for op in names.split()}


def _of_kind(*kinds: Kind) -> frozenset[str]:
    return frozenset(op for op, traits in TABLE.items() if traits.kind in kinds)


# The operators that have each trait.
MOVEMENT = _of_kind("movement")
EXACT = _of_kind("movement", "exact")
POINTWISE = _of_kind("pointwise")
NO_ACCUMULATION = _of_kind("movement", "exact", "pointwise")
CONTRACTIONS = _of_kind("contraction")
RECURRENT = _of_kind("recurrent")
COMPUTE_BOUND = _of_kind("contraction", "recurrent", "other product")
INEXACT = _of_kind("contraction", "recurrent", "normalization")
DISCONTINUOUS = _of_kind("discontinuous")
TREES = _of_kind("tree")
CONTROL = _of_kind("control flow")
RANDOM = _of_kind("random")
ABSOLUTE_ERROR = frozenset(op for op, traits in TABLE.items() if traits.absolute_error)
ACTIVATIONS = frozenset(op for op, traits in TABLE.items() if traits.activation)
CLIPPING = frozenset(op for op, traits in TABLE.items() if traits.clips)
EPILOGUES = frozenset(op for op, traits in TABLE.items() if traits.epilogue)
MAYBE_EMPTY = frozenset(op for op, traits in TABLE.items() if traits.maybe_empty)
QUANTIZERS = frozenset(op for op, traits in TABLE.items() if traits.quantizer)
RESHAPES = frozenset(op for op, traits in TABLE.items() if traits.reshapes)
SIZED_BY_DATA = frozenset(op for op, traits in TABLE.items() if traits.sized_by_data)
SLIDING_WINDOW = frozenset(op for op, traits in TABLE.items() if traits.sliding_window)
SUMS = frozenset(op for op, traits in TABLE.items() if traits.sums_input)
BIAS = {op: traits.bias for op, traits in TABLE.items() if traits.bias is not None}
FIRST_PARAMETER = {op: traits.first_parameter for op, traits in TABLE.items() if traits.first_parameter is not None}
OUTPUT_SCALE = {op: traits.output_scale for op, traits in TABLE.items() if traits.output_scale is not None}
SIZE_INPUTS = {op: traits.size_inputs for op, traits in TABLE.items() if traits.size_inputs is not None}
ZERO_POINTS = {op: traits.zero_points for op, traits in TABLE.items() if traits.zero_points}


def quantizes(node: NodeProto) -> bool:
    """Tell whether the node rounds real numbers to quantized values."""
    return node.op_type.startswith("QLinear") or node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")


def quantizes_within(node: NodeProto) -> bool:
    """Tell whether ONNX Runtime rounds the node's float input to 8 bits. Other runtimes leave it as it is."""
    blockwise = node.op_type == "MatMulNBits" and attribute(node, "accuracy_level") == 4
    return (
        blockwise or bool(tag(node, DYNAMIC_RANGE)) or node.op_type in ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
    )
