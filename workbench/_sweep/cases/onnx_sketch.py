"""Draws ONNX models. Types, opsets and the plain attributes come from the operator's schema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from onnx import ModelProto, defs, helper, numpy_helper, shape_inference

from ..._core.errors import WorkbenchError
from ..._core.values import Values, is_float, joined
from ..._golden.interpreter import Interpreter
from ..._model.layers import find_layers
from ..._model.load import graph_of
from ..._model.program import Program
from ..._model.types import dimensions, type_of
from ..._model.weights import is_weight
from .choices import Chooser
from .facts import facts_of, plain
from .qdq import quantized
from .sketch import CaseSketch
from .specimen import ALL_TYPES, OPSET, OUT_OF_RANGE, QDQ, Specimen, SweepSubject

# The first is the simplest: exporters have long written it.
OPSETS = (17, 11, 13, 19, 21, 22)
FIRST_QDQ_OPSET = 13
CONTRIB = "com.microsoft"
FLOAT_TYPES = ("float32", "float16", QDQ, "bfloat16", "float64")
SCHEMA_NAMES = {"float32": "float", "float64": "double", QDQ: "float"}

_FLAGS = (
    "select_last_index exclusive reverse align_corners count_include_pad linear_before_reset transA transB "
    "interleaved center_point_box"
)
# Attributes that no other choice depends on, and the values to try beside the default.
FREE_ATTRIBUTES: dict[str, Sequence[Any]] = {
    **dict.fromkeys(_FLAGS.split(), (1, 1, 0)),
    **dict.fromkeys(("keepdims", "largest", "upper", "detect_negative", "detect_positive"), (0, 0, 1)),
    **dict.fromkeys(("alpha", "beta", "gamma", "lambd", "bias"), (0.25, 0.5, 1.5, 2.0)),
    "epsilon": (2.0**-20, 2.0**-10, 0.125),
    "approximate": ("none", "tanh"),
    "padding_mode": ("zeros", "border", "reflection"),
}


class OnnxSketch(CaseSketch):
    """A sketch in one opset, which has all of `ops`. The first of them is the `op` of a case of one operator."""

    def __init__(self, chooser: Chooser, types: Sequence[str], ops: Sequence[str], operand: int = 0) -> None:
        super().__init__(chooser, types)
        self.op = ops[0]
        self.opset = self.pick(OPSET, opsets_for(tuple(ops), self.type, operand))

    def has(self, name: str, op: str = "") -> bool:
        """Tell whether the operator has this attribute or this input in the chosen opset."""
        schema = defs.get_schema(op or self.op, self.opset)
        return name in schema.attributes or any(name == operand.name for operand in schema.inputs)

    def is_attribute(self, name: str, op: str = "") -> bool:
        return name in defs.get_schema(op or self.op, self.opset).attributes

    def attribute(self, name: str, options: Sequence[Any], op: str = "") -> Any:
        """Choose an attribute's value. It is None if it is left out, or if this opset lacks it."""
        if not (op or self.op).startswith(CONTRIB) and not self.has(name, op):
            return None
        return self.pick(f"`{name}`", [None, *options])

    def free_attributes(self, op: str = "") -> dict[str, Any]:
        """Choose each of the operator's attributes that is in `FREE_ATTRIBUTES`."""
        names = sorted(FREE_ATTRIBUTES.keys() & defs.get_schema(op or self.op, self.opset).attributes.keys())
        return {name: self.attribute(name, FREE_ATTRIBUTES[name], op) for name in names}

    def apply(self, *inputs: str, outputs: int = 1, **attributes: Any) -> None:
        """Add the node of a case of one operator. Its free attributes are chosen here."""
        free = {} if self.op.startswith(CONTRIB) else self.free_attributes()
        self.nodes(self.op, outputs, *inputs, **(free | attributes))

    def with_axes(self, op: str, x: str, axes: Sequence[int] | None, **attributes: Any) -> str:
        """Add a node that takes its axes as an attribute in older opsets, and as an input in newer ones."""
        if self.is_attribute("axes", op):
            return self.node(op, x, axes=axes, **attributes)
        if axes is None or op == self.op:
            return self.node(op, x, self.parameter(f"axes{len(self.steps) or ''}", axes), **attributes)
        return self.node(op, x, self.constant(f"axes{len(self.steps)}", axes, np.int64), **attributes)

    def shape_of(self, name: str) -> list[int]:
        """Return the shape of a tensor that a node computes."""
        graph = shape_inference.infer_shapes(self.program(whole=True).skeleton).graph
        shape = next((dimensions(v.type) for v in (*graph.value_info, *graph.output) if v.name == name), None)
        if shape is None or not all(isinstance(size, int) and size > 0 for size in shape):
            raise WorkbenchError(f"The shape of {name!r} does not follow from these choices.")
        return [int(size) for size in shape]

    def program(self, whole: bool = False) -> Program:
        """Return the model, whose outputs have no types yet. Unless it is `whole`, its weights lie beside it."""
        model, weights = ModelProto(ir_version=10 if self.opset > 20 else 8), {}
        graph, read = model.graph, {name for step in self.steps for name in step.inputs}
        graph.name = self.op.rpartition(".")[2]
        model.opset_import.add(domain="", version=self.opset)
        if any(step.op.startswith(CONTRIB) for step in self.steps):
            model.opset_import.add(domain=CONTRIB, version=1)
        for name, x in ((name, x) for name, x in self.tensors.items() if name in read):
            if name not in self.constants:
                graph.input.add(name=name, type=type_of(x, sized=True))
            elif is_weight(x) and not whole:
                weights[name] = x
            else:
                graph.initializer.append(numpy_helper.from_array(x, name))
        for at, step in enumerate(self.steps):
            domain, _, op = step.op.rpartition(".")
            name = f"{op.lower()}{at}"
            graph.node.append(helper.make_node(op, step.inputs, step.outputs, name, None, domain or None))
            graph.node[-1].attribute.extend(map(helper.make_attribute, step.attributes, step.attributes.values()))
        for name in self.outputs:
            graph.output.add(name=name)
        return Program(model, weights, "of a case")

    def computed(self) -> tuple[Interpreter, Values]:
        """Return the model's interpreter, and the value of each of its inputs and of each node's outputs."""
        cpu = Interpreter(graph := graph_of(self.program()))
        feed = {name: self.tensors[name] for name in graph.inputs}
        return cpu, feed | cpu.run(graph.nodes, feed, graph.producer)

    def specimen(self) -> Specimen:
        cpu, golden = self.computed()
        steps, tensors, result = self.steps, dict(self.tensors), joined(golden[self.outputs[0]])
        if self.type == QDQ and not any(step.op.endswith("uantizeLinear") for step in steps):
            quantized(self, golden)
            cpu, golden = self.computed()
        for info in cpu.graph.program.skeleton.graph.output:
            info.type.CopyFrom(type_of(golden[info.name], sized=True))
        if not all(map(is_finite, golden.values())) and all(map(is_finite, tensors.values())):
            self.leave_open(OUT_OF_RANGE)
        facts = facts_of(steps, tensors, self.constants, self.chooser.made, result)
        # The notes stand before the other facts, so that conditions prefer them, and they keep their own values.
        facts = (_defaults(self.op, self.opset) if len(steps) == 1 else {}) | self.notes | facts | self.notes
        layers = find_layers(cpu.graph)
        logged = {name: golden[name] for name in (*cpu.graph.inputs, *(n for x in layers for n in x.outputs))}
        return Specimen(cpu, layers, logged, self.chooser.seed, self.chooser.made, facts, self.left_open)


