"""TFLite as a model format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from onnx import ModelProto

from ..model_format import InputCoding, ModelFormat, OperatorFacts, Variable
from ..taps import GIVEN
from ..types import dimensions
from .edit import edited
from .flatbuffer import Operator, TfliteModel, signatures
from .variables import BEFORE, has_variables, with_inputs_for


@dataclass(frozen=True, eq=False)
class TfliteFormat(ModelFormat):
    """One .tflite model. Its files take the `variables` as inputs, unless the runtime `keeps_variables` itself."""

    name = "TFLite"
    suffix = ".tflite"
    has_twin = channels_last = rounds_twice = True
    reference_kernels: ClassVar[tuple[str, Mapping[str, Any]]] = "litert", {"kernels": "reference"}

    model: TfliteModel
    variables: tuple[Variable, ...] = ()
    keeps_variables: bool = False

    def export(self, skeleton: ModelProto, complete: Callable[[], ModelProto]) -> bytes:
        shapes, model = {info.name: dimensions(info.type) for info in skeleton.graph.input}, self.model
        if self.keeps_variables:
            shapes = {tensor.name: shapes[tensor.name] for tensor in model.main.inputs}
        elif self.variables:
            model = self._with_inputs
        own = {tensor.name for tensor in model.main.tensors}
        stand_ins = {name: name.removesuffix(GIVEN) for name in shapes if name not in own}
        return edited(model, shapes, [info.name for info in skeleton.graph.output], stand_ins)

    def is_whole(self, skeleton: ModelProto) -> bool:
        inputs, outputs = ({info.name for info in ends} for ends in (skeleton.graph.input, skeleton.graph.output))
        own = {tensor.name for tensor in self.model.main.inputs} | {variable.before for variable in self.variables}
        return inputs == own and outputs >= {tensor.name for tensor in self.model.main.outputs}

    def own_tensors(self) -> Collection[str]:
        return {tensor.name for tensor in self.model.main.tensors}

    @property
    def has_variables(self) -> bool:
        return has_variables(self.model)

    def keeping_variables(self) -> "TfliteFormat":
        return replace(self, keeps_variables=bool(self.variables))

    def are_steps(self, inputs: Collection[str]) -> bool:
        own = self.own_tensors()
        return any(name not in own and name.removesuffix(BEFORE) in own for name in inputs)

    def other_signatures(self) -> Collection[str]:
        return [key for key, subgraph in signatures(self.model).items() if subgraph]

    def operator_facts(self) -> Mapping[str, OperatorFacts]:
        return {op.outputs[0].name: _facts(op) for op in self.model.main.operators if op.outputs}

    def input_coding(self, name: str) -> InputCoding | None:
        inputs = (self._with_inputs if self.variables else self.model).main.inputs
        coded = (t for t in inputs if t.name == name and t.is_quantized and not t.is_per_channel)
        return next((InputCoding(np.asarray(t.scale), np.asarray(t.zero), np.dtype(t.dtype)) for t in coded), None)

    @cached_property
    def _with_inputs(self) -> TfliteModel:
        return with_inputs_for(self.model, [variable.before for variable in self.variables])


def _facts(operator: Operator) -> OperatorFacts:
    weights = {tensor.name: tensor.data for tensor in operator.inputs if tensor and tensor.data is not None}
    return OperatorFacts(getattr(operator.options, "__dict__", {}), weights)
