"""Takes one sample after another through the CPU, the device and the judge."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .._capture.options import Settings
from .._capture.reference import LiveReference, LogReference, consulting
from .._capture.request import Job
from .._capture.sources import LiveSource, LogSource, observing
from .._core.memory_budget import Budget
from .._core.values import Values
from .._diagnose.bisect_taps import located
from .._golden.interpreter import Cpu
from .._judge.judge import Judge
from .._judge.output_metrics import sample_row
from .._judge.run_stats import Tally
from .._model.layers import find_layers, select
from .._quantization.loss.analysis import LossAnalysis


@contextmanager
def examining(job: Job, settings: Settings) -> Iterator["Examiner"]:
    """Opens the job's devices. They compile once, however many samples follow."""
    layers, budget = find_layers(job.graph), Budget(settings.memory)
    judge = Judge(Cpu(job.graph, settings.strict, budget), layers, settings.strict, settings.precision)
    with (
        observing(job, layers, select(layers, settings.layers), budget) as source,
        consulting(job, layers) as reference,
    ):
        yield Examiner(job, settings, judge, source, reference)


class Examiner:
    """Sample 0 comes first: it settles the taps' types, the device's precision and the float model's counterparts."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        judge: Judge,
        source: LiveSource | LogSource,
        reference: LiveReference | LogReference | None,
    ) -> None:
        self.job, self.settings, self.judge, self.source, self._reference = job, settings, judge, source, reference
        self.loss = LossAnalysis(judge.cpu, judge.layers, job.original) if job.original else None

    def examine(self, index: int, feed: Values) -> Tally:
        golden = self.judge.golden(feed)
        seen = self.source.observe(index, feed, golden)
        standard = self._reference.consult(index, feed, golden, seen.tensors) if self._reference else None
        sample, checks, symptoms = self.judge.judge(index, golden, seen, standard)
        row = sample_row(sample, seen, checks.values(), symptoms.values(), self.settings.metric)
        losses = self.loss.measure(golden) if self.loss else {}
        notes = list(self.source.notes)
        return Tally(seen.origin, [row], checks, symptoms, losses, notes, None if index else sample)

    def locate(self, tally: Tally, feeds: Mapping[int, Values], probes: int) -> None:
        """Narrows the tally's symptoms of the untapped model down to their regions."""
        if isinstance(self.source, LiveSource):
            tally.symptoms = located(self.judge, self.source, tally.symptoms, feeds, probes)
