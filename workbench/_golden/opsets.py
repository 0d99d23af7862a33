"""Finds the older opsets in which a model means the same. ONNX Runtime often has kernels only for those."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from itertools import chain

import onnxruntime as ort
from onnx import ModelProto, NodeProto, defs, helper, parser

from .._model import ops
from .._model.known_operators import domain_of
from .sessions import cpu_session


def opset_of(model: ModelProto) -> int:
    """Return the model's version of ONNX's own domain, or 0 if it does not use that domain."""
    return next((opset.version for opset in model.opset_import if not domain_of(opset.domain)), 0)


def in_older_opsets(model: ModelProto) -> Iterator[ModelProto]:
    """Yield the model in each older opset, the newest first, for as long as its operators mean the same there."""
    own, used = opset_of(model), {node.op_type for node in called_nodes(model) if not domain_of(node.domain)}
    for version in range(own - 1, 0, -1) if own <= defs.onnx_opset_version() else ():
        if any(_meaning(op, version) != _meaning(op, own) for op in used):
            return
        older = ModelProto()
        older.CopyFrom(model)
        for opset in chain(older.opset_import, *(function.opset_import for function in older.functions)):
            if not domain_of(opset.domain):
                opset.version = version
        yield older


def called_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yield the model's nodes, with those of its subgraphs and functions, but not the calls of these functions."""
    own = {(function.domain, function.name) for function in model.functions}

    def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
        for node in nodes:
            yield from [] if (node.domain, node.op_type) in own else [node]
            yield from walk(inner for body in ops.subgraphs(node) for inner in body.node)

    return walk(chain(model.graph.node, *(function.node for function in model.functions)))


@cache
def runs_opset(version: int) -> bool:
    """Tell whether ONNX Runtime loads models of this opset."""
    text = f'<ir_version: 10, opset_import: ["": {version}]> g (float x) => (float y) {{ y = Identity(x) }}'
    try:
        cpu_session(parser.parse_model(text), ort.SessionOptions())
    except Exception:  # ONNX Runtime's errors share no narrower base class
        return False
    return True


@cache
def _meaning(op: str, version: int) -> Hashable:
    """Return what the specification says of an operator, apart from its types. Most new versions only add types."""
    if not defs.has(op, version):
        return None
    schema = defs.get_schema(op, version)
    defaults = {name: repr(helper.get_attribute_value(a.default_value)) for name, a in schema.attributes.items()}
    return schema.doc, tuple(sorted(defaults.items())), tuple(operand.name for operand in schema.inputs)
