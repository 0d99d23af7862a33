"""Qualcomm's HTP, through the QNN provider. On x86-64 Linux that is Qualcomm's simulator."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from .ort_provider import OrtProvider

SIMULATOR_HOST = ("Linux", "x86_64")
SIMULATED_SOC = {"soc_model": "60"}


class Qnn(OrtProvider):
    def __init__(
        self, options: Mapping[str, Any] = {}, library: str | None = None, hardware: int | str | None = None
    ) -> None:
        super().__init__("QNNExecutionProvider", options, library, hardware)
        backend = {} if "backend_path" in self.options else {"backend_type": "htp"}
        self.options = {"offload_graph_io_quantization": "0", **backend, **self.options}
        self._on_simulator_host = (platform.system(), platform.machine()) == SIMULATOR_HOST
        if "htp" in (self.options.get("backend_path") or self.options.get("backend_type", "htp")).lower():
            self.simulator, self.precision = self._on_simulator_host, "float16"

    def session_options(self, model: bytes, weights: Mapping[str, np.ndarray]) -> dict[str, str]:
        options = self.script_options(self._on_simulator_host)
        if hasattr(self.package, "get_qnn_htp_path") and options.get("backend_type") == "htp":
            del options["backend_type"]
            options["backend_path"] = self.package.get_qnn_htp_path()
        return options

    def script_options(self, simulator: bool) -> dict[str, str]:
        return {**(SIMULATED_SOC if simulator else {}), **self.options}
