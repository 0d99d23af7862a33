"""What a runtime must offer to be a device. docs/plugins.md is the guide."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from onnx import ModelProto


class Runtime(Protocol):
    """What an entry point in the group `workbench.devices` returns, when it is called with the user's options.

    It lives in a child process. It raises `ImportError` if its library or its hardware is missing.

    Only `compile` is needed. These attributes are optional. The function that `compile` returns may have the first
    five too, which are then read after its first run.

    Attributes:
        version: a text for the report, such as "tract 0.23".
        precision: "float32", "tf32", "float16" or "bfloat16". Without it, the values tell.
        placement: "device" or "cpu" for the whole model, or a dict of those by node name.
        simulator: true if the results do not come from the real chip.
        note: a sentence for the summary, such as that the runtime's own default is another precision.
        static_shapes: true to get a model whose inputs have the feed's shapes, compiled again when these change.
        serialized: true to get the model as bytes, so that the child needs no `onnx` package.
        tflite: true to get the bytes of a .tflite file. Then it takes only TFLite models.
        compile_stream: with `tflite`, a method like `compile` whose function keeps the model's variables from one run
            to the next. Without it, each step's values of the variables are further inputs of the model.
        profile: a dict that says whether it dumps or quantizes, and which errors are its design.
        calibrate: a method that gets each calibration feed before the first compile, if its profile `quantizes`.
        open, close: methods that are called before the first compile and after the last run.
    """

    def compile(self, model: ModelProto) -> Callable[[dict[str, Any]], Mapping[str, Any] | Sequence[Any]]:
        """Return a function from the inputs by name to the graph's outputs: by name, or as a list in their order."""
