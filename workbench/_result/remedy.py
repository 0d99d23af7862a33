"""The remedy that users get from `Comparison.remedy`."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from onnx import ModelProto

from .._core.errors import WorkbenchError, choices, listing
from .._devices.base import Device
from .._report.text import count, printable

TOOLS = ("onnxruntime", "tensorrt", "rknn")
Result = TypeVar("Result")  # always `Comparison`, whose module imports this one


@dataclass(frozen=True)
class Remedy(Generic[Result]):
    """A change that makes the model work, and the `comparison` that confirms it. docs/remedies.md has the members.

    `layers` are kept in float or, if they are also in `on_cpu`, on the CPU. `nodes` adds what is fused to them, and
    `tensors` are their outputs. `taps` are outputs that were added to `model`, to block a bad fusion. `changes` are the
    steps that keep layers on the NPU. `device` runs `model` as the comparison did.
    """

    layers: tuple[str, ...]
    model: Any = field(repr=False)  # a ModelProto or, for a TFLite model, its bytes
    comparison: Result
    device: Device
    nodes: list[str]
    taps: tuple[str, ...] = ()
    sqnr_db: float | None = None
    changes: tuple[str, ...] = ()
    float_model: ModelProto | None = None
    held_out: int = 0
    layer_share: float = 0.0
    arithmetic_share: float = 0.0
    tensors: tuple[str, ...] = ()
    on_cpu: tuple[str, ...] = ()
    is_float16: bool = False

    def settings(self, tool: str) -> Any:
        """Return the layers in the form that a tool takes: "onnxruntime", "tensorrt" or "rknn"."""
        if tool == "onnxruntime":
            return {"node_block_list" if self.is_float16 else "nodes_to_exclude": list(self.nodes)}
        if tool == "tensorrt":
            types = ",".join(f"{name}:fp32" for name in self.nodes)
            flags = ["--precisionConstraints=obey", f"--layerPrecisions={types}", f"--layerOutputTypes={types}"]
            return flags if self.nodes else []
        if tool == "rknn" and (self.on_cpu or self.is_float16):  # its NPU has no float32
            return {"op_target": dict.fromkeys(self.tensors, "cpu")}
        if tool == "rknn":
            return {"custom_quantize_layers": dict.fromkeys(self.tensors, "float16")}
        raise WorkbenchError(f"There are no settings for {tool!r}. {choices(tool, TOOLS)}")

    def __repr__(self) -> str:
        in_float = [name for name in self.layers if name not in self.on_cpu]
        steps = list(self.changes)
        steps += [f"Keep {listing(in_float)} in float."] if in_float else []
        steps += [f"Keep {listing(self.on_cpu)} on the CPU."] if self.on_cpu else []
        outputs = "a graph output" if len(self.taps) == 1 else "graph outputs"
        steps += [f"Make {listing(self.taps)} {outputs}, which blocks the fusion."] if self.taps else []
        lines = [" ".join(steps), self._cost()] if steps else ["Nothing needs to change."]
        return "\n".join([*map(printable, lines), f"Checked: {self.comparison!r}"])

    def _cost(self) -> str:
        shares = f"{self.layer_share:.1%} of the layers and {self.arithmetic_share:.1%} of the arithmetic"
        moved = f"{count(len(self.layers), 'layer')} in float or off the NPU: {shares}."
        text = f"Cost: {moved}" if self.layers else "Cost: no layer and no arithmetic leaves the NPU."
        if self.sqnr_db is None:
            return text
        text += f" The weakest output reaches an SQNR of {self.sqnr_db:.1f} dB."
        if self.is_float16:
            return text
        if self.held_out:
            return f"{text} It holds on {count(self.held_out, 'sample')} that did not calibrate here."
        return f"{text} The same samples calibrated the model, so confirm it on others."
