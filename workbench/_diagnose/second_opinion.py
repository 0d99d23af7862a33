"""Asks another implementation whether it is the golden value that is wrong."""

from .._core.errors import ignoring_errors
from .._core.values import Value, joined, shape_of
from .._devices import registry
from .._devices.base import Device
from .._judge.checks import Mismatch
from .._model.subgraph import part
from .onnx_reference import reference_value

ONNX_AGREES = "onnx.reference sides with the device, so ONNX Runtime's CPU kernel may be the wrong one"
KERNELS_AGREE = (
    "{}'s reference kernels side with the device, so either they or Workbench's twin of the operator are wrong"
)


def second_opinion(mismatch: Mismatch) -> tuple[bool | None, str]:
    """Tell whether the other implementation gives the device's output, and return a clause that says so.

    The answer is None if it cannot run, or would take too long.
    """
    own = mismatch.replay.cpu.graph.program.format
    if own.reference_kernels:
        other = _on_device(mismatch, registry.named(*own.reference_kernels))
        who, agrees = f"{own.name}'s reference kernels", KERNELS_AGREE.format(own.name)
    else:
        other, who, agrees = reference_value(mismatch), "onnx.reference", ONNX_AGREES
    if other is None:
        return None, f"{who} gave no second opinion"
    if shape_of(other) != shape_of(mismatch.actual) or joined(other).dtype != joined(mismatch.actual).dtype:
        return False, ""
    score = mismatch.floor.with_expected({mismatch.name: other}).score(mismatch.name, mismatch.actual)
    return (True, agrees) if score.status == "ok" else (False, "")


def _on_device(mismatch: Mismatch, device: Device) -> Value | None:
    replay = mismatch.replay
    program = part(replay.cpu.graph, replay.inputs, {mismatch.name: mismatch.expected}, "cut down to one layer")
    with ignoring_errors("The reference kernels cannot run the layer"), device.open() as compile:
        return compile(program)(replay.inputs)[0].get(mismatch.name)
    return None
