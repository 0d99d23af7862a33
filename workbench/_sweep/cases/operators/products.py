"""Matrix products and recurrent layers."""

from typing import Any

import numpy as np

from .. import values
from ..onnx_sketch import OnnxSketch, operators
from ..sketch import CaseSketch
from .windows import WORK

EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bij,bkj->bik", "ij,ij->i", "i,j->ij", "ij->ji", "ijk->j", "ii->i", "ii", "ij,jk"),
    *("bhid,bhjd->bhij", "...ij,...jk->...ik", "ij,jk,kl->il", "bij,j->bi", "kj,ji"),
)
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def matrix_sizes(s: CaseSketch, room: int = WORK // 2) -> list[int]:
    """Choose the sizes M, K and N of a product."""
    return s.chooser.sizes(["the number of rows M", "the inner size K", "the number of columns N"], room)


def matmul_shapes(s: CaseSketch) -> tuple[list[int], list[int]]:
    """Choose the shapes of two operands, with batch axes that broadcast."""
    batch = [s.pick(f"batch[{at}]", [1, 2, 3]) for at in range(s.pick("the number of batch axes", [0, 0, 1, 1, 2]))]
    m, k, n = matrix_sizes(s, WORK // 2 // int(np.prod(batch)))
    form = s.pick(
        "the form", ["plain", "plain", "plain", "one B", "one B", "one A", "B of batch 1", "vector A", "vector B"]
    )
    a = [k] if form == "vector A" else [*(batch * (form != "one A")), m, k]
    b = [k] if form == "vector B" else [*{"one B": [], "B of batch 1": [1] * len(batch)}.get(form, batch), k, n]
    s.notes["a batch axis is broadcast"] = a[:-2] != b[:-2]
    return a, b


def matmul(s: OnnxSketch) -> None:
    a, b = matmul_shapes(s)
    s.data(terms=a[-1], power=2)
    x = s.input("A", a)
    if s.is_float:
        s.add("B", (s.rng("B").standard_normal(b) / a[-1] ** 0.5).astype(s.dtype), s.flag("`B` is a constant"))
    s.apply(x, "B" if s.is_float else s.operand("B", b))


def gemm(s: OnnxSketch) -> None:
    m, k, n = matrix_sizes(s)
    attributes: dict[str, Any] = s.free_attributes() | ({} if s.is_float else {"alpha": None, "beta": None})
    s.data(terms=k + 1, power=2)
    a = s.input("A", [k, m] if attributes["transA"] else [m, k])
    b = s.weights("B", [n, k] if attributes["transB"] else [k, n], k**-0.5)
    has_bias = s.pick("`C` is given", [False, True, True])
    s.apply(a, b, s.weights("C", s.broadcast("C", [m, n])) if has_bias else "", **attributes)


def einsum(s: OnnxSketch) -> None:
    terms = (equation := s.pick("`equation`", EQUATIONS)).partition("->")[0].replace("...", "b").split(",")
    letters = sorted(set("".join(terms)))
    sizes = dict(zip(letters, s.chooser.sizes([f"the size of {x}" for x in letters], 4000), strict=True))
    s.data(values.MILD, terms=int(np.prod([*sizes.values()])), power=len(terms))
    s.apply(*(s.input("ABC"[at], [sizes[x] for x in term]) for at, term in enumerate(terms)), equation=equation)


def determinant(s: OnnxSketch) -> None:
    s.data([values.NORMAL])
    size, batch = s.size("the size of a matrix", 5), s.shape((0, 1, 2), 20)
    s.apply(s.input("X", [*batch, size, size], lambda x: x / 4 + np.eye(size)))


def recurrent(s: OnnxSketch) -> None:
    s.data((values.NORMAL, values.NORMAL, values.TIED))
    steps, batch = s.pick("the number of steps", [1, 2, 3, 7]), s.pick("the batch size", [1, 2, 3])
    inner, hidden = s.chooser.sizes(["the input size", "`hidden_size`"], 300)
    direction, layout = s.attribute("direction", ["reverse", "bidirectional"]), s.attribute("layout", [0, 0, 1])
    ways, rows = 1 + (direction == "bidirectional"), GATES[s.op] * hidden
    inputs = [s.input("X", [batch, steps, inner] if layout else [steps, batch, inner])]
    inputs += [s.weights(name, [ways, rows, size], size**-0.5) for name, size in (("W", inner), ("R", hidden))]
    inputs.append(s.weights("B", [ways, 2 * rows], 0.5) if s.given("B") else "")
    lengths = s.rng("lengths").integers(1, steps + 1, batch) if s.given("sequence_lens", 5) else None
    s.leave_open("a sequence is shorter than the input", lengths is not None and lengths.min() < steps)
    inputs.append(s.parameter("sequence_lens", lengths, np.int32))
    for name in ("initial_h", "initial_c")[: 1 + (s.op == "LSTM")]:
        inputs.append(
            s.input(name, [batch, ways, hidden] if layout else [ways, batch, hidden]) if s.given(name) else ""
        )
    if s.op == "LSTM" and s.given("P", 6):
        inputs.append(s.weights("P", [ways, 3 * hidden], 0.5))
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": direction, "layout": layout}
    if s.flag("`clip` is given", 6):
        attributes["clip"] = 0.5
        s.leave_open("`clip` may or may not limit the cell state before its activation", s.op == "LSTM")
    if s.flag("the last activation is Relu", 6):
        attributes["activations"] = {"RNN": ["Relu"], "GRU": ["Sigmoid", "Relu"]}.get(s.op, ["Sigmoid", "Tanh", "Relu"])
        attributes["activations"] = attributes["activations"] * ways
    s.apply(*inputs, outputs=1 + s.flag("the last state is an output") * (1 + (s.op == "LSTM")), **attributes)


SUBJECTS = [
    *operators("MatMul", matmul, 6, qdq=True),
    *operators("Gemm", gemm, 6, qdq=True),
    *operators("Einsum", einsum, 2, ("float32", "float16", "int32", "int64", "float64")),
    *operators("Det", determinant, types=["float32", "float64"]),
    *operators("RNN GRU LSTM", recurrent, 2),
]
