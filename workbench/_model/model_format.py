"""The interface of a model's file format, and ONNX's own.

ONNX is the one graph that is judged. A model of another format is translated into its twin, an ONNX model with the same
tensors. Taps and parts are made on the twin, and `export` carries them over to the model's own format.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from onnx import ModelProto


class OperatorFacts(NamedTuple):
    """An operator's attributes and weights, as its own file has them."""

    attributes: Mapping[str, Any]
    weights: Mapping[str, np.ndarray]


class InputCoding(NamedTuple):
    """The one scale and zero point of an integer input."""

    scale: np.ndarray
    zero: np.ndarray
    dtype: np.dtype


class Variable(NamedTuple):
    """What a model keeps from step to step: the twin's input for it, the tensor with its next value, and its first."""

    before: str
    after: str
    first: np.ndarray


class ModelFormat:
    """ONNX. An instance of a subclass holds one model of another format."""

    name: ClassVar[str] = "ONNX"
    suffix: ClassVar[str] = ".onnx"
    has_twin: ClassVar[bool] = False
    channels_last: ClassVar[bool] = False  # whether pictures and feature maps are NHWC, and not NCHW
    rounds_twice: ClassVar[bool] = False  # whether its integer kernels round after their product and after their shift
    # The name and the options of the device that has the format's reference kernels. ONNX's need no device.
    reference_kernels: ClassVar[tuple[str, Mapping[str, Any]] | None] = None

    variables: tuple[Variable, ...] = ()  # those that the twin takes as inputs
    keeps_variables: bool = False  # whether the runtime keeps them, so that the exported model has no such inputs

    @property
    def has_variables(self) -> bool:
        """Whether the model keeps values inside itself from one run to the next."""
        return False

    def keeping_variables(self) -> "ModelFormat":
        """Return the format for a runtime that keeps the variables itself."""
        return self

    def are_steps(self, inputs: Collection[str]) -> bool:
        """Tell whether a log with inputs of these names was recorded in steps, so that it holds the variables too."""
        return False

    def export(self, skeleton: ModelProto, complete: Callable[[], ModelProto]) -> ModelProto | bytes:
        """Return the model with the inputs and the outputs of `skeleton`. `complete` gives that with its weights."""
        return complete()

    def is_whole(self, skeleton: ModelProto) -> bool:
        """Tell whether a program of a twin has the model's own inputs and outputs, and perhaps taps."""
        return False

    def own_tensors(self) -> Collection[str]:
        """Return the twin's tensors that the model's own file has too."""
        return ()

    def other_signatures(self) -> Collection[str]:
        """Return the names of the file's further entry points, which the twin does not have."""
        return ()

    def operator_facts(self) -> Mapping[str, OperatorFacts]:
        """Return the facts of each of the twin's layers, by its name."""
        return {}

    def input_coding(self, name: str) -> InputCoding | None:
        """Return how an input is quantized, if the file states that beside its graph."""
        return None


ONNX = ModelFormat()
