"""Keeps a device open, and starts it again after a crash."""

from contextlib import ExitStack
from types import TracebackType

from .._devices.base import Device, Launched


class OpenDevice:
    """A context manager for an open device. After `discard`, the next use opens it anew."""

    def __init__(self, device: Device) -> None:
        self.device, self._stack = device, ExitStack()

    def __enter__(self) -> "OpenDevice":
        self._launched = self._stack.enter_context(self.device.launch())
        self._is_open = True
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._stack.__exit__(kind, error, trace)

    @property
    def launched(self) -> Launched:
        if not self._is_open:
            self.__enter__()
        return self._launched

    def discard(self, crash: BaseException) -> None:
        """Close the device after it crashed. Its programs are lost."""
        self._is_open = False
        self._stack.__exit__(type(crash), crash, crash.__traceback__)
