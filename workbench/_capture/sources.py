"""The interface of whatever gives layer outputs, such as a live device or a log, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._core.errors import WorkbenchError
from .._core.values import Value, Values
from .._inputs.dataset import InputSample
from .._logs.log import DeviceInfo, Sample
from .._model.graph import Graph


@dataclass(frozen=True)
class Untapped:
    """The outputs of up to two runs without taps. `refusal` is the device's error if it runs only with taps."""

    runs: tuple[Values, ...] = ()
    refusal: str = ""


@dataclass(frozen=True)
class DeviceRun:
    """The tensors that a device gave for one sample.

    A live device can repeat the tapped run (`again`), and also runs without taps. It does that while the layers are
    judged, so `untapped` may have to wait.
    """

    tensors: Values
    origin: DeviceInfo
    untapped: Callable[[], Untapped] = Untapped
    again: Callable[[], Values] | None = None

    @property
    def shipped(self) -> tuple[Values, ...]:
        return self.untapped().runs

    @property
    def refusal(self) -> str:
        return self.untapped().refusal

    def outputs(self, graph: Graph) -> dict[str, Value]:
        """Return the model's outputs: those of the first untapped run, if there is one."""
        given = {**self.tensors, **(self.shipped[0] if self.shipped else {})}
        return {name: given[name] for name in graph.outputs if name in given}


@dataclass(frozen=True)
class Capture:
    """One sample, its golden values, and what the device gave for it."""

    item: InputSample
    golden: Values
    run: DeviceRun


class Source(ABC):
    """An open device or log. `taps` are the tensors that it gives, and `notes` are for the summary."""

    taps: frozenset[str]
    notes: list[str]

    @abstractmethod
    def items(self) -> Iterator[InputSample]:
        """Return the samples to run."""

    @abstractmethod
    def run_sample(self, index: int, feed: Values, golden: Values) -> DeviceRun:
        """Return the device's tensors for one of them."""

    def record(self) -> Iterator[tuple[Sample, DeviceInfo]]:
        """Run each sample on a live device, without golden values."""
        raise WorkbenchError("record() needs a live device, and this is a log. Open it with read_log().")
