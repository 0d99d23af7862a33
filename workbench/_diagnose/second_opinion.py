"""Asks another implementation whether it is the golden value that is wrong."""

from .._core.errors import ignoring_errors
from .._core.values import Value, joined, shape_of
from .._devices import registry
from .._judge.checks import Mismatch
from .._model.subgraph import part
from .onnx_reference import reference_value

ONNX = (
    "onnx.reference sides with the device, so ONNX Runtime's CPU kernel may be the wrong one",
    "onnx.reference gave no second opinion",
)
LITERT = (
    "LiteRT's reference kernels side with the device, so either they or Workbench's twin of the operator are wrong",
    "LiteRT's reference kernels gave no second opinion",
)


def second_opinion(mismatch: Mismatch) -> tuple[bool | None, str]:
    """Tell whether the other implementation gives the device's output, and return a clause that says so.

    The answer is None if it cannot run, or would take too long.
    """
    is_tflite = mismatch.replay.cpu.graph.program.tflite is not None
    agrees, is_silent = LITERT if is_tflite else ONNX
    if (other := _on_reference_kernels(mismatch) if is_tflite else reference_value(mismatch)) is None:
        return None, is_silent
    if shape_of(other) != shape_of(mismatch.actual) or joined(other).dtype != joined(mismatch.actual).dtype:
        return False, ""
    score = mismatch.floor.with_expected({mismatch.name: other}).score(mismatch.name, mismatch.actual)
    return (True, agrees) if score.status == "ok" else (False, "")


def _on_reference_kernels(mismatch: Mismatch) -> Value | None:
    replay = mismatch.replay
    program = part(replay.cpu.graph, replay.inputs, {mismatch.name: mismatch.expected}, "cut down to one layer")
    with (
        ignoring_errors("LiteRT cannot run the layer"),
        registry.device("litert", kernels="reference").open() as compile,
    ):
        return compile(program)(replay.inputs)[0].get(mismatch.name)
    return None
