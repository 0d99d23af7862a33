"""Turns the `device` and `precision` arguments of the public functions into a device."""

from collections.abc import Mapping
from typing import Any

from .._core.errors import WorkbenchError, listing
from . import registry
from .base import Device
from .function import FunctionDevice


def split_precision(device: Any, precision: str | None, options: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Return the precision to judge at, and the device's options.

    For a device that takes `precision=`, it is a request: the device then says what it made of it.
    """
    if precision is not None and registry.takes_precision(device):
        return None, options | {"precision": precision}
    return precision, options


def live_device(device: Any, options: Mapping[str, Any]) -> Device | None:
    """Return the device that a name, a function or a device stands for, or None for anything else."""
    if isinstance(device, str):
        return registry.named(device, options)
    refuse_options(options)
    if isinstance(device, Device):
        return device
    return FunctionDevice(getattr(device, "__name__", type(device).__name__), device) if callable(device) else None


def refuse_options(options: Mapping[str, Any]) -> None:
    """Raise if there are options, for a device that is not given by its name."""
    if options:
        raise WorkbenchError(
            f"Unknown option {listing(options)}. Only a device given by name takes options of its own here."
        )
