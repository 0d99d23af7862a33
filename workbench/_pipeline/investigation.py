"""What is known of a comparison after its samples were judged. Each check returns a copy that knows more."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .._capture.case import Case
from .._core.values import Values
from .._report.schema import CheckRow, ResultData
from .._result.comparison import Comparison
from .._stats.run_stats import RunStats
from .dataset_loop import JudgedSamples
from .prepare import Prepared
from .sample_runner import SampleRunner


@dataclass(frozen=True)
class Investigation:
    """`probes` are the compiles that are left. `verdict` is None until the findings have been made.

    `compare` judges another case, given the sessions of its device and of its reference. `given` is as in `Prepared`.
    """

    runner: SampleRunner
    given: Case | None
    judged: JudgedSamples
    stats: RunStats
    probes: int
    checks: tuple[CheckRow, ...]
    compare: Callable[..., Comparison]
    verdict: ResultData | None = None

    @classmethod
    def of(cls, prepared: Prepared, judged: JudgedSamples, compare: Callable[..., Comparison]) -> "Investigation":
        runner = prepared.runner
        return cls(runner, prepared.given, judged, judged.stats, runner.case.max_probes, prepared.checks, compare)

    @property
    def case(self) -> Case:
        return self.runner.case

    @property
    def feeds(self) -> Mapping[int, Values]:
        """The inputs of the first sample, and of those that findings are based on."""
        return self.judged.feeds
