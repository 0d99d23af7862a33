"""Intel's OpenVINO runtime."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

HINT = "INFERENCE_PRECISION_HINT"
HINTS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}

SCRIPT = """\
sys.modules["openvino.tools.ovc"] = None  # importing it sends telemetry
import openvino

compiled = openvino.Core().compile_model(MODEL, {target!r}, {config!r})


def run(feed):
    return compiled(list(feed.values()))[TENSOR]  # by position: OpenVINO renames some inputs
"""


class OpenVino:
    """OpenVINO on one `target`, with its properties in `options`.

    `precision` is a request: the run is judged at what OpenVINO reports back. It is float32 by default, except on an
    NPU, which has no float32 and keeps its own default.
    """

    serialized, maps_files, big_models = True, True, "inputs"  # OpenVINO takes external data only from files
    advice = "Install openvino and the target's driver, or pass python= with an interpreter that has them."

    def __init__(self, target: str = "CPU", precision: str | None = None, options: Mapping[str, Any] = {}) -> None:
        if not isinstance(options, Mapping):
            raise ValueError(f"options= is a dict of OpenVINO's properties, not {options!r}.")
        self.static_shapes = has_npu = "NPU" in str(target).replace("-NPU", "")  # "AUTO:-NPU" rules it out
        name, known = ("OpenVINO's NPU", ["float16", "default"]) if has_npu else ("OpenVINO", [*HINTS, "default"])
        if precision is None:
            precision = "default" if has_npu else "float32"
        if str(precision) not in known:
            raise ValueError(f"{name} has no precision {precision!r}. Choose from {', '.join(map(repr, known))}.")
        self.target, self.config = str(target), {HINT: HINTS[precision]} if precision in HINTS else {}
        self.config.update(
            {key: {True: "YES", False: "NO"}[x] if isinstance(x, bool) else str(x) for key, x in options.items()}
        )

    def open(self) -> None:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing it sends telemetry
        import openvino

        self._ops = getattr(openvino, "op", None) or importlib.import_module("openvino.runtime.op")  # before 2025
        self.core, self.version = openvino.Core(), f"openvino {openvino.get_version().split('-')[0]}"
        found = self.core.available_devices
        if self.target.split(":")[0].split(".")[0] not in ["AUTO", "HETERO", *(name.split(".")[0] for name in found)]:
            raise ImportError(f"OpenVINO finds no {self.target}, only {', '.join(found)}")

    def compile(self, model: bytes | str, weights: Mapping[str, np.ndarray] = {}) -> _Compiled:
        graph = self.core.read_model(model)
        for parameter in graph.get_parameters():
            for name in parameter.output(0).get_names() & weights.keys():
                parameter.output(0).replace(self._ops.Constant(weights[name], shared_memory=True).output(0))
                graph.remove_parameter(parameter)
        return _Compiled(self, self.core.compile_model(graph, self.target, self.config))

    def script(self, run: Any) -> str:
        return SCRIPT.format(target=self.target, config=self.config)


def _precision(get_property: Callable[[str], Any]) -> str | None:
    """Return the precision of a compiled model or of a target, if it tells."""
    hint = get_property(HINT).get_type_name() if HINT in get_property("SUPPORTED_PROPERTIES") else None
    return next((name for name in HINTS if HINTS[name] == hint), None)


class _Compiled:
    """A compiled model, with the precision and the hardware that OpenVINO chose for it."""

    def __init__(self, runtime: OpenVino, compiled: Any) -> None:
        self._request, used = compiled.create_infer_request(), compiled.get_property("EXECUTION_DEVICES")
        hardware = [used] if isinstance(used, str) else list(used)
        on_cpu = {"CPU" in name and runtime.target != "CPU" for name in hardware}
        self.version = f"{runtime.version} on {', '.join(hardware)}"
        self.placement = "unknown" if len(on_cpu) != 1 else "cpu" if True in on_cpu else "device"
        self.precision = _precision(compiled.get_property)
        default = _precision(partial(runtime.core.get_property, hardware[0])) if len(hardware) == 1 else None
        if default and self.precision and default != self.precision and HINT in runtime.config:
            self.note = (
                f"This run is in {self.precision}, but by default OpenVINO computes in {default} on {hardware[0]}. "
                'If your program sets no precision, test that with precision="default".'
            )

    def __call__(self, feed: dict[str, Any]) -> list[Any]:
        inputs = list(feed.values())  # by position: an input that a Dropout reads loses its name
        self._request.infer(inputs, share_outputs=True)
        tensors = self._request.output_tensors
        return [t.str_data if t.element_type.get_type_name() == "string" else t.data for t in tensors]
