"""What a `device` or `reference=` argument stands for: a live device, or a log that was made earlier."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._devices.base import Device
from .._inputs.dataset import Dataset
from .._inputs.steps import Steps
from .._logs.log import Log
from .._model.graph import Graph
from .._model.layers import Layer, outputs_of
from .chunked_run import ChunkedRun
from .compile_cache import CompileCache
from .live_source import LiveSource
from .log_source import LogSource
from .reference import LiveReference, LogReference
from .restart import OpenDevice
from .sources import Source
from .stepping import SteppingSource

OWN_COMPILER = (
    "The device's tool rewrites and quantizes each model anew, so no remedy can be checked here. Keep the faulty "
    "layers on the CPU, or in float, with the tool's own settings, and compare again."
)


class Target(ABC):
    """Where the tensors to judge come from. It holds no resource until it is opened."""

    device: Device | None
    """The device that can run other models and inputs. A log has none."""
    why_no_device = "A log cannot be run again, so no remedy can be checked. Compare on the live device."

    @property
    def quantizes(self) -> bool:
        """Whether it needs samples to quantize a float model with."""
        return False

    def calibrated(self, samples: Dataset) -> "Target":
        """Return the target that quantizes with these samples."""
        return self

    @abstractmethod
    def sample_count(self, inputs: Dataset | None) -> int | None:
        """Return the number of samples, if that is known before they are read."""

    @abstractmethod
    def open_source(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> AbstractContextManager[Source]:
        """Open it to get the outputs of the `chosen` layers."""

    def open_reference(
        self, graph: Graph, layers: Sequence[Layer]
    ) -> AbstractContextManager[LiveReference | LogReference]:
        """Open it to take the place of the CPU."""
        raise WorkbenchError("This device cannot be a reference while it runs. Pass the log that record() makes of it.")


@dataclass(frozen=True)
class LiveTarget(Target):
    """A target that is a device, which runs the model now."""

    device: Device

    def sample_count(self, inputs: Dataset | None) -> int | None:
        return inputs.total if inputs else 1

    @contextmanager
    def open_source(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> Iterator[LiveSource]:
        with OpenDevice(self.device) as opened:
            opened.launched.send_weights(graph.program)
            cache = CompileCache(opened, layers)
            source = SteppingSource if isinstance(inputs, Steps) else LiveSource
            yield source(graph, chosen, cache, inputs, ChunkedRun(graph, layers, cache, budget))

    @contextmanager
    def open_reference(self, graph: Graph, layers: Sequence[Layer]) -> Iterator[LiveReference]:
        with OpenDevice(self.device) as opened:
            yield LiveReference(graph, CompileCache(opened, layers))


@dataclass(frozen=True)
class LogTarget(Target):
    """A target that is a log made earlier."""

    log: Log
    device: None = None

    def sample_count(self, inputs: Dataset | None) -> int:
        return len(self.log.samples)

    def open_source(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        chosen: Sequence[Layer],
        inputs: Dataset | None,
        budget: MemoryBudget,
    ) -> AbstractContextManager[LogSource]:
        return nullcontext(LogSource(graph, layers, outputs_of(chosen), self.log, inputs, budget))

    def open_reference(self, graph: Graph, layers: Sequence[Layer]) -> AbstractContextManager[LogReference]:
        return nullcontext(LogReference(graph, self.log))
