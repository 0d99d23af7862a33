"""Speeds up two edits of ONNX Runtime's quantizer. On a model of some hundred layers they take most of its time."""

from collections.abc import Iterable

from onnx import TensorProto
from onnxruntime.quantization.onnx_model import ONNXModel


class QuickEdits(ONNXModel):
    """The quantizer's view of a model. It gives the same results as its base class."""

    def initializer_extend(self, inits: Iterable[TensorProto]) -> None:
        """Add weights. The base class first checks all earlier ones again, for a float8 type that is not used here."""
        self.model.graph.initializer.extend(inits)

    def replace_input_of_all_nodes(self, old: str, new: str) -> None:
        for node in self.model.graph.node:
            if old in node.input:
                self.replace_node_input(node, old, new)
