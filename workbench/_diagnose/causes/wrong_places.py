"""Causes that put right values in wrong places.

In an output, the map between the indices is recovered from the values. A tensor that is not logged shows no values, so
the usual mistakes are replayed there.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, islice, permutations, product

import numpy as np
from onnx import NodeProto

from ..._core.layouts import MAX_PERMUTED_AXES, Shape, transpositions
from ..._core.values import is_float
from ..._model import op_traits, ops
from ..places.rearrangements import rearrangement
from .fault_injector import Candidate, FaultInjector

# Up to this many operands are tried in each order. Of more, this many orders are tried.
MAX_PERMUTED_OPERANDS, MAX_OPERAND_ORDERS = 4, 32
# This many ways to move a Pad's input by one index are tried: all of them for three padded axes.
MAX_PAD_SHIFTS = 27


def moved_values(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield the right values in the places where the output holds them."""
    if moved := rearrangement(injector.actual, injector.expected):
        yield f"it holds the right values, {moved.words}", moved.values


def shifted_pad(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a Pad puts its input at another place."""
    for node in injector.nodes("Pad"):
        if len(injector.mismatch.replay.region.layers) == 1:
            yield from ((f"it pads at other places: {words}", values) for words, values in moved_values(injector))
        if (pads := injector.input(node, 1)) is not None:
            own, total = pads[: pads.size // 2], pads.reshape(2, -1).sum(0)
            shifts = islice(product(*((0, -1, 1) if width else (0,) for width in total)), 1, MAX_PAD_SHIFTS)
            for before in (0 * total, total, total // 2, total - total // 2, *(own + shift for shift in shifts)):
                other = np.append(before, total - before)
                words = f"it pads by {other.tolist()}, not {pads.tolist()}{injector.location_text(node)}"
                yield words, injector.with_node(node, {1: other})


def other_axes(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a result is written, or an input is read, with its axes in another order."""
    expected, shape = injector.expected, injector.actual.shape
    for other in transpositions(expected.shape) if shape != expected.shape else ():
        if (transposed := other.write(expected)).squeeze().shape == injector.actual.squeeze().shape:
            yield (
                f"it holds the right values, with the axes in the order {list(other.order)}",
                transposed.reshape(shape),
            )
    for node in reversed(injector.nodes()):
        result, where = injector.output(node), injector.location_text(node)
        for words, reorder in wrong_orders(result.shape):
            yield f"the result is written {words}{where}", injector.with_tensor(node.output[0], reorder(result))
    for name, value in injector.mismatch.replay.inputs.items():
        for words, reorder in wrong_orders(value.shape) if isinstance(value, np.ndarray) else ():
            yield f"its input {name!r} is read {words}", injector.with_tensor(name, reorder(value))


def column_major(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a product takes both its input and its output for column-major matrices."""
    for node in injector.nodes("MatMul", "Gemm", "MatMulNBits"):
        x, name = injector.input(node, 0), node.output[0]
        read = x.reshape(x.shape[-1], -1).T.reshape(x.shape) if x.size else x
        for y in map(np.asarray, injector.changed_outputs(node, {0: read}).values()):
            words = f"its input and its output are taken to be column-major{injector.location_text(node)}"
            yield words, injector.with_tensor(name, np.moveaxis(y, -1, 0).reshape(y.shape)) if y.ndim else None


def operand_order(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a Concat joins its operands in another order."""
    for node in injector.nodes("Concat"):
        for order in islice(_orders(len(node.input)), MAX_OPERAND_ORDERS):
            operands = {at: injector.input(node, source) for at, source in enumerate(order)}
            words = f"it joins its operands in the order {list(order)}{injector.location_text(node)}"
            yield words, injector.with_node(node, operands)


def swapped_operands(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a subtraction, a division or a power takes its operands in the other order."""
    for node in injector.nodes("Sub", "Div", "Pow"):
        first, second = injector.input(node, 0), injector.input(node, 1)
        if is_float(first.dtype) and is_float(second.dtype):
            words = f"its operands are swapped{injector.location_text(node)}"
            yield words, injector.with_node(node, {0: second, 1: first})


def ignored_strides(injector: FaultInjector) -> Iterator[Candidate]:
    """Yield candidates in which a window or a Slice moves by 1 for its stride, and stops when the output is full."""
    for node in injector.nodes(*op_traits.SLIDING_WINDOW - {"ConvTranspose"}, "Slice"):
        name, result = node.output[0], injector.output(node)
        for words, dense in _without_strides(injector, node):
            words += injector.location_text(node)
            if all(more >= size for more, size in zip(dense.shape, result.shape, strict=True)):
                yield words, injector.with_tensor(name, dense[tuple(map(slice, result.shape))])
                yield words, injector.with_tensor(name, dense.ravel()[: result.size].reshape(result.shape))


def wrong_orders(shape: Shape) -> Iterator[tuple[str, Callable]]:
    """Yield words and a function for each change that a tensor gets if its writer and its reader assume other layouts.

    The tensor keeps its shape.
    """
    for other in transpositions(shape) if len(shape) <= MAX_PERMUTED_AXES else ():
        axes = f"the axes in the order {list(other.order)}"
        written, read = ["transposed"] * 2 if len(shape) == 2 else (f"with {axes}", f"as if its memory had {axes}")
        yield written, lambda x, other=other: other.write(x).ravel().reshape(x.shape)
        yield read, lambda x, other=other: other.read(x, x.shape)


def _orders(count: int) -> Iterator[tuple[int, ...]]:
    """Yield the other orders of a few operands. Of many, yield the reverse, and those with two swapped."""
    if count <= MAX_PERMUTED_OPERANDS:
        yield from islice(permutations(range(count)), 1, None)
        return
    yield tuple(reversed(range(count)))
    for a, b in combinations(range(count), 2):
        yield tuple({a: b, b: a}.get(at, at) for at in range(count))


def _without_strides(injector: FaultInjector, node: NodeProto) -> Iterator[tuple[str, np.ndarray]]:
    """Yield words, and the node's larger result, for a stride of 1 on all axes and on each one alone."""
    given = injector.input(node, 4) if node.op_type == "Slice" else ops.attribute(node, "strides")
    strides = [] if given is None else [int(stride) for stride in given]
    ones = [[1] * len(strides)] + [[*strides[:at], 1, *strides[at + 1 :]] for at in range(len(strides))]
    for other in (other for other in dict.fromkeys(map(tuple, ones)) if list(other) != strides):
        if node.op_type == "Slice":
            outputs = injector.changed_outputs(node, {4: np.array(other, given.dtype)})
        else:
            outputs = injector.changed_outputs(node, {}, strides=other)
        if outputs:
            yield f"it moves with strides of {list(other)}, not {strides}", np.asarray(outputs[node.output[0]])
