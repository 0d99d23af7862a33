"""A model's first layers as an affine function of its input, with the transpose that least squares needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import NodeProto, helper

from ..._core.errors import WorkbenchError
from ..._model import op_traits, ops
from ..causes.fault_injector import FaultInjector
from ..causes.padding_and_tail import window_pads
from ..causes.qoperator_to_qdq import RUNTIME_DOMAINS

Function = Callable[[np.ndarray], np.ndarray]
MOVES = op_traits.RESHAPES | {"Transpose", "Slice", "Pad", "SpaceToDepth", "Gather"}
CLIPS = ("Relu", "Clip")


@dataclass(frozen=True)
class AffineStep:
    """One node, as `linear(x) + offset` in float32. Its rounding and its clipping are left out."""

    linear: Function
    transposed: Function
    offset: np.ndarray | float = 0.0


@dataclass(frozen=True)
class AffineLayers:
    """The steps from an input to a logged tensor. With `clips`, its extremes may stand for any further value."""

    steps: Sequence[AffineStep]
    clips: bool

    def __call__(self, x: np.ndarray, with_offsets: bool = False) -> np.ndarray:
        for step in self.steps:
            x = step.linear(x) + step.offset if with_offsets else step.linear(x)
        return x

    def transposed(self, y: np.ndarray) -> np.ndarray:
        for step in reversed(self.steps):
            y = step.transposed(y)
        return y


def affine_layers(injector: FaultInjector, source: str) -> AffineLayers | None:
    """Return the region from `source` to its output, if that is a chain of affine nodes with at most one product."""
    nodes, name = list[NodeProto](), injector.mismatch.name
    while name != source:
        node = injector.producer.get(name)
        if node is None or len(variables := [read for read in node.input if read in injector.variables]) != 1:
            return None
        nodes, name = [node, *nodes], variables[0]
    steps = [step for node in nodes if (step := _step(injector, node))]
    if len(steps) < len(nodes) or sum(node.op_type in op_traits.CONTRACTIONS for node in nodes) > 1:
        return None
    return AffineLayers(steps, any(node.op_type in (*CLIPS, "QuantizeLinear") for node in nodes))


def _step(injector: FaultInjector, node: NodeProto) -> AffineStep | None:
    op, is_first = node.op_type, node.input[0] in injector.variables
    if node.domain not in RUNTIME_DOMAINS:  # a function that only has the name of an operator
        return None
    if op in (*CLIPS, "Cast"):
        return AffineStep(np.asarray, np.asarray)
    if op in ("QuantizeLinear", "DequantizeLinear") and is_first and injector.input(node, 1).size == 1:
        scale, zero = (0.0 if (x := injector.input(node, at)) is None else float(x.item()) for at in (1, 2))
        return _scaling(1 / scale, zero) if op == "QuantizeLinear" else _scaling(scale, -zero * scale)
    if op in ("Add", "Sub", "Mul") or (op in ("Div", "BatchNormalization") and is_first):
        x = injector.input(node, at := int(not is_first))
        offset, one = (_run(injector, node, at, np.full_like(x, level)) for level in (0, 1))
        return _scaling(one - offset, offset) if offset.shape == x.shape else None
    if op in MOVES and is_first:
        return _movement(injector, node)
    if op in ("Conv", "MatMul", "Gemm") and is_first and not ops.attribute(node, "transA"):
        offset = _run(injector, node, 0, np.zeros_like(injector.input(node, 0)))
        return _convolution(injector, node, offset) if op == "Conv" else _product(injector, node, offset)
    return None


def _run(injector: FaultInjector, node: NodeProto, position: int, x: np.ndarray) -> np.ndarray:
    if not (outputs := injector.changed_outputs(node, {position: x})):
        raise WorkbenchError(f"{node.name!r} cannot run on another input.")
    return np.asarray(outputs[node.output[0]], np.float32)


def _scaling(factor: np.ndarray | float, offset: np.ndarray | float) -> AffineStep:
    return AffineStep(partial(np.multiply, factor), partial(np.multiply, factor), offset)


def _movement(injector: FaultInjector, node: NodeProto) -> AffineStep:
    """Return a node that only moves values. It is run on their numbers, to see where each goes."""
    x = injector.input(node, 0)
    numbers = np.arange(1, x.size + 1, dtype=np.float32).reshape(x.shape)
    plain = helper.make_node(node.op_type, node.input, node.output, node.name)
    plain.attribute.extend(node.attribute)
    if node.op_type == "Pad" and node.input[2:]:
        plain.input[2] = ""
    sources = _run(injector, plain, 0, numbers).astype(np.intp)
    return AffineStep(
        lambda x: np.append(np.float32(0), x)[sources],
        lambda y: np.bincount(sources.ravel(), y.ravel(), x.size + 1)[1:].reshape(x.shape).astype(np.float32),
        _run(injector, node, 0, np.zeros_like(x)),
    )


def _product(injector: FaultInjector, node: NodeProto, offset: np.ndarray) -> AffineStep | None:
    weights = injector.input(node, 1).astype(np.float32) * ops.attribute(node, "alpha", 1.0)
    weights = weights.T if ops.attribute(node, "transB") else weights
    return AffineStep(lambda x: x @ weights, lambda y: y @ weights.T, offset) if weights.ndim == 2 else None


def _convolution(injector: FaultInjector, node: NodeProto, offset: np.ndarray) -> AffineStep:
    weights, shape = injector.input(node, 1).astype(np.float32), injector.input(node, 0).shape
    before, after = window_pads(injector, node)
    kept = {name: value for name in ("strides", "dilations", "group") if (value := ops.attribute(node, name))}

    def run(op: str, x: np.ndarray, **pads: list[int]) -> np.ndarray:
        own = helper.make_node(op, ["x", "w"], ["y"], **kept, **pads)  # type: ignore[arg-type]
        return np.asarray(injector.cpu.run_node(own, {"x": np.ascontiguousarray(x, np.float32), "w": weights})["y"])

    def transposed(y: np.ndarray) -> np.ndarray:
        full = run("ConvTranspose", y)[tuple(slice(start, None) for start in (0, 0, *before))]
        full = np.pad(full, [(0, max(size - own, 0)) for size, own in zip(shape, full.shape, strict=True)])
        return full[tuple(map(slice, shape))]

    return AffineStep(partial(run, "Conv", pads=before + after), transposed, offset)
