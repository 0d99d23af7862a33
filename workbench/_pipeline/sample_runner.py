"""Takes one sample after another through the CPU, the device and the judge."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .._capture.options import CompareOptions
from .._capture.reference import LiveReference, LogReference, open_reference
from .._capture.request import Request
from .._capture.sources import LiveSource, LogSource, open_source
from .._core.memory_budget import MemoryBudget
from .._core.values import Values
from .._diagnose.bisect_taps import bisect_taps
from .._golden.interpreter import Interpreter
from .._judge.judge import Judge
from .._judge.output_metrics import sample_row
from .._judge.run_stats import RunStats
from .._model.layers import find_layers, select
from .._quantization.loss.analysis import LossAnalysis


@contextmanager
def open_runner(request: Request, options: CompareOptions) -> Iterator["SampleRunner"]:
    """Opens the job's devices. They compile once, however many samples follow."""
    layers, budget = find_layers(request.graph), MemoryBudget(options.memory)
    judge = Judge(Interpreter(request.graph, options.strict, budget), layers, options.strict, options.precision)
    with (
        open_source(request, layers, select(layers, options.layers), budget) as source,
        open_reference(request, layers) as reference,
    ):
        yield SampleRunner(request, options, judge, source, reference)


class SampleRunner:
    """Sample 0 comes first: it settles the taps' types, the device's precision and the float model's counterparts."""

    def __init__(
        self,
        request: Request,
        options: CompareOptions,
        judge: Judge,
        source: LiveSource | LogSource,
        reference: LiveReference | LogReference | None,
    ) -> None:
        self.request, self.options, self.judge, self.source, self._reference = (
            request,
            options,
            judge,
            source,
            reference,
        )
        self.loss = LossAnalysis(judge.cpu, judge.layers, request.original) if request.original else None

    def run_sample(self, index: int, feed: Values) -> RunStats:
        golden = self.judge.golden(feed)
        device_run = self.source.run_sample(index, feed, golden)
        reference = self._reference.outputs_for(index, feed, golden, device_run.tensors) if self._reference else None
        sample, checks, output_mismatches = self.judge.judge(index, golden, device_run, reference)
        row = sample_row(sample, device_run, checks.values(), output_mismatches.values(), self.options.metric)
        losses = self.loss.measure(golden) if self.loss else {}
        notes = list(self.source.notes)
        return RunStats(device_run.origin, [row], checks, output_mismatches, losses, notes, None if index else sample)

    def bisect(self, stats: RunStats, feeds: Mapping[int, Values], probes: int) -> None:
        """Narrows the tally's symptoms of the untapped model down to their regions."""
        if isinstance(self.source, LiveSource):
            stats.output_mismatches = bisect_taps(self.judge, self.source, stats.output_mismatches, feeds, probes)
