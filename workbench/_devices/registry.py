"""Finds devices by name: the built-in ones, any execution provider, and plugins."""

import inspect
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._core.errors import WorkbenchError, choices, listing
from .._core.profile import MNN, QUALCOMM, TENSORRT, VERISILICON, DeviceProfile
from .base import Device
from .c_backends.native import NativeDevice
from .c_backends.riscv import RvvDevice, ShlDevice
from .cpu import CpuDevice
from .declared_profile import declared_profile
from .process.agent import installed_plugins
from .process.python_host import HostedDevice
from .runtimes.iree import Iree
from .runtimes.litert import LiteRt
from .runtimes.mnn import Mnn
from .runtimes.ncnn import Ncnn
from .runtimes.openvino import OpenVino
from .runtimes.ort_provider import CPU, SUFFIX, OrtProvider
from .runtimes.qnn import Qnn
from .runtimes.rknn import Rknn
from .runtimes.vitisai import VitisAi
from .runtimes.vsinpu import VsiNpu
from .runtimes.webgpu import WebGpu
from .simulators.devices import DpuSimulator, VsiSimulator

# Workbench's own options for every runtime in a child process. They are not passed on to it.
CHILD_OPTIONS = ("timeout", "via", "python")


@dataclass(frozen=True)
class BuiltIn:
    """One row of `DEVICES`. `factory` is a `Device` class or a runtime, and `fixed` are options that it always gets."""

    kind: str
    factory: type
    fixed: Mapping[str, Any] = field(default_factory=dict)
    profile: DeviceProfile | None = None  # that of a runtime which declares none itself

    @property
    def options(self) -> list[str]:
        own = [name for name in inspect.signature(self.factory).parameters if name not in ("name", *self.fixed)]
        return own if issubclass(self.factory, Device) else [*CHILD_OPTIONS, *own]

    def takes(self, option: str) -> bool:
        """Tell whether it has the option. A runtime that passes any settings on to its tool checks those itself."""
        return option in self.options or inspect.getfullargspec(self.factory).varkw is not None


DEVICES = {
    "cpu": BuiltIn("provider", OrtProvider, {"provider": CPU, "options": {}, "library": None, "hardware": None}),
    "cuda": BuiltIn("provider", OrtProvider, {"provider": "CUDAExecutionProvider"}),
    "tensorrt": BuiltIn("provider", OrtProvider, {"provider": "TensorrtExecutionProvider"}, TENSORRT),
    "qnn": BuiltIn("provider", Qnn, profile=QUALCOMM),
    "vitisai": BuiltIn("provider", VitisAi),
    "vsinpu": BuiltIn("provider", VsiNpu, profile=VERISILICON),
    "webgpu": BuiltIn("provider", WebGpu),
    "openvino": BuiltIn("runtime", OpenVino),
    "litert": BuiltIn("runtime", LiteRt),
    "ncnn": BuiltIn("runtime", Ncnn),
    "mnn": BuiltIn("runtime", Mnn, profile=MNN),
    "iree": BuiltIn("runtime", Iree),
    "vsi-sim": BuiltIn("simulator", VsiSimulator),
    "dpu-sim": BuiltIn("simulator", DpuSimulator),
    "rknn-sim": BuiltIn("simulator", Rknn),
    "native": BuiltIn("backend", NativeDevice),
    "rvv": BuiltIn("backend", RvvDevice),
    "shl": BuiltIn("backend", ShlDevice),
}
ALIASES = {
    "QNNExecutionProvider": "qnn",
    "VitisAIExecutionProvider": "vitisai",
    "VSINPUExecutionProvider": "vsinpu",
    "WebGpuExecutionProvider": "webgpu",
}

# Kinds of hardware, which are one letter from "cpu" and do not mean it.
HARDWARE = {
    "gpu": ("cuda", "tensorrt", "openvino", "litert", "webgpu"),
    "npu": ("qnn", "vitisai", "vsinpu", "openvino", "vsi-sim", "dpu-sim", "rknn-sim"),
    "dpu": ("vitisai", "dpu-sim"),
    "tpu": tuple(DEVICES),
}


