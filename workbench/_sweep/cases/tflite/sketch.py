"""Draws TFLite models, and writes them as flatbuffers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._core.values import Values, joined
from ...._golden.interpreter import Interpreter
from ...._model.layers import find_layers, outputs_of
from ...._model.load import load_graph
from ...._model.tflite.edit import packed
from ...._model.tflite.flatbuffer import TfliteModel, schema
from ...._model.tflite.operators import COPYING
from ..choices import Chooser
from ..facts import facts_of
from ..onnx_sketch import is_finite
from ..qdq import Coding, coding_of
from ..sketch import CaseSketch, SketchNode
from ..specimen import OUT_OF_RANGE, QDQ, Specimen, SweepSubject

# The positions of each product's data and bias, and the axis of its weights' channels. The weights are input 1.
PRODUCTS = {"CONV_2D": (0, 2, 0), "DEPTHWISE_CONV_2D": (0, 2, 3), "FULLY_CONNECTED": (0, 2, 0)}
PRODUCTS |= {"TRANSPOSE_CONV": (2, 3, 0)}
# The format fixes the scale of these outputs, and their zero point in int8.
FIXED = {"SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0), "LOG_SOFTMAX": (1 / 16, 127)}
FIXED |= {"L2_NORMALIZATION": (1 / 128, 0)}
ONE_SCALE = COPYING | {"CONCATENATION", "REDUCE_MAX", "REDUCE_MIN"}
VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no earlier one
LAST_OLD_CODE = 127


class TfliteSketch(CaseSketch):
    """A sketch whose operator `op` is one of TFLite's builtins. The outputs' shapes must be stated."""

    def __init__(self, chooser: Chooser, types: Sequence[str], op: str) -> None:
        super().__init__(chooser, types)
        self.op = op
        self.results: dict[str, np.ndarray] = {}  # an empty array of each output's type and shape
        self._tables: list[str] = []
        self._codings: dict[str, Coding] = {}

    def emit(
        self,
        inputs: Sequence[str],
        *shapes: Sequence[int],
        op: str = "",
        table: str = "",
        dtypes: Sequence[Any] = (),
        **options: Any,
    ) -> str:
        """Add an operator, and return its first output. `table` names its options in the schema."""
        names = self.nodes(op or self.op, len(shapes), *inputs, **options)
        self.steps[-1].inputs = list(inputs)
        self._tables.append(table)
        for name, shape, dtype in zip(names, shapes, dtypes or [self.dtype] * len(shapes), strict=True):
            self.results[name] = np.empty(shape, dtype)
        return names[0]

    def integers(self, name: str, value: Any) -> str:
        return self.constant(name, value, np.int32)

    def specimen(self) -> Specimen:
        cpu, golden = self._computed()
        result = joined(golden[self.outputs[0]])
        if self.type == QDQ:
            self._quantize({**self.tensors, **golden})
            cpu, golden = self._computed()
        if not all(map(is_finite, golden.values())) and all(map(is_finite, self.tensors.values())):
            self.leave_open(OUT_OF_RANGE)
        facts = self.notes | facts_of(self.steps, self.tensors, self.constants, self.chooser.made, result)
        return Specimen(
            cpu, find_layers(cpu.graph), golden, self.chooser.seed, self.chooser.made, facts, self.left_open
        )

    def _computed(self) -> tuple[Interpreter, Values]:
        cpu = Interpreter(graph := load_graph(self._flatbuffer()))
        feed = {name: self.tensors[name] for name in graph.inputs}
        return cpu, feed | cpu.run(graph.nodes, feed, outputs_of(find_layers(graph)))

    def _quantize(self, floats: Values) -> None:
        """Give each float tensor a coding, as TFLite's converter would."""
        codes = self.pick("the type of the codes", ["int8", "int8", "uint8"])
        for step in self.steps:
            own = {n: x for n in (*step.inputs, *step.outputs) if n and (x := joined(floats[n])).dtype == np.float32}
            both = np.concatenate([x.ravel() for x in own.values()])
            for name, x in own.items():
                self._codings.setdefault(name, coding_of(both if step.op in ONE_SCALE else x, codes, symmetric=False))
            if step.op in FIXED:
                scale, zero = FIXED[step.op]
                zero += 128 * (codes == "uint8")
                self._codings[step.outputs[0]] = Coding(np.array(scale, np.float32), np.array(zero, codes))
            if step.op in PRODUCTS:
                self._quantize_product(step, own, codes)
        for name, coding in self._codings.items():
            if name in self.tensors:
                self.tensors[name] = coding.codes(self.tensors[name])
            else:
                self.results[name] = np.empty(self.results[name].shape, codes)

    def _quantize_product(self, step: SketchNode, floats: dict[str, np.ndarray], codes: str) -> None:
        (data, bias, axis), weights = PRODUCTS[step.op], step.inputs[1]
        if codes == "int8":
            by_channel = self.flag("the weights are quantized by channel")
            self._codings[weights] = coding_of(floats[weights], codes, True, axis if by_channel else None)
        if any(step.inputs[bias:]):
            scale = np.asarray(self._codings[step.inputs[data]].scale * self._codings[weights].scale)
            self._codings[step.inputs[bias]] = Coding(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None)

    def _flatbuffer(self) -> bytes:
        fields, arrays = schema(), self.tensors | self.results
        model = fields.ModelT(version=3, operatorCodes=[], buffers=[fields.BufferT()])
        graph, index = fields.SubGraphT(tensors=[], operators=[]), {name: at for at, name in enumerate(arrays)}
        for name, x in arrays.items():
            tensor = fields.TensorT(
                shape=list(x.shape), type=getattr(fields.TensorType, x.dtype.name.upper()), name=name
            )
            if name in self.constants:
                tensor.buffer = len(model.buffers)
                model.buffers.append(fields.BufferT(np.ravel(x).view(np.uint8)))
            if coding := self._codings.get(name):
                scale, zero = coding.scale.ravel().tolist(), coding.zero.ravel().tolist()
                tensor.quantization = fields.QuantizationParametersT(scale=scale, zeroPoint=zero)
                tensor.quantization.quantizedDimension = coding.axis or 0
            graph.tensors.append(tensor)
        for at, (step, table) in enumerate(zip(self.steps, self._tables, strict=True)):
            code = getattr(fields.BuiltinOperator, step.op)
            model.operatorCodes.append(
                fields.OperatorCodeT(min(code, LAST_OLD_CODE), None, VERSIONS.get(step.op, 1), code)
            )
            operator = fields.OperatorT(at, [index.get(n, -1) for n in step.inputs], [index[n] for n in step.outputs])
            if table:
                operator.builtinOptionsType = getattr(fields.BuiltinOptions, f"{table}Options")
                operator.builtinOptions = getattr(fields, f"{table}OptionsT")(**step.attributes)
            graph.operators.append(operator)
        graph.inputs = [index[name] for name in self.tensors if name not in self.constants]
        graph.outputs = [index[name] for name in self.outputs]
        return packed(TfliteModel(b"", model, ()), [graph], keeps_metadata=False)


@dataclass(frozen=True)
class TfliteDrawing:
    build: Callable[[TfliteSketch], object]
    op: str

    def __call__(self, chooser: Chooser, types: tuple[str, ...]) -> Specimen:
        self.build(sketch := TfliteSketch(chooser, types, self.op))
        return sketch.specimen()


def builtins(names: str, build: Callable[[TfliteSketch], object], types: str, weight: int = 1) -> list[SweepSubject]:
    """Return a subject for each operator. In `names`, ONNX's name for the like of it may follow a colon."""
    ops = [tuple(entry.split(":")) for entry in names.split()]
    return [
        SweepSubject(own[0], own, tuple(types.split()), TfliteDrawing(build, own[0]), build.__name__, weight)
        for own in ops
    ]
