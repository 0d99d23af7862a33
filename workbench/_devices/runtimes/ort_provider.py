"""Any ONNX Runtime execution provider, built in or plugin."""

from __future__ import annotations

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import ort_caches, ort_wheels

SUFFIX = "ExecutionProvider"
CPU = "CPUExecutionProvider"
TAKE_DYNAMIC_SHAPES = (CPU, "CUDAExecutionProvider")
NEED_CUDA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
# The wheels that take the plain one's place, and those that go beside it.
WHEELS = {
    **dict.fromkeys(NEED_CUDA, "onnxruntime-gpu"),
    "DmlExecutionProvider": "onnxruntime-directml",
    "MIGraphXExecutionProvider": "onnxruntime-migraphx",
}
PACKAGES = {
    CPU: "onnxruntime",
    "NvTensorRTRTXExecutionProvider": "onnxruntime-ep-nv-tensorrt-rtx",
    "OpenVINOExecutionProvider": "onnxruntime-ep-openvino",
    "QNNExecutionProvider": "onnxruntime-qnn",
    "WebGpuExecutionProvider": "onnxruntime-ep-webgpu",
}
WARNING = 2  # the log severity at which a provider says why it takes no node

SCRIPT = """\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

ort.disable_telemetry_events()
{session}


def run(feed):
    return session.run([TENSOR], feed)[0]
"""
CPU_SESSION = "session = ort.InferenceSession(MODEL, providers=[({provider!r}, {options!r})])"
PLUGIN_SESSION = """\
provider, settings = {provider!r}, ort.SessionOptions()
options = {{key: os.path.expanduser(value) for key, value in {options!r}.items()}}
library, providers = os.path.expanduser({library!r}), [(provider, options)]
if library or provider not in ort.get_available_providers():
    plugin = None if library else __import__({plugin!r})
    ort.register_execution_provider_library(provider, library or plugin.get_library_path())
    if options.get("backend_type") == "htp" and plugin:
        del options["backend_type"]
        options["backend_path"] = plugin.get_qnn_htp_path()
    found = [d for d in ort.get_ep_devices() if d.ep_name == provider]
    settings.add_provider_for_devices([{choice}], options)
    providers = None
elif provider in {need_cuda!r} and hasattr(ort, "preload_dlls"):
    ort.preload_dlls()
session = ort.InferenceSession(MODEL, settings, providers)"""


class OrtProvider:
    """One provider. `options` go to it as they are. `library` is the file of a plugin that has no Python package.

    `hardware` chooses among a plugin's devices: by its position, or as "cpu", "gpu" or "npu".
    """

    serialized, big_models = True, "external"
    path_options: tuple[str, ...] = ()

    def __init__(
        self,
        provider: str,
        options: Mapping[str, Any] = {},
        library: str | None = None,
        hardware: int | str | None = None,
    ) -> None:
        if not isinstance(hardware, (int, str, type(None))):
            raise ValueError(f"hardware= is a position, or 'cpu', 'gpu' or 'npu', not {hardware!r}.")
        if not isinstance(options, Mapping):
            raise ValueError(f"options= is a dict of {provider}'s options, not {options!r}.")
        if not isinstance(library, (str, type(None))):
            raise ValueError(f"library= is the path of a plugin, not {library!r}.")
        self.provider, self.library, self._wanted = provider, library, hardware
        self.options = {key: str(value) for key, value in options.items()}
        package = PACKAGES.get(provider, f"a build of ONNX Runtime with {provider}")
        is_listed = package.startswith("onnxruntime-")
        self.plugin = package.replace("-", "_") if is_listed else f"onnxruntime_ep_{provider[: -len(SUFFIX)].lower()}"
        self.static_shapes = provider not in TAKE_DYNAMIC_SHAPES
        self.precision = "float32" if provider == CPU else None
        self.advice = f"Install {package} and its drivers, or pass python= with an interpreter that has it."
        if provider in WHEELS:
            self.advice = (
                f"It needs its drivers and libraries, and {WHEELS[provider]} in an environment of its own, whose "
                "interpreter you pass as python=. Beside the plain onnxruntime, the two would overwrite each other."
            )

    def open(self) -> None:
        import onnxruntime as ort

        ort.disable_telemetry_events()
        ort.set_default_logger_severity(WARNING)
        self.ort, self.version, self.providers = ort, f"onnxruntime {ort.__version__}", ort.get_available_providers()
        self.package: Any = None
        self._cache = ort_caches.cache_folder(self.provider, self.options)
        is_plugin = self.library or self.provider not in self.providers
        if self._wanted is not None and not is_plugin:
            raise ValueError(f"hardware= is for a plugin. The built-in {self.provider} takes its choice in options=")
        self.hardware = [self._chosen(self._register_plugin())] if is_plugin else []
        if self.provider in NEED_CUDA and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # or the libraries that pip installed are not found

    def compile(self, model: bytes, weights: Mapping[str, np.ndarray] = {}) -> _Session:
        return _Session(self, model, weights)

    def session_options(self, model: bytes, weights: Mapping[str, np.ndarray]) -> dict[str, str]:
        """Return the provider's options for one model."""
        if self._cache is None:
            return self.options
        key = ort_caches.content_key((self.version, sorted(self.options.items())), model, weights)
        return {**self.options, **ort_caches.use_folder(self.provider, os.path.join(self._cache, f"workbench-{key}"))}

    def script_options(self, simulator: bool) -> dict[str, str]:
        """Return the options with which the user's own script gets the same device, and no cached model."""
        cache = ort_caches.CACHES.get(self.provider)
        return {key: x for key, x in self.options.items() if not cache or key not in (cache.option, *cache.switches)}

    def script(self, run: Any) -> str:
        options = self.script_options(run.simulator)
        options = {key: run.path(value) if key in self.path_options else value for key, value in options.items()}
        wanted = str(self._wanted or 0)
        choice = (
            f"found[{wanted}]"
            if wanted.isdigit()
            else f"next(d for d in found if d.device.type.name == {wanted.upper()!r})"
        )
        facts = {
            "library": run.path(self.library or ""),
            "plugin": self.plugin,
            "choice": choice,
            "need_cuda": NEED_CUDA,
        }
        session = (CPU_SESSION if self.provider == CPU else PLUGIN_SESSION).format(
            provider=self.provider, options=options, **facts
        )
        return SCRIPT.format(session=session)

    def _register_plugin(self) -> list[Any]:
        """Load the provider's library, and return the hardware that it finds."""
        absent = f"{self.version} in {sys.executable} has only {', '.join(self.providers)}"
        try:
            self.package = None if self.library else importlib.import_module(self.plugin)
        except ImportError as error:
            if error.name != self.plugin:  # it is installed, and lacks something itself
                raise
            if clash := ort_wheels.clash(self.ort):
                raise RuntimeError(f"{absent}. {clash}\nThen restart Python") from None
            raise ImportError(absent) from None
        if not hasattr(self.ort, "register_execution_provider_library"):
            raise ImportError(f"{absent}, and is too old for plugins")
        path = os.path.abspath(os.path.expanduser(self.library)) if self.library else self.package.get_library_path()
        self.ort.register_execution_provider_library(self.provider, path)
        hardware = [device for device in self.ort.get_ep_devices() if device.ep_name == self.provider]
        if not hardware:
            raise ImportError(f"the plugin for {self.provider} finds no hardware that it can use")
        return hardware

    def _chosen(self, hardware: list[Any]) -> Any:
        """Return the wanted one of a plugin's devices. If it has several, the summary says which was used."""
        names = [f"{found.device.vendor} {found.device.type.name}".strip() for found in hardware]
        listed, wanted = ", ".join(f"{at}: {name}" for at, name in enumerate(names)), str(self._wanted or 0).upper()
        at = next((at for at, found in enumerate(hardware) if wanted in (str(at), found.device.type.name)), None)
        if at is None:
            raise ValueError(f"{self.provider} has no hardware={self._wanted!r}. It has {listed}")
        self.version += f" on {names[at]}" if len(hardware) > 1 else ""
        if len(hardware) > 1 and self._wanted is None:
            self.note = f"{self.provider} has several devices ({listed}), and the first ran. Choose with hardware=."
        return hardware[at]


