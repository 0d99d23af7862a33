"""The result of checking one tensor, in a form that can be merged over samples."""

import math
from dataclasses import dataclass, field, replace

from .._core.metrics import Metrics
from .._core.status import ACCUSED
from .._core.thresholds import MAX_RELATIVE_RMS
from .._core.values import Value
from .._model.regions import Region
from .noise_floor import NoiseFloor
from .replay import Replay
from .score import Score

# The cause and the words for a layer that is wrong only after a first run that was right.
LATER = "state", "it was right on the first run and is wrong on a later one, so something changed its weights or state"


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

    @property
    def matches_cpu(self) -> bool:
        """Whether it is a `reference=` that departs from the CPU, and not the device."""
        floor = self.floor.with_expected(self.replay.computed)
        return floor.score(self.name, self.actual).status == "ok" != floor.score(self.name, self.expected).status


@dataclass(frozen=True, eq=False)
class ScoredTensor:
    """The score of a tensor that a region computes, on the worst sample. Only a failed check keeps tensors.

    `metrics` has the error that was scored, on that sample alone.
    """

    region: Region
    name: str
    sample: int
    score: Score
    metrics: Metrics = field(default_factory=Metrics, kw_only=True)
    mismatch: Mismatch | None = field(default=None, kw_only=True)
    # The cause and the words, if the fault is not the same on each run.
    across_runs: tuple[str, str] | None = field(default=None, kw_only=True)

    def excess_over(self, other: "ScoredTensor") -> float:
        """Return how many times worse this is than `other`, by score or by largest error. It is 0 unless gross."""
        own = self.metrics
        is_gross = not own.size or own.error_share > MAX_RELATIVE_RMS or own.largest > own.expected_rms
        if self.score.status != "fault" or not is_gross:
            return 0.0
        pairs = (self.score.ratio, other.score.ratio), (own.largest, other.metrics.largest)
        return max((a / b if b else math.inf for a, b in pairs if a > b), default=0.0)


@dataclass(frozen=True, eq=False)
class TensorCheck(ScoredTensor):
    """The check of a layer's output. `accumulated` and `local` are summed over the samples."""

    accumulated: Metrics
    local: Metrics
    in_steps: bool = False
    note: str = ""
    blank: bool = False  # one value throughout, and not the right one
    within_a_step: bool = False  # a float output whose error one step in the quantized inputs could explain
    by_design: str = ""  # how the device computes, if a replay has proved that this explains the error
    only_tapped: bool = False  # the outputs after it are wrong with taps, and right as shipped

    @property
    def failed(self) -> bool:
        return self.score.status in ACCUSED

    def __add__(self, other: "TensorCheck") -> "TensorCheck":
        worst, rest = (other, self) if other.score.order > self.score.order else (self, other)
        summed = replace(worst, accumulated=self.accumulated + other.accumulated, local=self.local + other.local)
        only_tapped = worst.only_tapped and (rest.only_tapped or rest.score.status != "fault")
        return replace(summed, only_tapped=only_tapped, across_runs=self.across_runs or other.across_runs)