def device(name: str, **options: Any) -> Device:
    """Return a device to pass to `compare` or `record`. `devices()` lists the names, docs/devices.md the options."""
    return named(name, options)


def named(name: str, options: Mapping[str, Any]) -> Device:
    """Return the device of that name. With `python=` or `via=`, it may be a plugin that is installed only there."""
    if row := built_in(name):
        return _built_in_device(name, row, options)
    plugins = installed_plugins()
    if not isinstance(name, str) or not (name in plugins or options.get("python") or options.get("via")):
        raise WorkbenchError(f"Unknown device {name!r}. {_suggestion(name, plugins)}")

    def refuse(value: object) -> str:
        raise WorkbenchError(f"The options of {name!r} go to another process as JSON, which cannot hold {value!r:.60}.")

    child, own = _split_options(options, refuse)
    advice: dict[str, Any] = {} if name in plugins else {"advice": _suggestion(name, plugins)}
    return HostedDevice(name=name, entry=plugins.get(name, ""), options=own, **child, **advice)


def built_in(name: object) -> BuiltIn | None:
    if not isinstance(name, str):
        return None
    if row := DEVICES.get(ALIASES.get(name, name)):
        return row
    is_provider = name.endswith(SUFFIX) and name.isidentifier()
    return BuiltIn("provider", OrtProvider, {"provider": name}) if is_provider else None


def is_device_name(name: object) -> bool:
    return isinstance(name, str) and (built_in(name) is not None or name in installed_plugins())


def takes_precision(name: object) -> bool:
    """Tell whether `precision=` goes to the device. For a plugin, the child process decides what to do with it."""
    return "precision" in row.options if (row := built_in(name)) else is_device_name(name)


def _built_in_device(name: str, row: BuiltIn, options: Mapping[str, Any]) -> Device:
    for option in options:
        if option == "providers":
            raise WorkbenchError("There is no option providers=. Pass the first of them as the device, by its name.")
        if not row.takes(option):
            raise WorkbenchError(f"Unknown option {option!r} for device {name!r}. {choices(option, row.options)}")
    if issubclass(row.factory, Device):
        make: Callable[..., Device] = row.factory
        return make(name=name, **options)
    child, own = _split_options({**options, **row.fixed}, str)
    if name == "cpu" and not child:
        return CpuDevice(name)
    try:
        runtime: Any = row.factory(**own)
    except ValueError as error:
        raise WorkbenchError(str(error)) from error
    entry = f"{row.factory.__module__.rpartition('.')[2]}:{row.factory.__name__}"
    profile = row.profile or declared_profile(name, getattr(runtime, "profile", {}))
    return HostedDevice(
        name=name, entry=entry, options=own, built_in=runtime, known_profile=profile, advice=runtime.advice, **child
    )


def _split_options(options: Mapping[str, Any], other: Callable[[object], str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the child's options, and the runtime's as JSON values. `other` converts what JSON cannot hold."""

    def plain(value: object) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        return dict(value) if isinstance(value, Mapping) else other(value)

    child = {key: options[key] for key in CHILD_OPTIONS if options.get(key) is not None}
    own = {key: value for key, value in options.items() if key not in CHILD_OPTIONS}
    try:
        return child, json.loads(json.dumps(own, default=plain))
    except (TypeError, ValueError) as error:
        raise WorkbenchError(f"A device's options go to another process as JSON, and these cannot: {error}.") from error


def _suggestion(name: object, plugins: Mapping[str, str]) -> str:
    meant = HARDWARE.get(str(name).lower().partition(":")[0])
    offer = f"Choose from {listing(meant, len(meant))}." if meant else choices(name, [*DEVICES, *plugins])
    return f"{offer} Any …{SUFFIX}, or the path of a log, works too."
