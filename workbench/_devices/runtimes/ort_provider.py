"""Any ONNX Runtime execution provider, built in or plugin."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._core.errors import WorkbenchError
from ..._logs.log import DeviceInfo
from ..._model.program import Program
from ..process.agent import CPU
from ..process.python_host import HostedDevice

SUFFIX = "ExecutionProvider"
TAKE_DYNAMIC_SHAPES = (CPU, "CUDAExecutionProvider")
PACKAGES = {
    CPU: "onnxruntime",
    "CUDAExecutionProvider": "onnxruntime-gpu",
    "TensorrtExecutionProvider": "onnxruntime-gpu",
    "DmlExecutionProvider": "onnxruntime-directml",
    "QNNExecutionProvider": "onnxruntime-qnn",
    "WebGpuExecutionProvider": "onnxruntime-ep-webgpu",
}


@dataclass(frozen=True, kw_only=True)
class ProviderDevice(HostedDevice):
    """`options` go to the provider as they are. `library` is the file of a plugin that has no Python package."""

    provider: str
    options: Mapping[str, Any] = field(default_factory=dict)
    library: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.options, Mapping):
            raise WorkbenchError(f"options= is a dict of {self.provider}'s options, not {self.options!r}.")
        if not isinstance(self.library, str | os.PathLike | None):
            raise WorkbenchError(f"library= is the path of a plugin, not {self.library!r}.")

    @property
    def static_shapes(self) -> bool:
        return self.provider not in TAKE_DYNAMIC_SHAPES

    @property
    def advice(self) -> str:
        package = PACKAGES.get(self.provider, f"a build of ONNX Runtime with {self.provider}")
        return f"Install {package} and its drivers, or pass python= with an interpreter that has it."

    def settings(self) -> dict[str, Any]:
        return {
            "runtime": "onnxruntime",
            "provider": self.provider,
            "options": {key: str(value) for key, value in self.options.items()},
            "plugin": f"onnxruntime_ep_{self.provider.removesuffix(SUFFIX).lower()}",
            "library": self.library and os.fspath(self.library),
        }

    def origin(self, program: Program, facts: dict[str, Any]) -> DeviceInfo:
        names = {node.name for node in program.skeleton.graph.node}
        where = {name: "device" if self.provider == CPU or ep != CPU else "cpu" for name, ep in facts["nodes"].items()}
        placement = {_original(name, names): place for name, place in where.items() if name not in names}
        placement |= {name: place for name, place in where.items() if name in names}
        if len(places := set(where.values()) or {"device" if self.provider == CPU else "cpu"}) == 1:
            placement = dict.fromkeys(names, places.pop())  # nodes that were fused away ran there too
        return DeviceInfo(self.name, facts["runtime"], False, "float32" if self.provider == CPU else None, placement)


def _original(name: str, names: Collection[str]) -> str:
    """The node that ONNX Runtime made this one from. It appends to names: n0_token_1, n1/MatMulAddFusion."""
    stems = (name[: match.start()] for match in reversed(list(re.finditer("[_/]", name))))
    return next((stem for stem in stems if stem in names), "")
