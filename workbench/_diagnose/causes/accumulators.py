"""Integer products whose sums have only 16 bits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from .fault_injector import Candidate, FaultInjector

LOW, HIGH = -(2**15), 2**15 - 1
# The exact replay of pair sums holds this many products at most.
MOST_PRODUCTS = 1 << 27


@dataclass(frozen=True)
class _Product:
    """A node on 8-bit codes. One unit of its accumulator is `unit` in its output."""

    node: NodeProto
    codes: np.ndarray
    zero: int
    weights: np.ndarray
    unit: np.ndarray


def saturating_sums(injector: FaultInjector) -> Iterator[Candidate]:
    for product in _products(injector):
        name, result, where = (
            product.node.output[0],
            injector.output(product.node),
            injector.location_text(product.node),
        )
        for sums, rest in _accumulators(injector, product):
            yield (
                f"its sums are clamped to 16 bits{where}",
                injector.with_tensor(name, sums.clip(LOW, HIGH) * product.unit + rest),
            )
        if (lost := _lost_in_pairs(injector, product)) is not None:
            words = f"sums of two products of uint8 and int8 are clamped to 16 bits{where}, as on x86 CPUs without VNNI"
            yield words, injector.with_tensor(name, result + lost * product.unit)


def wrapping_sums(injector: FaultInjector) -> Iterator[Candidate]:
    for product in _products(injector):
        for sums, rest in _accumulators(injector, product):
            wrapped = sums.astype(np.int64).astype(np.int16) * product.unit + rest
            yield (
                f"its sums wrap around at 16 bits{injector.location_text(product.node)}",
                injector.with_tensor(product.node.output[0], wrapped),
            )


def _products(injector: FaultInjector) -> Iterator[_Product]:
    for node in injector.nodes("MatMulInteger"):
        zero = injector.input(node, 2)
        yield _Product(
            node, injector.input(node, 0), 0 if zero is None else zero.flat[0], injector.input(node, 1), np.ones(())
        )
    for node in injector.nodes("Conv", "MatMul", "Gemm"):
        x, w = (injector.producer.get(name) for name in node.input[:2])
        if x and w and x.op_type == w.op_type == "DequantizeLinear" and injector.input(x, 1).size == 1:
            spatial = injector.output(node).ndim - 2 if node.op_type == "Conv" else 0
            unit = injector.input(x, 1).item() * injector.input(w, 1).astype(np.float64).reshape(-1, *[1] * spatial)
            zero = injector.input(x, 2)
            if injector.output(node).ndim and unit.size in (1, injector.output(node).shape[-1 - spatial]):
                yield _Product(
                    node, injector.input(x, 0), 0 if zero is None else zero.item(), injector.input(w, 0), unit
                )


def _accumulators(injector: FaultInjector, product: _Product) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sums with the bias in them, and with the bias added later."""
    node, result = product.node, injector.output(product.node)
    yield np.rint(result / product.unit), np.zeros(())
    if node.op_type != "MatMulInteger" and injector.input(node, 2) is not None:
        for bias in injector.changed_outputs(node, {1: np.zeros_like(injector.input(node, 1))}).values():
            yield np.rint((result - bias) / product.unit), np.asarray(bias)


def _lost_in_pairs(injector: FaultInjector, product: _Product) -> np.ndarray | None:
    """What vpmaddubsw takes from each sum. It multiplies raw codes, in channels-last order, two at a time."""
    node, weights, result = product.node, product.weights, injector.output(product.node)
    if weights.dtype != np.int8 or product.codes.itemsize > 1 or (node.op_type != "Conv" and weights.ndim != 2):
        return None
    offset = 128 if product.codes.dtype == np.int8 else 0
    rows = product.codes.astype(np.float32) + offset
    if node.op_type == "Conv":
        depth = weights[0].size
        if weights.shape[1] != rows.shape[1] or depth * result.size > MOST_PRODUCTS * len(weights) // 8:
            return None
        # A convolution with one-hot kernels lists each window.
        picks = np.moveaxis(np.eye(depth, dtype=np.float32).reshape(depth, *weights.shape[2:], -1), -1, 1)
        zero = float(product.zero) + offset
        listed = injector.changed_outputs(node, {0: rows - zero, 1: picks, 2: np.full(depth, zero, np.float32)})
        if not listed:
            return None
        rows, weights = (
            np.moveaxis(np.asarray(listed[node.output[0]]), 1, -1),
            np.moveaxis(weights, 1, -1).reshape(-1, depth).T,
        )
    elif weights.shape != (rows.shape[-1], result.shape[-1]) or any(a.name == "transB" and a.i for a in node.attribute):
        weights = weights.T
    if weights.shape[0] != rows.shape[-1]:
        return None
    shape, rows, wide = (*rows.shape[:-1], -1), rows.reshape(-1, rows.shape[-1]), weights.astype(np.float32)
    lost = np.zeros((len(rows), wide.shape[1]))
    for k in range(0, len(wide) - 1, 2):
        if (columns := np.flatnonzero(255 * abs(wide[k] + wide[k + 1]) > HIGH)).size:
            pairs = rows[:, k : k + 2] @ wide[k : k + 2, columns]
            lost[:, columns] += pairs.clip(LOW, HIGH) - pairs
    return np.moveaxis(lost.reshape(shape), -1, 1) if node.op_type == "Conv" else lost.reshape(result.shape)
