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


class ModelFormat:
    """ONNX. An instance of a subclass holds one model of another format."""

    name: ClassVar[str] = "ONNX"
    suffix: ClassVar[str] = ".onnx"
    has_twin: ClassVar[bool] = False
    channels_last: ClassVar[bool] = False  # whether pictures and feature maps are NHWC, and not NCHW
    rounds_twice: ClassVar[bool] = False  # whether its integer kernels round after their product and after their shift
    # The name and the options of the device that has the format's reference kernels. ONNX's need no device.
    reference_kernels: ClassVar[tuple[str, Mapping[str, Any]] | None] = None

    def export(self, skeleton: ModelProto, complete: Callable[[], ModelProto]) -> ModelProto | bytes:
        """Return the model with the inputs and the outputs of `skeleton`. `complete` gives that with its weights."""
        return complete()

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
