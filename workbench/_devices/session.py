"""Keeps a device open over many models, and starts it again after a crash."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from types import TracebackType

from .._core.errors import DeviceCrashed, DeviceLost
from .._core.profile import DeviceProfile
from .._core.values import Values
from .base import Device, Launched


class Session:
    """A context manager for an open device. `deaths` has the error of each time that it crashed or hung."""

    def __init__(self, device: Device) -> None:
        self.device, self.deaths = device, list[DeviceLost]()
        self._stack, self._is_used = ExitStack(), False
        self._launched: Launched | None = None
        self._calibration: Iterable[Values] | None = None
        self._hang: DeviceLost | None = None

    def __enter__(self) -> "Session":
        self._launched = self._stack.enter_context(self.device.launch())
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._launched = None
        self._stack.__exit__(kind, error, trace)

    @cached_property
    def profile(self) -> DeviceProfile:
        """The device's profile. A plugin declares its own in the child process, so this waits until that is open."""
        return self.device.profile or self.launched.profile()

    @property
    def launched(self) -> Launched:
        """The open device. One that hung is not opened again for the same model, since each hang costs a timeout."""
        if self._hang:
            raise DeviceLost(str(self._hang))
        if self._launched is None:
            self._launched = self._stack.enter_context(self.device.launch())
            self._launched.calibrate(self._calibration or ())
        return self._launched

    def begin_model(self) -> None:
        """Make the device forget the last model. Another one's weights may have the same names."""
        if self._calibration is not None:  # a compiler keeps its samples
            self.close()
        if self._launched and self._is_used:
            self._launched.forget()
        self._is_used, self._calibration, self._hang = True, None, None

    def calibrate(self, samples: Iterable[Values]) -> None:
        """Give the device's compiler the samples to quantize the model with."""
        self.launched.calibrate(samples)
        self._calibration = samples

    def close(self) -> None:
        """End the device's process. The next use starts a new one."""
        self.__exit__(None, None, None)

    def note_death(self, error: DeviceLost) -> None:
        """Close the device after it crashed or hung. Its programs are lost."""
        if not self._hang:
            self.deaths.append(error)
            self._hang = None if isinstance(error, DeviceCrashed) else error
            self.__exit__(type(error), error, error.__traceback__)
