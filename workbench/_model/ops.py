"""What kind of arithmetic each operator does."""

from collections.abc import Iterator
from typing import Any

from onnx import GraphProto, NodeProto, helper


def named(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Every output element is an input element.
MOVEMENT = named(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Gather GatherElements GatherND Expand "
    "Tile Pad DepthToSpace SpaceToDepth Where Compress Trilu Dropout ReverseSequence CenterCropPad Shape Size "
    "ConstantOfShape SequenceConstruct SequenceAt SequenceInsert SequenceErase SplitToSequence ConcatFromSequence"
)
# No rounding happens in these.
EXACT = MOVEMENT | named("Relu Clip Abs Neg Max Min MaxPool GlobalMaxPool ReduceMax ReduceMin")
NO_ACCUMULATION = EXACT | named(
    "Add Sub Mul Div Pow Sum Mean Sqrt Reciprocal Exp Log Sin Cos Erf Tanh Sigmoid HardSigmoid HardSwish Softplus "
    "Softsign LeakyRelu PRelu Elu Selu Celu Gelu Mish Cast CastLike DequantizeLinear"
)
# Sums of products: where the time goes, and where hardware narrows its operands.
CONTRACTIONS = named("Conv ConvTranspose MatMul Gemm Einsum FusedConv FusedGemm FusedMatMul")
RECURRENT = named("LSTM GRU RNN")
COMPUTE_BOUND = CONTRACTIONS | RECURRENT
COMPUTE_BOUND |= named(
    "ConvInteger MatMulInteger QLinearConv QLinearMatMul QGemm MatMulNBits Attention MultiHeadAttention"
)
# These round even when they are given whole numbers, such as pixels.
INEXACT = CONTRACTIONS | RECURRENT
INEXACT |= named(
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization RMSNormalization LpNormalization "
    "MeanVarianceNormalization LRN Softmax LogSoftmax AveragePool"
)
# A tiny change of the input can make the output jump.
DISCONTINUOUS = named(
    "Round Floor Ceil Sign Mod ArgMax ArgMin Hardmax TopK Equal Less Greater LessOrEqual GreaterOrEqual NonZero "
    "NonMaxSuppression Unique OneHot ThresholdedRelu Shrink BitCast Binarizer"
)
TREES = named("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor")
# Implementations are accurate in absolute terms only: their tails have no correct digits.
ABSOLUTE_ERROR = named(
    "Sigmoid Softplus Erf Tanh Elu Selu Celu Gelu FastGelu BiasGelu QuickGelu Mish Swish HardSigmoid HardSwish Sin "
    "Cos Log Asinh Atanh LogSoftmax SoftmaxCrossEntropyLoss ReduceLogSum ReduceLogSumExp LSTM GRU RNN"
)
# They make zeros of all that is below a threshold, noise included.
CLIPPING = named("Relu Clip Max HardSigmoid HardSwish")
QUANTIZERS = named("QuantizeLinear DynamicQuantizeLinear DequantizeLinear")
CONTROL = named("If Loop Scan")
# They give an optional, or a sequence that may be empty.
MAYBE_EMPTY = named("Optional SequenceEmpty SequenceErase SplitToSequence")
SIZED_BY_DATA = named("NonZero NonMaxSuppression Unique Compress")
RANDOM = named("RandomUniform RandomNormal RandomUniformLike RandomNormalLike Bernoulli Multinomial")
# What quantizers leave between an operator and its QuantizeLinear, for the hardware to fuse.
EPILOGUES = named("Relu Clip LeakyRelu PRelu Add Mul")
# Float inputs from this position on are parameters, not data.
FIRST_PARAMETER = {
    **dict.fromkeys(named("Resize Upsample Pow QuantizeLinear RoiAlign"), 1),
    **dict.fromkeys(named("DequantizeLinear Range"), 0),
    "NonMaxSuppression": 2,
}


def quantizes(node: NodeProto) -> bool:
    """Whether the node rounds real numbers to a grid of integers."""
    return node.op_type.startswith("QLinear") or node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear", "QGemm")


def quantizes_within(node: NodeProto) -> bool:
    """Whether ONNX Runtime rounds the node's float input to 8 bits. Other runtimes leave it as it is."""
    blockwise = node.op_type == "MatMulNBits" and attribute(node, "accuracy_level") == 4
    return blockwise or node.op_type in ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(found) for found in node.attribute if found.name == name), default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for found in node.attribute:
        if found.HasField("g"):
            yield found.g
        yield from found.graphs


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, then the outer tensors that its subgraphs use without listing them."""
    names = list(node.input)
    for body in subgraphs(node):
        own = {v.name for v in body.input} | {t.name for t in body.initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in reads(inner)] + [v.name for v in body.output]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]
