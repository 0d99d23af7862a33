"""Causes inside the normalizations of language models, with or without a fused residual."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from ..._model import ops
from .fault_injector import Candidate, FaultInjector

# For each operator: whether it subtracts the mean, and the positions of its residual, gain, bias and input's bias.
OPERATORS = {
    "LayerNormalization": (True, None, 1, 2, None),
    "RMSNormalization": (False, None, 1, None, None),
    "SimplifiedLayerNormalization": (False, None, 1, None, None),
    "SkipLayerNormalization": (True, 1, 2, 3, 4),
    "SkipSimplifiedLayerNormalization": (False, 1, 2, None, 3),
}
DEFAULT_EPSILON, SKIP_EPSILON = 1e-5, 1e-12  # where the node states none: of ONNX's operators, and of those with a skip


@dataclass(frozen=True)
class _Norm:
    """The steps of a normalization. `lost` is taken from the number of values that the variance is divided by."""

    x: np.ndarray
    residual: np.ndarray
    gain: np.ndarray
    bias: np.ndarray
    axes: tuple[int, ...]
    epsilon: float
    centres: bool
    lost: int = 0
    epsilon_outside: bool = False

    def output(self) -> np.ndarray:
        x = self.x + self.residual
        x = x - x.mean(self.axes, keepdims=True) * self.centres
        energy = (x**2).sum(self.axes, keepdims=True)
        variance = energy / (x.size // energy.size - self.lost)
        spread = np.sqrt(variance) + self.epsilon if self.epsilon_outside else np.sqrt(variance + self.epsilon)
        return x / spread * self.gain + self.bias


def normalization(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which one step of a LayerNorm or an RMSNorm is wrong."""
    for node in injector.nodes(*OPERATORS):
        right, where = _spelled_out(injector, node), injector.location_text(node)
        for words, other in _variants(right) if right.x.size else ():
            yield words + where, injector.with_tensor(node.output[0], other.output())


def _variants(n: _Norm) -> Iterator[tuple[str, _Norm]]:
    mean = "not subtracted, as in an RMSNorm" if n.centres else "subtracted, as in a LayerNorm"
    yield f"the mean is {mean}", replace(n, centres=not n.centres)
    yield "the gain is taken as 1 plus the given one", replace(n, gain=n.gain + 1)
    yield "the variance is divided by one less than the number of values", replace(n, lost=1)
    yield "epsilon is added after the square root", replace(n, epsilon_outside=True)
    if n.residual.any():
        yield "the residual is left out", replace(n, residual=0 * n.residual)
        yield "the residual is added twice", replace(n, residual=2 * n.residual)
        yield "the first item's residual is used for the whole batch", replace(n, residual=n.residual[:1])


def _spelled_out(injector: FaultInjector, node: NodeProto) -> _Norm:
    centres, *positions = OPERATORS[node.op_type]
    given = (None if at is None else injector.input(node, at) for at in (0, *positions))
    x, residual, gain, bias, added = (np.zeros(()) if value is None else value.astype(np.float64) for value in given)
    axes = tuple(range(ops.attribute(node, "axis", -1) % x.ndim, x.ndim))
    epsilon = ops.attribute(node, "epsilon", DEFAULT_EPSILON if positions[0] is None else SKIP_EPSILON)
    return _Norm(x + added, residual, gain, bias, axes, epsilon, centres)
