"""TFLite as a model format."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from onnx import ModelProto

from ..model_format import InputCoding, ModelFormat, OperatorFacts
from ..taps import GIVEN
from ..types import dimensions
from .edit import edited
from .flatbuffer import Operator, TfliteModel


@dataclass(frozen=True, eq=False)
class TfliteFormat(ModelFormat):
    """One .tflite model."""

    name = "TFLite"
    suffix = ".tflite"
    has_twin = channels_last = rounds_twice = True
    reference_kernels: ClassVar[tuple[str, Mapping[str, Any]]] = "litert", {"kernels": "reference"}

    model: TfliteModel

    def export(self, skeleton: ModelProto, complete: Callable[[], ModelProto]) -> bytes:
        shapes, own = {info.name: dimensions(info.type) for info in skeleton.graph.input}, self.own_tensors()
        stand_ins = {name: name.removesuffix(GIVEN) for name in shapes if name not in own}
        return edited(self.model, shapes, [info.name for info in skeleton.graph.output], stand_ins)

    def own_tensors(self) -> Collection[str]:
        return {tensor.name for tensor in self.model.main.tensors}

    def other_signatures(self) -> Collection[str]:
        others = (signature for signature in self.model.stored.signatureDefs or () if signature.subgraphIndex)
        return [(signature.signatureKey or b"").decode(errors="replace") for signature in others]

    def operator_facts(self) -> Mapping[str, OperatorFacts]:
        return {op.outputs[0].name: _facts(op) for op in self.model.main.operators if op.outputs}

    def input_coding(self, name: str) -> InputCoding | None:
        coded = (t for t in self.model.main.inputs if t.name == name and t.is_quantized and not t.is_per_channel)
        return next((InputCoding(np.asarray(t.scale), np.asarray(t.zero), np.dtype(t.dtype)) for t in coded), None)


def _facts(operator: Operator) -> OperatorFacts:
    weights = {tensor.name: tensor.data for tensor in operator.inputs if tensor and tensor.data is not None}
    return OperatorFacts(getattr(operator.options, "__dict__", {}), weights)
