"""Simulates VeriSilicon's NPU as ONNX Runtime's VSINPU provider uses it."""

from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._model.layers import Layer
from . import requantize
from .conv_matmul import Product, as_product
from .simulation import Kernel, LayerKernel, in_float
from .vsi_partition import Partition

# The bits of a scale's fraction that each chip's convolution cores keep.
CHIPS = {"a311d": 15, "imx8mp": 23}


class VeriSilicon:
    """The rules of VeriSilicon's NPU: which layers it takes, and how it computes them."""

    def __init__(self, cpu: Interpreter, chip: str) -> None:
        self._cpu, self._chip, self._partition = cpu, chip, Partition(cpu)

    def plan(self, layer: Layer, given: Values) -> LayerKernel:
        """Return how the layer runs: on the integer kernels, in float, or on the CPU."""
        product = as_product(self._cpu, layer, given)
        reason = self._partition.refusal(layer, given, is_product=product is not None)
        if reason or product is None or (product.activation and product.activation.op_type == "LeakyRelu"):
            return LayerKernel(in_float(self._cpu, layer), reason)  # the shader cores match float arithmetic too
        return LayerKernel(integer_kernel(product, self._chip))


def integer_kernel(product: Product, chip: str) -> Kernel:
    """Return the function that computes a quantized product as this chip does."""
    x, w, y = (codes.grid for codes in (product.x, product.w, product.y))
    arguments = (x.scale, w.scale, y.scale, product.y.zero, product.dtype)
    if w.per_tensor and product.weights is not None:
        requantizer = requantize.fixed_point(*arguments, bits=CHIPS[chip])
    else:
        requantizer = requantize.floating(*arguments)
    kernel = product.kernel(requantizer, x.scale * w.scale)
    return lambda given: {product.y.name: kernel(given)}
