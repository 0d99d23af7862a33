"""Operators that run other subgraphs, and those of variables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, TensorProto, helper

from ..builder import Builder, Translation, Unsupported
from ..variables import resource_of


def _raws(b: Builder, start: int = 0) -> list[str]:
    return [b.raw(position) for position in range(start, len(b.operator.inputs))]


def _as_real(b: Builder, results: Sequence[str]) -> list[str]:
    """Return a subgraph's results, which are stored values, in real numbers."""
    return [
        b.glue("DequantizeLinear", name, np.asarray(t.scale), np.asarray(t.zero)) if t.is_quantized else name
        for name, t in zip(results, b.operator.outputs, strict=True)
    ]


def _inline(b: Builder, body: GraphProto) -> list[str]:
    b.nodes += body.node
    return [info.name for info in body.output]


def _if(b: Builder) -> list[str]:
    branches = {
        f"{side}_branch": b.scope.translate(b.option(f"{side}SubgraphIndex"), _raws(b, 1)) for side in ("then", "else")
    }
    return _as_real(b, b.several("If", len(b.operator.outputs), b.raw(0), **branches))


def _while(b: Builder) -> list[str]:
    """Translate WHILE. ONNX's Loop gets its first condition from outside, and each next one from its body."""
    condition, given = b.option("condSubgraphIndex"), _raws(b)
    count, going, *carried = (b.scope.fresh("carried") for _ in range(len(given) + 2))
    body = b.scope.translate(b.option("bodySubgraphIndex"), carried)
    again = b.scope.translate(condition, [info.name for info in body.output])
    body.node.extend(again.node)
    body.output.insert(0, again.output[0])
    kinds = [TensorProto.INT64, TensorProto.BOOL, *(info.type.tensor_type.elem_type for info in body.output[1:])]
    body.input.extend(
        map(helper.make_tensor_value_info, [count, going, *carried], kinds, [[], None, *[None] * len(carried)])
    )
    (first,) = _inline(b, b.scope.translate(condition, given))
    return _as_real(b, b.several("Loop", len(given), "", first, *given, body=body))


def _composite(b: Builder) -> list[str]:
    return _as_real(b, _inline(b, b.scope.translate(b.option("decompositionSubgraphIndex"), _raws(b))))


def _call_once(b: Builder) -> list[str]:
    """Take the variables' first values from the subgraph that sets them."""
    b.scope.translate(b.option("initSubgraphIndex"), [])
    return []


def _handle(b: Builder) -> list[str]:
    b.scope.handles[b.output] = resource_of(b.operator)
    return []


def _assign(b: Builder) -> list[str]:
    variable, value = b.scope.handles.get(b.tensor(0)), b.raw(1)
    if b.scope.prefix and b.tensor(1).data is None:  # the name is not known outside this subgraph
        b.scope.variables.pop(variable, None)
    else:
        b.scope.variables[variable] = value
        b.scope.assigned.update(() if b.scope.prefix else [variable])
    return []


def _read(b: Builder) -> list[str]:
    if b.scope.prefix or (variable := b.scope.handles.get(b.tensor(0))) not in b.scope.variables:
        raise Unsupported("a variable whose value is not known")
    scope = b.scope
    if variable in scope.changing and variable not in scope.carried and variable not in scope.assigned:
        if not scope.changing[variable]:
            raise Unsupported("a variable that a subgraph changes")
        first = scope.initializers[scope.variables[variable]]
        scope.variables[variable] = scope.carry(variable, replace(b.output, shape=first.shape), first).name
    return [b.core("Identity", *_as_real(b, [scope.variables[variable]]))]


TABLE: dict[str, Translation] = {
    "IF": _if,
    "WHILE": _while,
    "STABLEHLO_COMPOSITE": _composite,
    "CALL_ONCE": _call_once,
    "VAR_HANDLE": _handle,
    "ASSIGN_VARIABLE": _assign,
    "READ_VARIABLE": _read,
}
