"""The interface of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeAlias

from .._core.profile import DeviceProfile
from .._core.values import Value, Values
from .._logs.log import DeviceInfo
from .._model.program import Program

# A run gives the graph's outputs, and their origin with a placement for each node that the device can tell.
Outputs: TypeAlias = tuple[dict[str, Value], DeviceInfo]
Run: TypeAlias = Callable[[Values], Outputs]
Compile: TypeAlias = Callable[[Program], Run]


def notes_on(program: Program) -> tuple[str, ...]:
    """Return the notes of a device that runs the program as an ONNX model."""
    text = (
        f"This device takes no {program.format.suffix} file, so it ran Workbench's translation of the model into ONNX."
    )
    return (text,) if program.format.has_twin else ()


class Launched:
    """A device that is open, or will be soon. One in a child process works in the background, and others when asked."""

    def __init__(self, compile: Compile, forget: Callable[[], None] = lambda: None) -> None:
        self._compile, self._forget = compile, forget

    def wait(self) -> None:
        """Return when the device is open, or raise why it cannot be opened."""

    def profile(self) -> DeviceProfile:
        """Return the profile that the open device declares."""
        return DeviceProfile()

    def takes_tflite(self) -> bool:
        """Tell whether the open device runs TFLite models in place of ONNX."""
        return False

    def forget(self) -> None:
        """Free the programs and the weights of the last model."""
        self._forget()

    def calibrate(self, samples: Iterable[Values]) -> None:
        """Give the device's compiler the samples to quantize with."""

    def send_weights(self, program: Program) -> None:
        """Begin to give the device the weights that its programs will need."""

    def compile(self, program: Program) -> Run:
        return self._compile(program)

    def start(self, run: Run, feed: Values) -> Callable[[], Outputs]:
        """Begin a run, and return a function that waits for its outputs. Call that before any other run."""
        return partial(run, feed)


class Device(ABC):
    """A description of a device, from `workbench.device`. It holds no resource until it is opened."""

    name: str

    @property
    def static_shapes(self) -> bool:
        """Whether programs must be fixed to the shapes of their inputs."""
        return False

    @property
    def compiles_cheaply(self) -> bool:
        """Whether it pays to free a program that will hardly be needed again."""
        return False

    @property
    def has_host(self) -> bool:
        """Whether the user's own code feeds the runtime and reads it."""
        return False

    @property
    def profile(self) -> DeviceProfile | None:
        """What is known of the device. It is None for a plugin, which declares that only once it is open."""
        return DeviceProfile(self.name)

    @abstractmethod
    def open(self) -> AbstractContextManager[Compile]:
        """Start the device. A program replaces the last one with the same label, and all share their weights."""

    @contextmanager
    def launch(self) -> Iterator[Launched]:
        """Like `open`, but it may return before the device is ready."""
        with self.open() as compile:
            yield Launched(compile)
