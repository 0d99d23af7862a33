"""Random short chains of nodes. An optimizer must carry layouts, axes and constants across each link."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from .. import values
from ..choices import Choice
from ..onnx_sketch import OnnxSketch, pattern
from ..specimen import QDQ, SweepSubject
from .movement import slice_ranges

# A link adds a node for an operator to a tensor of a shape, and returns its output. The text marks its choices' names.
Link = Callable[[OnnxSketch, str, str, list[int], str], str]
NOTHING, MOST_RANK, MOST_VALUES = "nothing", 5, 8000


def _window(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    size = s.pick(f"a kernel's size{at}", [1, 3] if op == "Conv" else [3])
    attributes = {"kernel_shape": [size] * (len(shape) - 2), "pads": [size // 2] * 2 * (len(shape) - 2)}
    if op != "Conv":
        return s.node(op, x, **attributes)
    weights = [s.size(f"filters{at}", 17), shape[1], *attributes["kernel_shape"]]
    return s.node(op, x, _weights(s, weights, at, math.prod(weights[1:])), **attributes)


def _product(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    return s.node(op, x, _weights(s, [shape[-1], s.size(f"columns{at}", 17)], at, shape[-1]))


def _weights(s: OnnxSketch, shape: Sequence[int], at: str, terms: float) -> str:
    return s.constant(f"W{len(s.steps)}", s.rng(at).standard_normal(shape) / terms**0.5)


def _arithmetic(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    """The other operand may have a value that an optimizer removes, and an axis more than the tensor."""
    own = s.broadcast_shape(f"an operand's broadcast{at}", shape)
    if len(shape) < MOST_RANK and s.flag(f"an operand is of a higher rank{at}", 6):
        own = [1] * (len(shape) + 1 - len(own)) + own
    fill = s.pick(f"an operand's value{at}", [None] * 6 + [1, -1, 2, *[0] * (op != "Div")])
    drawn = values.divisors(s.rng(at).standard_normal(own)) if fill is None else np.full(own, fill)
    other = s.add(f"C{len(s.steps)}", np.asarray(drawn, s.dtype), not s.flag(f"an operand is an input{at}", 4))
    return s.node(op, *(other, x) if op != "Div" and s.flag(f"an operand is first{at}") else (x, other))


def _activation(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    limits = s.pick(f"a Clip's range{at}", [(0, 6), (-1, 1), (0.5, 2), (-2, -0.5)]) if op == "Clip" else ()
    return s.node(op, x, *map(s.constant, (f"min{len(s.steps)}", f"max{len(s.steps)}"), limits))


def _along_axis(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    axis = s.axis(len(shape), f"an axis{at}")
    if op == "Softmax":
        return s.node(op, x, axis=axis)
    if op == "Concat":
        return s.node(op, x, s.input(f"X{len(s.steps)}", shape), axis=axis)
    keepdims = s.pick(f"a `keepdims`{at}", [1, 0][: len(shape)]) if op.startswith("Reduce") else None
    return s.with_axes(op, x, [axis], keepdims=keepdims)


def _move(s: OnnxSketch, op: str, x: str, shape: list[int], at: str) -> str:
    if op == "Transpose":
        return s.node(op, x, perm=s.permutation(len(shape), f"perm{at}"))
    axes = [axis for axis, size in enumerate(shape) if size == 1 or op != "Squeeze"]
    axis = s.pick(f"an axis{at}", axes)
    if op == "Squeeze":
        return s.with_axes(op, x, [axis])
    operands = {"shape": [*shape[:axis], -1]}
    if op == "Slice":
        starts, ends, steps = slice_ranges(s, [shape[axis]], at)
        operands = {"starts": starts, "ends": ends, "axes": [axis], "steps": steps}
    return s.node(op, x, *(s.constant(f"{key}{len(s.steps)}", value, np.int64) for key, value in operands.items()))


WINDOWS, ARITHMETIC = ("Conv", "Conv", "Conv", "MaxPool", "AveragePool"), ("Add", "Mul", "Sub", "Div", "Add", "Mul")
ACTIVATIONS, REDUCTIONS = ("Relu", "Clip", "Neg", "Abs", "LeakyRelu", "Tanh"), ("Softmax", "ReduceSum", "ReduceMax")
MOVES = ("Transpose", "Transpose", "Reshape", "Slice", "Concat", "Unsqueeze", "Squeeze", "Squeeze")
LINKS: dict[str, Link] = {
    **dict.fromkeys(WINDOWS, _window),
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    **dict.fromkeys(ACTIVATIONS, _activation),
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys((*REDUCTIONS, "Concat", "Unsqueeze"), _along_axis),
    "MatMul": _product,
}


def _fits(op: str, shape: list[int]) -> bool:
    if op in ("Conv", "MatMul", "Concat") and math.prod(shape) > MOST_VALUES:
        return False
    if op in WINDOWS:
        return len(shape) == 4
    return {"Squeeze": len(shape) > 1 and 1 in shape, "Unsqueeze": len(shape) < MOST_RANK}.get(op, True)


def chain(s: OnnxSketch, places: Sequence[Sequence[str]], ranks: Sequence[int]) -> None:
    """Add one of the operators of each place, or nothing. Facts leave the place out: a fault can show at any."""
    s.data(values.MILD)
    y = s.input("X", shape := s.shape(ranks, 600))
    for number, ops in enumerate(places):
        options, at = [op for op in ops if _fits(op, shape)], f"[{number}]"
        skips = 1 + len(options) // 3 if s.steps else int(number < len(places) - 1)  # so that any two can be neighbours
        if (op := s.pick(f"a node{at}", [NOTHING] * skips + options)) != NOTHING:
            s.shown += [y] * (bool(s.steps) and s.flag(f"an inner tensor is an output too{at}", 12))
            shape = s.shape_of(y := LINKS[op](s, op, y, shape, at))
    s.notes |= dict.fromkeys(_placeless_facts(s.chooser.made), True)


def _placeless_facts(choices: Mapping[str, Choice]) -> Iterator[str]:
    """Yield a sentence for each of the links' choices that starts with "a" or "an", and that adds something."""
    for name, choice in choices.items():
        stem, _, place = name.partition("[")
        is_absent = choice.value in (NOTHING, None) or choice.value is False
        if place and stem.startswith(("a ", "an ")) and not is_absent:
            yield stem if choice.value is True else f"{stem} is {choice.value}"


def chains(
    name: str, ops: str, weight: int, ranks: Sequence[int], *places: Sequence[str], qdq: bool = False
) -> SweepSubject:
    return pattern(name, ops, partial(chain, places=places, ranks=ranks), weight, ("float32", "float16", *[QDQ] * qdq))


_KERNELS, _POINTWISE = (*WINDOWS, "MatMul"), (*ARITHMETIC, *ACTIVATIONS)
_ANY = (*MOVES, *REDUCTIONS, *_POINTWISE)
SUBJECTS = [
    chains("chain after a kernel", "Conv Reshape Add", 10, [4], _KERNELS, _ANY, ARITHMETIC, ARITHMETIC, _ANY),
    chains(
        "chain of moves", "Transpose Reshape", 5, [3, 2, 4, 4], MOVES, (*_ANY, *REDUCTIONS), MOVES, (*_ANY, *_KERNELS)
    ),
    chains("elementwise chain", "Add Mul Relu", 3, [2, 1, 3, 4], *[_POINTWISE] * 3, qdq=True),
]
