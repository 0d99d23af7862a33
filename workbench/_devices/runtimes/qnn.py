"""Qualcomm's HTP, through the QNN provider. On x86-64 Linux that is Qualcomm's simulator."""

from dataclasses import dataclass, replace
from typing import Any

from ..._logs.log import DeviceInfo
from ..._model.program import Program
from .ort_provider import ProviderDevice

SIMULATOR_HOST = ["Linux", "x86_64"]
SIMULATED_SOC = "60"


@dataclass(frozen=True, kw_only=True)
class QnnDevice(ProviderDevice):
    provider: str = "QNNExecutionProvider"

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        defaults = {"offload_graph_io_quantization": "0"}
        if "backend_path" not in self.options:
            defaults["backend_type"] = "htp"
        return settings | {"plugin": "onnxruntime_qnn", "options": defaults | settings["options"]}

    def program_options(self, program: Program, facts: dict[str, Any]) -> dict[str, str]:
        simulated = facts["system"] == SIMULATOR_HOST and "soc_model" not in self.options
        return {"soc_model": SIMULATED_SOC} if simulated else {}

    def portable_options(self, origin: DeviceInfo) -> dict[str, str]:
        return ({"soc_model": SIMULATED_SOC} if origin.simulator else {}) | self.settings()["options"]

    def origin(self, program: Program, facts: dict[str, Any]) -> DeviceInfo:
        origin = super().origin(program, facts)
        if "htp" not in str(self.options.get("backend_path") or self.options.get("backend_type", "htp")).lower():
            return origin
        return replace(origin, simulator=facts["system"] == SIMULATOR_HOST, precision="float16")
