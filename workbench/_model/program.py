"""A model to compile, with its large weights beside it so that variants share them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import ModelProto, TensorProto, helper

from .._core.errors import WorkbenchError
from .model_format import ONNX, ModelFormat

PROTOBUF_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Program:
    """One variant of a model that a device compiles.

    `skeleton` is the model without the initializers in `weights`. `label` names the variant, for messages.
    With another `format` than ONNX, this is the twin of that model, or of its part between the same inputs and outputs.
    """

    skeleton: ModelProto
    weights: Mapping[str, np.ndarray]
    label: str = "as shipped"
    format: ModelFormat = ONNX

    def copy_skeleton(self) -> ModelProto:
        model = ModelProto()
        model.CopyFrom(self.skeleton)
        return model

    @cached_property
    def is_big(self) -> bool:
        """Whether the model is too large for one file."""
        return sum(weight.nbytes for weight in self.weights.values()) + self.skeleton.ByteSize() > PROTOBUF_LIMIT

    def complete(self) -> ModelProto:
        """Return a new model that includes its weights, or raise if it would be over 2 GB."""
        if self.is_big:
            raise WorkbenchError(
                "The model is over 2 GB, too large for the one ModelProto that a function device, tap(), remedy() and "
                "quantizing need. Compare it on a device given by name, or cut it with onnx.utils.extract_model."
            )
        model = self.copy_skeleton()
        for name, weight in self.weights.items():
            kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
            model.graph.initializer.add(name=name, data_type=kind, dims=weight.shape, raw_data=weight.tobytes())
        return model

    def exported(self) -> ModelProto | bytes:
        """Return the model in its own format: a new `ModelProto`, or the bytes of another format's file."""
        return self.format.export(self.skeleton, self.complete)

    def as_given(self) -> ModelProto | bytes:
        """Return the whole model in its own format, with no inputs for its variables."""
        return self.format.keeping_variables().export(self.skeleton, self.complete)

    def with_placeholders(self) -> ModelProto:
        """Return a new model whose weights have a type and a shape, but no values.

        Each weight is marked as external data, in a file of its own that is named after the weight's position.
        """
        model = self.copy_skeleton()
        for position, (name, weight) in enumerate(self.weights.items()):
            kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
            tensor = model.graph.initializer.add(name=name, data_type=kind, dims=weight.shape)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=str(position))
        return model

    def with_weights_as_inputs(self) -> ModelProto:
        """Return a new model in which the weights are graph inputs."""
        model = self.copy_skeleton()
        listed = {info.name for info in model.graph.input}
        for name, weight in self.weights.items():
            if name not in listed:
                kind = helper.np_dtype_to_tensor_dtype(weight.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, kind, weight.shape))
        return model
