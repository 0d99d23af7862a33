"""Causes in integer products whose accumulators have only 16 bits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from .fault_injector import Candidate, FaultInjector

# The exact replay of a convolution's pair sums lists its input windows. It is skipped if they hold more values.
MAX_WINDOW_VALUES = 1 << 24

LOW, HIGH = -(2**15), 2**15 - 1


@dataclass(frozen=True)
class _Product:
    """A product of 8-bit quantized values. One unit of its accumulator is `unit` in its output."""

    node: NodeProto
    codes: np.ndarray
    zero: int
    weights: np.ndarray
    unit: np.ndarray


def saturating_sums(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates whose sums, or sums of two products, are clamped to 16 bits."""
    for product in _products(injector):
        node = product.node
        name, result, where = node.output[0], injector.output(node), injector.location_text(node)
        for sums, rest in _accumulators(injector, product):
            clamped = sums.clip(LOW, HIGH) * product.unit + rest
            yield f"its sums are clamped to 16 bits{where}", injector.with_tensor(name, clamped)
        if (lost := _lost_in_pairs(injector, product)) is not None:
            words = f"sums of two products of uint8 and int8 are clamped to 16 bits{where}, as on x86 CPUs without VNNI"
            yield words, injector.with_tensor(name, result + lost * product.unit)


def wrapping_sums(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates whose sums wrap around at 16 bits."""
    for product in _products(injector):
        for sums, rest in _accumulators(injector, product):
            wrapped = sums.astype(np.int64).astype(np.int16) * product.unit + rest
            words = f"its sums wrap around at 16 bits{injector.location_text(product.node)}"
            yield words, injector.with_tensor(product.node.output[0], wrapped)


def _products(injector: FaultInjector) -> Iterator[_Product]:
    for node in injector.nodes("MatMulInteger"):
        codes, weights, zero = (injector.input(node, position) for position in range(3))
        yield _Product(node, codes, 0 if zero is None else zero.flat[0], weights, np.ones(()))
    for node in injector.nodes("Conv", "MatMul", "Gemm"):
        x, w = (injector.producer.get(name) for name in node.input[:2])
        if x and w and x.op_type == w.op_type == "DequantizeLinear" and injector.input(x, 1).size == 1:
            spatial = injector.output(node).ndim - 2 if node.op_type == "Conv" else 0
            unit = injector.input(x, 1).item() * injector.input(w, 1).astype(np.float64).reshape(-1, *[1] * spatial)
            zero = injector.input(x, 2)
            if injector.output(node).ndim and unit.size in (1, injector.output(node).shape[-1 - spatial]):
                codes, weights = injector.input(x, 0), injector.input(w, 0)
                yield _Product(node, codes, 0 if zero is None else zero.item(), weights, unit)


def _accumulators(injector: FaultInjector, product: _Product) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the integer sums and what is added after them: first with the bias in the sums, then with it outside."""
    node, result = product.node, injector.output(product.node)
    yield np.rint(result / product.unit), np.zeros(())
    if node.op_type != "MatMulInteger" and injector.input(node, 2) is not None:
        for bias in injector.changed_outputs(node, {1: np.zeros_like(injector.input(node, 1))}).values():
            yield np.rint((result - bias) / product.unit), np.asarray(bias)


def _lost_in_pairs(injector: FaultInjector, product: _Product) -> np.ndarray | None:
    """Return the change to each sum from the saturation of x86's vpmaddubsw.

    That instruction multiplies the raw quantized values, in channels-last order, and adds two products at a time.
    """
    node, weights, result = product.node, product.weights, injector.output(product.node)
    if weights.dtype != np.int8 or product.codes.itemsize > 1 or (node.op_type != "Conv" and weights.ndim != 2):
        return None
    offset = 128 if product.codes.dtype == np.int8 else 0
    rows = product.codes.astype(np.float32) + offset
    if node.op_type == "Conv":
        depth = weights[0].size
        if weights.shape[1] != rows.shape[1] or depth * result.size > MAX_WINDOW_VALUES * len(weights):
            return None
        # A convolution with one-hot kernels lists each window.
        picks = np.moveaxis(np.eye(depth, dtype=np.float32).reshape(depth, *weights.shape[2:], -1), -1, 1)
        zero = float(product.zero) + offset
        listed = injector.changed_outputs(node, {0: rows - zero, 1: picks, 2: np.full(depth, zero, np.float32)})
        if not listed:
            return None
        rows = np.moveaxis(np.asarray(listed[node.output[0]]), 1, -1)
        weights = np.moveaxis(weights, 1, -1).reshape(-1, depth).T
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
