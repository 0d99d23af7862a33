"""ONNX Runtime's WebGPU provider, on a GPU or on a software Vulkan driver."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .ort_provider import OrtProvider

DRIVER, ALLOW_SOFTWARE = "VK_ICD_FILENAMES", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
SOFTWARE_DRIVERS = ("swiftshader", "lvp_icd")  # parts of the file names of Chromium's and Mesa's


class WebGpu(OrtProvider):
    """The WebGPU provider. `driver` is the JSON file of the Vulkan driver to use, in place of the system's."""

    def __init__(
        self,
        options: Mapping[str, Any] = {},
        library: str | None = None,
        hardware: int | str | None = None,
        driver: str | None = None,
    ) -> None:
        super().__init__("WebGpuExecutionProvider", options, library, hardware)
        if not isinstance(driver, (str, type(None))):
            raise ValueError(f"driver= is the path of a Vulkan driver's JSON file, not {driver!r}.")
        self.driver = driver
        self.advice = "It needs onnxruntime-ep-webgpu, and a GPU or a software Vulkan driver's JSON file as driver=."

    def open(self) -> None:
        if self.driver and not os.path.isfile(os.path.expanduser(self.driver)):
            raise ValueError(f"there is no Vulkan driver at {self.driver}")
        os.environ.update(_environment(os.path.expanduser(self.driver or os.environ.get(DRIVER, ""))))
        super().open()
        self.simulator = _is_software(os.environ.get(DRIVER, "")) or any(
            found.device.type.name == "CPU" for found in self.hardware
        )
        if self.package:
            self.version += f", WebGPU plugin {self.hardware[0].ep_metadata.get('version', '')}"

    def script(self, run: Any) -> str:
        variables = _environment(run.path(self.driver or ("" if run.on_board else os.environ.get(DRIVER, ""))))
        lines = (f"os.environ.setdefault({name!r}, os.path.expanduser({x!r}))\n" for name, x in variables.items())
        return "".join(lines) + super().script(run)


def _is_software(driver: str) -> bool:
    return bool(driver) and all(any(part in file for part in SOFTWARE_DRIVERS) for file in driver.split(os.pathsep))


def _environment(driver: str) -> dict[str, str]:
    """Return the variables that make the provider use this driver."""
    return {**({DRIVER: driver} if driver else {}), **({ALLOW_SOFTWARE: "1"} if _is_software(driver) else {})}
