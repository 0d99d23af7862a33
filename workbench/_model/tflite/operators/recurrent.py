"""Recurrent operators, unrolled over their time steps."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..builder import Builder, Operand, Translation, Unsupported
from .products import bias, tag_product, weights

MAX_STEPS = 2048  # each takes about 20 nodes
# The positions of an LSTM's inputs. Each group has one for the input, forget, cell and output gates, in that order.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, NORMS = 1, 5, 12, 20
PEEPHOLES = {0: 9, 1: 10, 3: 11}
PROJECTION, PROJECTION_BIAS, HIDDEN = 16, 17, 18  # the cell state follows the hidden one
BACKWARD = 17  # a bidirectional LSTM has the inputs 1 to 17 again, this much later
FORWARD_STATE, AUXILIARY_INPUT = 35, 39
NORM_EPSILON = 1e-8
# An integer kernel keeps a gate's sum, and the input's share of it, in 16 bits, of which 12 are the fraction.
GATE_LIMIT = 8.0


def _product(b: Builder, add: Callable[..., str], x: str, position: int, added: Operand = "") -> str:
    y = add("Gemm", x, weights(b, position), added, transB=1)
    tag_product(b, position)
    return y


def _time_major(b: Builder) -> tuple[str, int]:
    """Return the input with one row for each time step and batch item, in that order, and the number of steps."""
    shape = b.tensor(0).signature
    is_major = len(shape) == 2 or b.option("timeMajor")
    steps = 1 if len(shape) == 2 else shape[0 if is_major else 1]
    if not 0 < steps <= MAX_STEPS:
        raise Unsupported(f"no fixed number of time steps, or over {MAX_STEPS:,}")
    return b.glue("Reshape", b.real(0, None if is_major else [1, 0, 2]), [-1, shape[-1]]), steps


def _by_step(b: Builder, rows: str, steps: int) -> list[str]:
    by_time = b.glue("Reshape", rows, b.glue("Concat", [steps, -1], b.glue("Shape", rows, start=1), axis=0))
    return [b.glue("Gather", by_time, np.array(step)) for step in range(steps)]


def _sequence(b: Builder, outputs: Sequence[str]) -> str:
    if b.rank() == 2:
        return outputs[0]
    axis = 0 if b.option("timeMajor") else 1
    return b.glue("Concat", *(b.glue("Unsqueeze", y, [axis]) for y in outputs), axis=axis)


def _clipped(b: Builder, x: str, option: str) -> str:
    return b.glue("Clip", x, -b.option(option), b.option(option)) if b.option(option) > 0 else x


def _saturated(b: Builder, x: str) -> str:
    return b.glue("Clip", x, -GATE_LIMIT, GATE_LIMIT) if b.output.is_quantized else x


def _lstm_direction(b: Builder, shift: int, state: int, order: int = 1) -> str:
    """Return the output of one direction. Its weights lie `shift` after the usual places, and its states at `state`."""
    rows, steps = _time_major(b)
    gates = [gate for gate in range(4) if b.has(shift + INPUT_WEIGHTS + gate)]  # a coupled input gate has no weights
    has_norms = b.operator.name != "BIDIRECTIONAL_SEQUENCE_LSTM" and b.has(NORMS + 1)
    if b.option("kernelType") or b.option("diagonalRecurrentTensors") or (has_norms and b.output.is_quantized):
        raise Unsupported("the basic kernel, diagonal weights, or quantized layer normalization")
    given = {}
    for gate in gates:
        added = "" if has_norms else bias(b, shift + BIASES + gate, kernel=shift + INPUT_WEIGHTS + gate)
        product = _product(b, b.core, rows, shift + INPUT_WEIGHTS + gate, added)
        given[gate] = _by_step(b, _saturated(b, product), steps)
    recurrent = {gate: weights(b, shift + RECURRENT_WEIGHTS + gate) for gate in gates}

    def summed(gate: int, step: int, hidden: str, cell: str) -> str:
        total = b.glue("Gemm", hidden, recurrent[gate], given[gate][step], transB=1)
        tag_product(b, shift + RECURRENT_WEIGHTS + gate)
        if gate in PEEPHOLES and b.has(shift + PEEPHOLES[gate]):
            total = b.glue("Add", total, b.glue("Mul", cell, weights(b, shift + PEEPHOLES[gate])))
        if has_norms:
            return b.glue(
                "LayerNormalization", total, b.real(NORMS + gate), b.real(BIASES + gate), epsilon=NORM_EPSILON
            )
        return _saturated(b, total)

    hidden, cell, outputs = b.real(state), b.real(state + 1), []
    for step in range(steps)[::order]:
        forget = b.glue("Sigmoid", summed(1, step, hidden, cell))
        remember = b.glue("Sigmoid", summed(0, step, hidden, cell)) if 0 in gates else b.glue("Sub", 1.0, forget)
        news = b.glue("Mul", remember, b.activated(summed(2, step, hidden, cell), b.glue))
        terms = (b.rounded(term, b.tensor(state + 1)) for term in (b.glue("Mul", forget, cell), news))
        cell = b.rounded(_clipped(b, b.glue("Add", *terms), "cellClip"), b.tensor(state + 1))
        hidden = b.glue("Mul", b.glue("Sigmoid", summed(3, step, hidden, cell)), b.activated(cell, b.glue))
        if b.has(shift + PROJECTION):
            hidden = _clipped(b, _projected(b, hidden, shift), "projClip")
        hidden = b.rounded(hidden, b.tensor(state))
        outputs.append(hidden)
    b.keep(state, hidden)
    b.keep(state + 1, cell)
    return _sequence(b, outputs[::order])


def _projected(b: Builder, hidden: str, shift: int) -> str:
    if b.output.is_quantized:
        raise Unsupported("a quantized projection")
    added = b.real(shift + PROJECTION_BIAS) if b.has(shift + PROJECTION_BIAS) else ""
    return _product(b, b.glue, hidden, shift + PROJECTION, added)


def _bidirectional_lstm(b: Builder) -> list[str]:
    if b.has(AUXILIARY_INPUT):
        raise Unsupported("an auxiliary input")
    both = [_lstm_direction(b, 0, FORWARD_STATE), _lstm_direction(b, BACKWARD, FORWARD_STATE + 2, order=-1)]
    return [b.glue("Concat", *both, axis=-1)] if b.option("mergeOutputs") else both


def _rnn(b: Builder) -> str:
    rows, steps = _time_major(b)
    hidden, outputs = b.real(4), []
    for given in _by_step(b, _product(b, b.core, rows, 1, b.real(3)), steps):
        hidden = b.activated(_product(b, b.glue, hidden, 2, given), b.glue)
        outputs.append(hidden)
    b.keep(4, hidden)
    return _sequence(b, outputs)


def _svdf(b: Builder) -> str:
    """Translate SVDF. Its state holds the last few values of each feature, with the newest at the end."""
    state, rank, (_, length) = b.tensor(4), b.option("rank"), b.tensor(2).shape
    if b.output.is_quantized and b.has(3):
        used = b.value(2) if b.scope.changing else b.value(2)[:, -1:]  # a first step has zeros for the others
        total = abs(used.astype(np.int64)).reshape(-1, rank * used.shape[1]).sum(1)
        if (abs(b.value(3).astype(np.int64)) + total * 2 ** (8 * b.value(2).itemsize - 1) >= 2**31).any():
            raise Unsupported("weights or a bias so large that an integer kernel's sum may overflow")
    features = b.rounded(_product(b, b.core, b.real(), 1), state)
    older = b.glue("Slice", b.glue("Reshape", b.real(4), [0, -1, length]), [1], [length], [2])
    memory = b.glue("Concat", older, b.glue("Unsqueeze", features, [2]), axis=2)
    b.keep(4, b.glue("Reshape", memory, [0, -1]))
    y = b.glue(
        "ReduceSum", b.glue("Reshape", b.glue("Mul", memory, weights(b, 2)), [0, -1, rank * length]), [2], keepdims=0
    )
    y = b.core("Add", y, bias(b, 3, data=4, kernel=2)) if b.has(3) else y
    return y if b.output.is_quantized else b.activated(y)  # the integer kernel only clamps to its type


TABLE: dict[str, Translation] = {
    "LSTM": partial(_lstm_direction, shift=0, state=HIDDEN),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": partial(_lstm_direction, shift=0, state=HIDDEN),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional_lstm,
    "RNN": _rnn,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
    "SVDF": _svdf,
}
