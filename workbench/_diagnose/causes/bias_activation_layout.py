"""Causes in a layer's bias, its activation, and the order of its weights' axes."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import NodeProto

from ..._core.values import is_float
from ..._model import op_traits
from ..._model.tags import WEIGHT_ORDER, tag
from .fault_injector import Candidate, FaultInjector
from .wrong_places import wrong_orders

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a Relu": lambda x: np.maximum(x, 0),
    "a Relu6": lambda x: np.clip(x, 0, 6),
    "a Relu1": lambda x: np.clip(x, 0, 1),
    "a Clip to [-1, 1]": lambda x: np.clip(x, -1, 1),
    "a LeakyRelu of slope 0.01": lambda x: np.maximum(x, 0.01 * x),
    "a LeakyRelu of slope 0.1": lambda x: np.maximum(x, 0.1 * x),
    "a LeakyRelu of slope 0.2": lambda x: np.maximum(x, 0.2 * x),
    "a Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "a Tanh": np.tanh,
    "a SiLU": lambda x: x / (1 + np.exp(-x)),
    "a HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "a HardSigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}
# The positions of the biases in ONNX Runtime's own operators.
FUSED_BIASES = {
    ("com.microsoft", "MatMulNBits"): (5,),
    ("com.microsoft", "Attention"): (2,),
    ("com.microsoft", "MultiHeadAttention"): (3,),
    ("com.microsoft", "SkipLayerNormalization"): (3, 4),
    ("com.microsoft", "SkipSimplifiedLayerNormalization"): (3,),
}


def missing_bias(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a bias is left out."""
    for node in injector.nodes():
        added = [at for at, name in enumerate(node.input) if name not in injector.variables and node.op_type == "Add"]
        own = (op_traits.BIAS[node.op_type],) if node.op_type in op_traits.BIAS else ()
        for position in FUSED_BIASES.get((node.domain, node.op_type), own or added):
            if (bias := injector.input(node, position)) is not None:
                words = f"the bias is left out{injector.location_text(node)}"
                yield words, injector.with_node(node, {position: np.zeros_like(bias)})


def activation(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which an activation is left out, replaced or added."""
    for node in () if injector.has_too_few_values else injector.nodes():
        name, where = node.output[0], injector.location_text(node)
        if not is_float(injector.output(node).dtype) and injector.output(node).dtype.kind != "i":
            continue
        if node.op_type in op_traits.ACTIVATIONS:
            yield f"the {node.op_type} is left out{where}", injector.with_tensor(name, injector.input(node, 0))
        for words, function in ACTIVATIONS.items():
            if node.op_type in words.split():  # that is another attribute
                continue
            if node.op_type in op_traits.ACTIVATIONS:
                swapped = function(injector.input(node, 0).astype(np.float32))
                yield f"{words} stands in for the {node.op_type}{where}", injector.with_tensor(name, swapped)
            activated = function(injector.output(node).astype(np.float32))
            yield f"{words} is added{where}", injector.with_tensor(name, activated)


def transposed_weights(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which the weights are read with their axes in another order, or flipped."""
    for node in injector.nodes("MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulInteger", "ConvInteger"):
        position = 0 if node.input[1] in injector.variables and node.input[0] not in injector.variables else 1
        weights, where = injector.input(node, position), injector.location_text(node)
        for words, reordered in _reordered_weights(node, weights):
            yield f"the weights are read {words}{where}", injector.with_node(node, {position: reordered})
        source = injector.producer.get(node.input[position])
        if source and source.op_type == "DequantizeLinear" and injector.input(source, 1).size > 1:
            # Only the quantized values are reordered, and not their scales.
            for words, reordered in _reordered_weights(node, injector.input(source, 0)):
                yield f"the weights are read {words}{where}", injector.with_node(source, {0: reordered})
        if "Conv" in node.op_type:
            flipped = np.flip(weights, tuple(range(2, weights.ndim)))
            yield f"the kernel is read back to front{where}", injector.with_node(node, {position: flipped})


def _reordered_weights(node: NodeProto, weights: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the weights as the file stores them, in each wrong order. A TFLite model has other axes than its twin."""
    stored = [*map(int, tag(node, WEIGHT_ORDER).split())] or [*range(weights.ndim)]
    for words, reorder in wrong_orders((in_file := weights.transpose(stored)).shape):
        yield words, reorder(in_file).transpose(np.argsort(stored))