def is_finite(value: Any) -> bool:
    x = joined(value)
    return not is_float(x.dtype) or bool(np.isfinite(x).all())


@dataclass(frozen=True)
class Drawing:
    """Draws the cases of one subject with `build`. The type of a case is that of the first op's input at `operand`."""

    build: Callable[[OnnxSketch], object]
    ops: tuple[str, ...]
    operand: int = 0

    def __call__(self, chooser: Chooser, types: tuple[str, ...]) -> Specimen:
        self.build(sketch := OnnxSketch(chooser, types, self.ops, self.operand))
        return sketch.specimen()


def operators(
    names: str,
    build: Callable[[OnnxSketch], object],
    weight: int = 1,
    types: Sequence[str] = ALL_TYPES,
    qdq: bool = False,
    operand: int = 0,
) -> list[SweepSubject]:
    """Return a subject for each operator that this version of onnx has, in those of `types` that it takes."""
    found = []
    for op in names.split():
        own = tuple(name for name in types if (qdq or name != QDQ) and opsets_for((op,), name, operand))
        drawing, short = Drawing(build, (op,), operand), op.rpartition(".")[2]
        name = op if short != op and defs.has(short) else short
        found += [SweepSubject(name, (short,), own, drawing, build.__name__, weight)] if own else []
    return found


def pattern(
    name: str, ops: str, build: Callable[[OnnxSketch], object], weight: int = 2, types: Sequence[str] = FLOAT_TYPES
) -> SweepSubject:
    """Return the subject of a pattern that always has these operators."""
    own = tuple(kind for kind in types if opsets_for(tuple(ops.split()), kind, 0))
    return SweepSubject(
        name, tuple(ops.split()), own, Drawing(build, tuple(ops.split())), name, weight, is_pattern=True
    )


@cache
def opsets_for(ops: tuple[str, ...], dtype: str, operand: int) -> tuple[int, ...]:
    """Return the opsets that have these operators, the first of them for this type. Patterns need at least 13."""
    if ops[0].startswith(CONTRIB):
        return OPSETS[:1]
    newest = defs.onnx_opset_version()
    least = FIRST_QDQ_OPSET if dtype == QDQ or len(ops) > 1 else 0

    def fits(opset: int) -> bool:
        if not least <= opset <= newest or not all(defs.has(op, opset) for op in ops):
            return False
        schema = defs.get_schema(ops[0], opset)
        return not schema.deprecated and f"tensor({SCHEMA_NAMES.get(dtype, dtype)})" in schema.inputs[operand].types

    later = [opset for opset in range(max(OPSETS) + 1, newest + 1) if not defs.has(ops[0], max(OPSETS)) and fits(opset)]
    return tuple(filter(fits, OPSETS)) or tuple(later[:1])


@cache
def _defaults(op: str, opset: int) -> dict[str, Any]:
    """Return the facts of the attributes that a node leaves out."""
    attributes = {} if op.startswith(CONTRIB) else defs.get_schema(op, opset).attributes
    stated = {name: a.default_value for name, a in sorted(attributes.items()) if a.default_value.name}
    return {f"`{name}`": plain(helper.get_attribute_value(value)) for name, value in stated.items()}
