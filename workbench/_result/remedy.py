"""The remedy that users get from `Comparison.remedy`."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from onnx import ModelProto

from .._core.errors import WorkbenchError, choices, listing
from .._devices.base import Device
from .._devices.rknn_graph import names_in_file
from .._devices.rknn_usual_names import usual_names
from .._io.paths import PathLike
from .._model.graph import Graph
from .._report.text import count, printable

TOOLS = ("onnxruntime", "tensorrt", "tensorrt-10", "rknn")
STOPPED = "Stopped before the end. This is the best model so far, and it may miss the goal."
Result = TypeVar("Result")  # always `Comparison`, whose module imports this one


@dataclass(frozen=True)
class Request:
    """The arguments of `Comparison.remedy`, unchecked."""

    sqnr_db: Any
    metric: Any
    at_least: Any
    at_most: Any
    allow: Any
    budget: Any


@dataclass(frozen=True)
class Remedy(Generic[Result]):
    """A change that makes the model work, and the `comparison` that confirms it. docs/remedies.md has the members.

    `layers` are kept in float or, if they are also in `on_cpu`, on the CPU. `nodes` adds what is fused to them, and
    `tensors` are their outputs. `taps` are outputs that were added to `model`, to block a bad fusion. `changes` are the
    steps that keep layers on the NPU. `device` runs `model` as the comparison did. A `partial` remedy was stopped, and
    may miss its goal.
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
    in_8_bits: tuple[str, ...] = ()
    partial: bool = False
    is_float16: bool = False
    _graph: Graph | None = field(default=None, repr=False, compare=False)  # the model that `nodes` are in
    _unnamed: frozenset[str] = field(default=frozenset(), repr=False)  # nodes with no name in the user's file

    def settings(self, tool: str, rewritten: PathLike | None = None) -> Any:
        """Return the layers in the form that a tool takes: "onnxruntime", "tensorrt", "tensorrt-10" or "rknn".

        Args:
            tool: the vendor's tool. "tensorrt" is for `model`, and the others are for the float model.
            rewritten: for "rknn", the `.model` file of `hybrid_quantization_step1`, which has the toolkit's names.
        """
        if tool not in TOOLS:
            raise WorkbenchError(f"There are no settings for {tool!r}. {choices(tool, TOOLS)}")
        if self.in_8_bits:
            raise WorkbenchError(
                "No tool has one setting for weights in 8 bits. Use remedy.model, or remedy.in_8_bits."
            )
        if tool == "rknn":
            return self._for_rknn(rewritten)
        if rewritten is not None:
            raise WorkbenchError(f"Only 'rknn' needs a rewritten graph. Leave it out for {tool!r}.")
        if tool != "tensorrt" and (unnamed := [name for name in self.nodes if name in self._unnamed]):
            raise WorkbenchError(
                f"{tool!r} takes nodes by name, and in your file {listing(unnamed, 3)} have none of their own. Give "
                "the tool remedy.float_model, in which they have these, and list remedy.nodes. Or ship remedy.model."
            )
        if tool == "onnxruntime":
            return {"node_block_list" if self.is_float16 else "nodes_to_exclude": list(self.nodes)}
        if tool == "tensorrt" and self.on_cpu:
            raise WorkbenchError(
                f"This remedy keeps {listing(self.on_cpu, 3)} on the CPU, and TensorRT has no setting for that. Run "
                "remedy.model with remedy.device or, before TensorRT 11, try float32 with settings('tensorrt-10')."
            )
        if tool == "tensorrt":
            return ["--stronglyTyped"]
        types = ",".join(f"{name}:fp32" for name in self.nodes)
        flags = ["--precisionConstraints=obey", f"--layerPrecisions={types}", f"--layerOutputTypes={types}"]
        return flags if self.nodes else []

    def _for_rknn(self, rewritten: PathLike | None) -> dict[str, dict[str, str]]:
        assert self._graph
        graph, is_hybrid = self._graph, not self.on_cpu and not self.is_float16  # its NPU has no float32
        if rewritten is None:
            names = usual_names(graph, self.nodes, is_hybrid)
        else:
            names = names_in_file(graph, self.nodes, rewritten, is_hybrid)
        if is_hybrid:
            return {"custom_quantize_layers": dict.fromkeys(names, "float16")}
        return {"op_target": dict.fromkeys(names, "cpu")}

    def __repr__(self) -> str:
        in_float = [name for name in self.layers if name not in self.on_cpu]
        steps = list(self.changes)
        steps += [f"Keep {listing(in_float)} in float."] if in_float else []
        steps += [f"Keep {listing(self.on_cpu)} on the CPU."] if self.on_cpu else []
        outputs = "a graph output" if len(self.taps) == 1 else "graph outputs"
        steps += [f"Make {listing(self.taps)} {outputs}, which blocks the fusion."] if self.taps else []
        lines = [" ".join(steps), self._cost()] if steps else ["Nothing needs to change."] * (not self.partial)
        lead = "It gives" if self.partial else "Checked"
        return "\n".join([*[STOPPED] * self.partial, *map(printable, lines), f"{lead}: {self.comparison!r}"])

    def _cost(self) -> str:
        shares = f"{self.layer_share:.1%} of the layers and {self.arithmetic_share:.1%} of the arithmetic"
        moved = f"{count(len(self.layers), 'layer')} in float or off the NPU: {shares}."
        text = f"Cost: {moved}" if self.layers else "Cost: no layer and no arithmetic leaves the NPU."
        text = f"Cost: the model has {self.model.ByteSize():,} bytes." if self.in_8_bits and not self.layers else text
        if self.sqnr_db is None:
            return text
        text += f" The weakest output reaches an SQNR of {self.sqnr_db:.1f} dB."
        if self.is_float16:
            return text
        if self.held_out:
            return f"{text} It holds on {count(self.held_out, 'sample')} that did not calibrate here."
        return f"{text} The same samples calibrated the model, so confirm it on others."
