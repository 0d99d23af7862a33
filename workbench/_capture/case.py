"""All that is to be compared: the model, where it runs, on what, and against what."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from onnx import ModelProto

from .._accuracy.bound import MetricBound
from .._accuracy.own_metric import Metric
from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._core.precision import precision_named
from .._devices.base import Device
from .._golden.interpreter import Interpreter
from .._inputs.dataset import Dataset
from .._inputs.labels import Labels
from .._logs.encodings import Encoding
from .._logs.log import Log
from .._model.graph import Graph, is_quantized
from .._model.layers import Layer, Selection, find_layers
from .._model.program import Program
from .._pytorch.module import TorchModule

# A layer, a cause, and perhaps the lowest SQNR in decibels at which the fault is still accepted.
Known: TypeAlias = tuple[str, str] | tuple[str, str, float]
MAX_PROBES = 40


@dataclass(frozen=True, eq=False)
class Case:
    """One comparison, as its checked arguments. It holds no open device, so it can be changed, sent and run again."""

    graph: Graph  # the model to judge
    source: Device | Log
    samples: Dataset | None  # a log may hold its own
    reference: Device | Log | None = None  # what takes the CPU's place
    original: Graph | None = None  # the float model that `graph` came from
    ancestors: tuple[TorchModule | Graph, ...] = ()  # what `original`, or else `graph`, was made from; oldest first
    calibration: Dataset | None = None
    quantized: ModelProto | Program | None = None  # `graph`, if it was quantized or recovered here
    integer_type: str = ""  # the device's own, if `graph` was recovered and may have the other sign
    encodings: Mapping[str, Encoding] = field(default_factory=dict)  # until a quantized model has taken them in
    has_steps: bool = False
    selection: Selection = None
    precision: str | None = None
    strict: bool = False
    metric: Metric | None = None
    bound: MetricBound | None = None
    labels: Labels | None = None
    judges_worst_only: bool = False  # the other samples give only their outputs
    accepted: Sequence[Known] = ()
    max_probes: int = MAX_PROBES
    memory: float = math.inf
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        precision_named(self.precision)
        if self.metric is not None and not callable(self.metric):
            raise WorkbenchError(f"metric= is a function of expected and actual outputs, not {self.metric!r}.")
        if not isinstance(self.max_probes, int) or self.max_probes < 0:
            raise WorkbenchError(f"max_probes= is a count of compiles, not {self.max_probes!r}.")

    @cached_property
    def layers(self) -> list[Layer]:
        return find_layers(self.graph)

    @cached_property
    def cpu(self) -> Interpreter:
        return Interpreter(self.graph, self.strict, MemoryBudget(self.memory))

    @property
    def sample_count(self) -> int | None:
        """The number of samples, if that is known before they are read."""
        if isinstance(self.source, Log):
            return len(self.source.samples)
        return self.samples.total if self.samples else None

    @property
    def can_take_scales(self) -> bool:
        """Whether there is a file of scales, and a float ONNX model to quantize with it."""
        return bool(self.encodings) and not is_quantized(self.graph) and not self.graph.program.format.has_twin

    @property
    def has_seeded_inputs(self) -> bool:
        return bool(self.samples and self.samples.is_seeded)
