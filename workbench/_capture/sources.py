"""The interface of whatever gives layer outputs, such as a live device or a log, and what it gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from .._core.values import Value, Values
from .._devices.base import Outputs
from .._inputs.dataset import InputSample
from .._logs.log import DeviceInfo
from .._model.graph import Graph
from .._model.layers import Layer


class Ability(Enum):
    """What a source may be able to do, beyond giving each sample's tensors once."""

    REPEAT = auto()  # run a sample again with the same compiled program
    UNTAPPED = auto()  # run the model as shipped
    OTHER_PROGRAMS = auto()  # compile other taps, parts or models, and compute as before


@dataclass(frozen=True)
class Untapped:
    """The outputs of up to two runs without taps. `refusal` is the device's error if it runs only with taps."""

    runs: tuple[Values, ...] = ()
    refusal: str = ""


@dataclass(frozen=True)
class DeviceRun:
    """The tensors that a device gave for one sample.

    A live device can repeat the tapped run (`again`), and also runs without taps. It does that while the layers are
    judged, so `untapped` may have to wait. `inputs` are those that the device's tool changed before it ran the model.
    """

    tensors: Values
    origin: DeviceInfo
    untapped: Callable[[], Untapped] = Untapped
    again: Callable[[], Values] | None = None
    inputs: Values = field(default_factory=dict)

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
    """An open device or log.

    `taps` are the tensors that it gives, and `notes` are for the summary. `lacks` says, for each ability that it does
    not have, why not. `unsupported` has the device's error for each layer that it cannot run.
    `other_inputs` are the samples that a log holds with other values than the given ones.
    """

    taps: frozenset[str]
    notes: list[str]
    lacks: Mapping[Ability, str]
    unsupported: Mapping[Layer, str] = {}
    other_inputs: Sequence[InputSample] = ()

    @abstractmethod
    def items(self) -> Iterator[InputSample]:
        """Return the samples to run."""

    @abstractmethod
    def run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        """Return the device's tensors for one of them. Without `golden`, the untapped model is not run."""

    def start_shipped(self, item: InputSample) -> Callable[[], DeviceRun]:
        """Begin a run of which only the model's outputs are needed, and return a function that waits for it."""
        return partial(self.run_sample, item, None)

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        """Run a sample again with taps and, if asked, as shipped. Each program first runs the `earlier` samples."""
        raise NotImplementedError(self.lacks[Ability.REPEAT])

    def probe(self, feed: Values, golden: Values | None, untapped: Container[str], runs: int) -> list[Values]:
        """Compile without the `untapped` taps, and return each run's outputs. The last run has the other taps too."""
        raise NotImplementedError(self.lacks[Ability.OTHER_PROGRAMS])

    def run_part(self, feed: Values, like: Values) -> Outputs:
        """Compile and run the part of the model that computes the tensors of `like` from those of `feed`."""
        raise NotImplementedError(self.lacks[Ability.OTHER_PROGRAMS])
