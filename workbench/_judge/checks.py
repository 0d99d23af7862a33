"""The result of checking one tensor, in a form that can be merged over samples."""

from dataclasses import dataclass, replace

from .._core.metrics import Metrics
from .._core.values import Value
from .._model.regions import Region
from .noise_floor import NoiseFloor
from .replay import Replay
from .score import Score


@dataclass(frozen=True)
class Mismatch:
    """An output that is off its floor, with the tensors that are needed to explain it."""

    floor: NoiseFloor
    name: str
    actual: Value
    golden: Value

    @property
    def replay(self) -> Replay:
        return self.floor.replay

    @property
    def expected(self) -> Value:
        return self.floor.replay.expected[self.name]


@dataclass(frozen=True, eq=False)
class TensorCheck:
    """The result of checking one tensor, on one or more samples.

    Metrics are summed over the samples. The other fields are those of the worst one. Only a failed check keeps tensors,
    in `mismatch`.
    """

    region: Region
    name: str
    sample: int
    score: Score
    accumulated: Metrics
    local: Metrics
    in_steps: bool = False
    mismatch: Mismatch | None = None
    note: str = ""
    blank: bool = False  # one value throughout, and not the right one
    within_a_step: bool = False  # a float output whose error one step in the quantized inputs could explain
    later: bool = False  # wrong only after a first run that was right
    only_tapped: bool = False  # the outputs after it are wrong with taps, and right as shipped
    across_runs: tuple[str, str] | None = None  # the cause and the words, if further runs did not repeat the fault

    @property
    def failed(self) -> bool:
        return self.score.status in ("imprecise", "fault")

    def __add__(self, other: "TensorCheck") -> "TensorCheck":
        worst = other if other.score.order > self.score.order else self
        accumulated, local = self.accumulated + other.accumulated, self.local + other.local
        later, only_tapped = (
            self.later or other.later,
            all(c.only_tapped for c in (self, other) if c.score.status == "fault"),
        )
        return replace(
            worst, accumulated=accumulated, local=local, later=later, only_tapped=only_tapped and worst.only_tapped
        )