class _Session:
    """A compiled model. `placement` is known after its first run."""

    def __init__(self, runtime: OrtProvider, model: bytes, weights: Mapping[str, np.ndarray]) -> None:
        ort, self._provider = runtime.ort, runtime.provider
        self.placement: str | dict[str, str] | None = None
        options, settings = ort.SessionOptions(), runtime.session_options(model, weights)
        options.log_severity_level = WARNING
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._profiles = None
        if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):  # before 1.24, only a profile tells
            self._profiles = tempfile.TemporaryDirectory()
            options.enable_profiling, options.profile_file_prefix = True, os.path.join(self._profiles.name, "profile")
        self._weights = lend_weights(ort, options, weights, big=True) if weights else []
        if runtime.hardware:
            options.add_provider_for_devices(runtime.hardware, settings)
        providers = None if runtime.hardware else [(self._provider, settings)]
        self._session = ort.InferenceSession(model, options, providers, enable_fallback=0)
        self._session.disable_fallback()
        if self._provider not in self._session.get_providers():
            raise ImportError(f"{self._provider} is installed but did not load")

    def __call__(self, feed: dict[str, Any]) -> list[Any]:
        outputs = self._session.run(None, feed)
        if self.placement is None:
            on_cpu = "device" if self._provider == CPU else "cpu"
            where = {name: on_cpu if ep == CPU else "device" for name, ep in self._node_providers().items()}
            places = set(where.values()) or {on_cpu}
            self.placement = places.pop() if len(places) == 1 else where  # nodes that were fused away ran there too
        return outputs

    def _node_providers(self) -> dict[str, str]:
        if self._profiles is None:
            parts = self._session.get_provider_graph_assignment_info()
            return {node.name: part.ep_name for part in parts for node in part.get_nodes()}
        with self._profiles, open(self._session.end_profiling(), encoding="utf-8") as file:
            events = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
        return {event["name"][: -len("_kernel_time")]: event["args"]["provider"] for event in events}


def lend_weights(ort: Any, options: Any, weights: Mapping[str, np.ndarray], big: bool) -> list[Any]:
    """Give a session the weights that `Program.with_placeholders` left out. Keep the result as long as the session.

    A recent ONNX Runtime reads them where they are. Packing would copy them after all, so a big model goes without.
    """
    if big:
        options.add_session_config_entry("session.disable_prepacking", "1")
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):
        values = [ort.OrtValue.ortvalue_from_numpy(weight) for weight in weights.values()]
        options.add_external_initializers(list(weights), values)
        return values
    files = [np.ravel(weight).view(np.uint8) for weight in weights.values()]
    if files:
        names, sizes = [str(position) for position in range(len(files))], [file.size for file in files]
        options.add_external_initializers_from_files_in_memory(names, files, sizes)
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    return files
