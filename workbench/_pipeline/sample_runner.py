"""Runs each sample on the CPU and on the device, and judges the device's outputs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from .._accuracy.original import Original
from .._accuracy.own_state import OwnState
from .._accuracy.tally import Tally, tally_sample
from .._accuracy.tokens import token_columns
from .._capture.live_source import LiveSource
from .._capture.options import CompareOptions
from .._capture.reference import LiveReference, LogReference
from .._capture.request import Request
from .._capture.sources import Capture, DeviceRun, Source
from .._capture.tap_fallback import with_advice
from .._capture.unknown_layers import with_device_values
from .._core.errors import WorkbenchError
from .._core.memory_budget import MemoryBudget
from .._core.values import Values
from .._diagnose.bisect_taps import bisect_taps
from .._diagnose.cut_model import narrow_by_cutting
from .._diagnose.repeats import repeat_faults
from .._golden.interpreter import Interpreter
from .._inputs.dataset import InputSample
from .._inputs.random_inputs import SEEDED
from .._judge.chance import left_to_chance
from .._judge.infer_precision import InferredPrecision
from .._judge.judge import Judge, SampleVerdict
from .._logs.read import cast_to_model_types
from .._model.layers import find_layers, select
from .._quantization.loss.analysis import LossAnalysis
from .._quantization.recovery.detect import is_quantized_by_device
from .._stats.output_metrics import sample_row
from .stats import Stats

MADE_UP = (
    "No inputs were given, so random ones were made up, whose sizes and values may not suit the model. Pass inputs=."
)


@contextmanager
def open_runner(request: Request, options: CompareOptions) -> Iterator["SampleRunner"]:
    """Open the request's devices. They compile once, however many samples follow."""
    graph, budget = request.graph, MemoryBudget(options.memory)
    layers = find_layers(graph)
    judge = Judge(Interpreter(graph, options.strict, budget), layers, options.strict, options.precision)
    loss = LossAnalysis(judge.cpu, layers, request.original) if request.original else None
    original = Original(judge.cpu, loss, request.module)
    with (
        request.target.open_source(graph, layers, select(layers, options.layers), request.samples, budget) as source,
        request.reference.open_reference(graph, layers) if request.reference else nullcontext() as reference,
    ):
        yield SampleRunner(
            request, options, judge, source, reference, original, OwnState() if request.has_steps else None
        )


@dataclass(frozen=True)
class SampleRunner:
    """Runs samples on open devices. Sample 0 must come first: it determines the taps and the float model's twins."""

    request: Request
    options: CompareOptions
    judge: Judge
    source: Source
    reference: LiveReference | LogReference | None
    original: Original
    own_state: OwnState | None

    def run_sample(self, index: int, feed: Values, inferred: InferredPrecision | None = None) -> Stats:
        """Run and judge one sample. `inferred` is the precision that earlier samples showed, if any."""
        return self.judge_capture(self.capture(InputSample(index, dict(feed))), inferred)

    def capture(self, item: InputSample) -> Capture:
        """Run one sample on the CPU and on the device."""
        try:
            golden = self.judge.golden(item.feed)
        except WorkbenchError as error:
            raise with_advice(error, MADE_UP) if SEEDED in self.source.notes else error from None
        run = self.source.run_sample(item.index, item.feed, golden)
        return Capture(item, with_device_values(self.judge.cpu, self.judge.layers, golden, run.tensors), run)

    def needs_recovery(self, first: Capture) -> bool:
        """Tell whether the device quantized a float model. `strict=` and `reference=` ask about the model as it is."""
        if self.options.strict or self.reference or self.request.quantized is not None:
            return False
        return is_quantized_by_device(
            self.judge.cpu, self.judge.regions, first.run.tensors, first.golden, first.run.origin
        )

    def judge_capture(self, capture: Capture, inferred: InferredPrecision | None = None) -> Stats:
        index, feed, golden, run = capture.item.index, capture.item.feed, capture.golden, capture.run
        verdict = self.judged(index, feed, golden, run, inferred)
        reference = verdict.checker.reference
        checks, outputs = verdict.checks, verdict.output_mismatches
        originals, loss = self.original.values(feed, golden), self.original.loss
        losses = loss.measure(golden, originals) if loss else {}
        row, scores = sample_row(verdict.checker, run, checks.values(), outputs.values(), self.options.metric)
        tally, tokens = self._accuracy(capture, originals)
        return Stats(
            origin=run.origin,
            precision=verdict.precision,
            samples=[replace(row, metrics={**tokens, **row.metrics})],
            failed=[{name: check.score.status for name, check in checks.items() if check.failed}],
            checks=checks,
            output_mismatches=outputs,
            losses=losses,
            notes=list(self.source.notes),
            unspecified_outputs=verdict.unspecified_outputs,
            reference=reference.name if reference else None,
            first=None if index else verdict.checker,
            scores=scores,
            accuracy=tally,
            has_steps=self.request.has_steps,
        )

    def investigate(self, stats: Stats, feeds: Mapping[int, Values], probes: int | None) -> None:
        """Use a live device to learn more of each fault, and update `stats`. With `probes` of None it is not run."""
        if not isinstance(self.source, LiveSource):
            return
        if probes is not None:
            repeat_faults(
                self.judge, self.source, stats, feeds, partial(self.judged, inferred=stats.precision.inferred)
            )
        if probes and self.options.layers is None and not self.reference:
            probes -= narrow_by_cutting(self.judge, self.source, stats, feeds, probes)
        stats.output_mismatches = bisect_taps(self.judge, self.source, stats, feeds, max(probes or 0, 0))

    def _accuracy(self, capture: Capture, originals: Values) -> tuple[Tally, dict[str, float]]:
        """Measure the outputs as shipped against the original's tensors. Return a step's tokens too."""
        cpu, golden, item = self.judge.cpu, capture.golden, capture.item
        outputs = cast_to_model_types(cpu.graph, capture.run.outputs(cpu.graph), golden)
        truth, skipped = self.original.truth(originals), left_to_chance(cpu, self.judge.layers, golden)
        source = self.original.source(originals, truth)
        final = self.own_state.step(item.feed, outputs, self.original.source_for) if self.own_state else source
        tally = tally_sample(
            self.original, truth, source, final, item.index, golden, outputs, skipped, self.options.bound
        )
        return tally, token_columns(outputs, final.outputs) if self.own_state else {}

    def judged(
        self, index: int, feed: Values, golden: Values, run: DeviceRun, inferred: InferredPrecision | None
    ) -> SampleVerdict:
        """Judge one sample's tensors, against the reference if there is one."""
        reference = self.reference.outputs_for(index, feed, golden, run.tensors) if self.reference else None
        return self.judge.judge(index, golden, run, reference, inferred)
