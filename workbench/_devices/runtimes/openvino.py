"""Intel's OpenVINO runtime."""

from dataclasses import dataclass
from typing import Any

from onnx import ModelProto

from ..._core.errors import WorkbenchError, choices
from ..._logs.log import DeviceInfo
from ..._model.program import Program
from ..process.python_host import HostedDevice

HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}


@dataclass(frozen=True, kw_only=True)
class OpenVinoDevice(HostedDevice):
    """`precision` is a request. The run is judged at the precision that OpenVINO reports back."""

    target: str = "CPU"
    precision: str = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        if str(self.precision) not in HINTS:
            raise WorkbenchError(f"OpenVINO has no precision {self.precision!r}. {choices(self.precision, HINTS)}")

    @property
    def static_shapes(self) -> bool:
        return "NPU" in str(self.target)

    @property
    def advice(self) -> str:
        return "Install openvino and the target's driver, or pass python= with an interpreter that has them."

    def settings(self) -> dict[str, Any]:
        config = {"INFERENCE_PRECISION_HINT": HINTS[self.precision]}
        return {"runtime": "openvino", "target": str(self.target), "config": config}

    def without_weights(self, program: Program) -> ModelProto:
        return program.with_weights_as_inputs()

    def origin(self, program: Program, facts: dict[str, Any]) -> DeviceInfo:
        on_cpu = {"CPU" in name and self.target != "CPU" for name in facts["hardware"]}
        place = "unknown" if len(on_cpu) != 1 else "cpu" if True in on_cpu else "device"
        precision = next((name for name, hint in HINTS.items() if hint == facts["precision"]), None)
        placement = {node.name: place for node in program.skeleton.graph.node}
        return DeviceInfo(
            self.name, f"{facts['runtime']} on {', '.join(facts['hardware'])}", False, precision, placement
        )
