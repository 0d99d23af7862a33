"""Devices by name."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._core.errors import WorkbenchError, choices, listing
from .base import Device
from .c_backends.native import NativeDevice
from .c_backends.riscv import RvvDevice, ShlDevice
from .cpu import CpuDevice
from .process.agent import CPU
from .process.remote_shell import Via
from .runtimes.openvino import OpenVinoDevice
from .runtimes.ort_provider import SUFFIX, ProviderDevice
from .runtimes.qnn import QnnDevice
from .runtimes.vitisai import VitisAiDevice
from .runtimes.vsinpu import VsiNpuDevice
from .simulators.devices import DpuSimulator, VsiSimulator


def _provider(provider: str) -> Callable[..., Device]:
    special = {kind.provider: kind for kind in (QnnDevice, VitisAiDevice, VsiNpuDevice)}
    return special.get(provider) or partial(ProviderDevice, provider=provider)


def _cpu(name: str, python: str | None = None, timeout: float | None = None, via: Via | None = None) -> Device:
    if python is None and timeout is None and via is None:
        return CpuDevice(name)
    limit = ProviderDevice.timeout if timeout is None else timeout
    return ProviderDevice(name=name, provider=CPU, python=python, timeout=limit, via=via)


DEVICES: dict[str, tuple[str, Callable[..., Device]]] = {
    "cpu": ("provider", _cpu),
    "cuda": ("provider", _provider("CUDAExecutionProvider")),
    "tensorrt": ("provider", _provider("TensorrtExecutionProvider")),
    "qnn": ("provider", QnnDevice),
    "vitisai": ("provider", VitisAiDevice),
    "vsinpu": ("provider", VsiNpuDevice),
    "openvino": ("runtime", OpenVinoDevice),
    "vsi-sim": ("simulator", VsiSimulator),
    "dpu-sim": ("simulator", DpuSimulator),
    "native": ("backend", NativeDevice),
    "rvv": ("backend", RvvDevice),
    "shl": ("backend", ShlDevice),
}
# Kinds of hardware, which are one letter from "cpu" and do not mean it.
HARDWARE = {
    "gpu": ("cuda", "tensorrt", "openvino"),
    "npu": ("qnn", "vitisai", "vsinpu", "openvino", "vsi-sim", "dpu-sim"),
    "dpu": ("vitisai", "dpu-sim"),
    "tpu": tuple(DEVICES),
}


def is_device_name(name: object) -> bool:
    return isinstance(name, str) and (name in DEVICES or (name.endswith(SUFFIX) and name.isidentifier()))


def options_of(name: Any) -> list[str]:
    parameters = inspect.signature(_maker(name)).parameters if is_device_name(name) else ()
    return [option for option in parameters if option not in ("name", "provider")]


def _maker(name: str) -> Callable[..., Device]:
    return DEVICES[name][1] if name in DEVICES else _provider(name)


def device(name: str, **options: Any) -> Device:
    """A device to pass to `compare` or `record`. `devices()` lists the names, and docs/devices.md the options."""
    return named(name, options)


def named(name: str, options: Mapping[str, Any]) -> Device:
    if not is_device_name(name):
        meant = HARDWARE.get(str(name).lower().partition(":")[0])
        offer = f"Choose from {listing(meant, len(meant))}." if meant else choices(name, DEVICES)
        raise WorkbenchError(f"Unknown device {name!r}. {offer} Any …{SUFFIX}, or the path of a log, works too.")
    for option in options:
        if option not in options_of(name):
            raise WorkbenchError(f"Unknown option {option!r} for device {name!r}. {choices(option, options_of(name))}")
    return _maker(name)(name=name, **options)
