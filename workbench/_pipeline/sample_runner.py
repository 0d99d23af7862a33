"""Runs each sample on the CPU and on the device, and judges the device's outputs."""

from dataclasses import replace

from .._accuracy.original import FLOAT_MODEL, Original
from .._accuracy.own_state import OwnState
from .._accuracy.tally import Tally, tally_sample
from .._accuracy.tokens import token_columns
from .._capture.open_source import OpenCase
from .._capture.reference import Reference
from .._capture.sources import Ability, Capture, DeviceRun
from .._capture.tap_fallback import with_advice
from .._capture.unknown_layers import with_device_values
from .._core.errors import WorkbenchError
from .._core.values import Values
from .._golden.kept_run import keep_run
from .._inputs.dataset import InputSample
from .._judge.chance import left_to_chance
from .._judge.infer_precision import InferredPrecision
from .._judge.judge import Judge
from .._logs.read import cast_to_model_types, with_model_shapes
from .._quantization.loss.analysis import LossAnalysis
from .._stats.output_metrics import sample_row
from .._stats.run_stats import RunStats

MADE_UP = (
    "No inputs were given, so random ones were made up, whose sizes and values may not suit the model. Pass inputs=."
)


class SampleRunner:
    """Runs samples on open devices. Sample 0 must come first: it determines the taps and the float model's twins."""

    def __init__(self, opened: OpenCase) -> None:
        self.opened, self.case, self.source = opened, opened.case, opened.source
        case, reference = opened.case, Reference(opened.case, opened.reference) if opened.reference else None
        self.judge = Judge(case.cpu, case.layers, case.strict, case.precision, reference)
        loss = LossAnalysis(case.cpu, case.layers, case.original) if case.original else None
        self.original = Original(case.cpu, loss, case.module)
        self._own_state = OwnState() if case.has_steps else None

    @property
    def can_probe(self) -> bool:
        """Whether the device can compile other programs."""
        return Ability.OTHER_PROGRAMS not in self.source.lacks

    def capture(self, item: InputSample, run: DeviceRun | None = None) -> Capture:
        """Run one sample on the CPU and, unless its `run` was made elsewhere, on the device."""
        golden = self._golden(item.feed)
        run = run or self.source.run_sample(item, golden)
        if run.inputs:
            item = replace(item, feed={**item.feed, **run.inputs})
            golden = self._golden(item.feed)
        tensors, origin = with_model_shapes(run.tensors, run.origin, golden)
        run = replace(run, tensors=tensors, origin=origin)
        return Capture(item, with_device_values(self.judge.cpu, self.judge.layers, golden, run.tensors), run)

    def stats_of(self, capture: Capture, inferred: InferredPrecision | None = None) -> RunStats:
        """Judge one sample. `inferred` is the precision that earlier samples showed, if any."""
        index, golden, run = capture.item.index, capture.golden, capture.run
        verdict = self.judge.judge(index, golden, run, inferred, with_limits=not index)
        checks, outputs, expectation = verdict.checks, verdict.output_mismatches, verdict.checker.expectation
        originals, loss = self.original.values(capture.item.feed, golden), self.original.loss
        losses = loss.measure(golden, originals) if loss else {}
        if loss and self.original.label == FLOAT_MODEL and self.case.sample_count == 1:
            keep_run(loss.original.graph, originals)  # for the reasons
        row, scores = sample_row(verdict.checker, run, checks.values(), outputs.values(), self.case.metric)
        tally, tokens = self._accuracy(capture, originals)
        return RunStats(
            origin=run.origin,
            precision=verdict.precision,
            samples=[replace(row, metrics={**tokens, **row.metrics}, label=capture.item.label)],
            failed=[{name: check.score.status for name, check in checks.items() if check.failed}],
            checks=checks,
            output_mismatches=outputs,
            losses=losses,
            notes=list(dict.fromkeys([*self.source.notes, *run.origin.notes])),
            unspecified_outputs=verdict.unspecified_outputs,
            reference=None if expectation.is_cpu else expectation.name,
            first=None if index else verdict.checker,
            scores=scores,
            accuracy=tally,
            has_steps=self.case.has_steps,
            inputs=run.inputs,
            changed_answer=verdict.changed_answer,
        )

    def _golden(self, feed: Values) -> Values:
        try:
            return self.judge.golden(feed)
        except WorkbenchError as error:
            raise with_advice(error, MADE_UP) if self.case.has_seeded_inputs else error from None

    def _accuracy(self, capture: Capture, originals: Values) -> tuple[Tally, dict[str, float]]:
        """Measure the outputs as shipped against the original's tensors. Return a step's tokens too."""
        cpu, golden, item, own_state = self.judge.cpu, capture.golden, capture.item, self._own_state
        outputs = cast_to_model_types(cpu.graph, capture.run.outputs(cpu.graph), golden)
        truth, skipped = self.original.truth(originals), left_to_chance(cpu, self.judge.layers, golden)
        source = self.original.source(originals, truth)
        final = own_state.step(item.feed, outputs, self.original.source_for) if own_state else source
        tally = tally_sample(self.original, truth, source, final, item.index, golden, outputs, skipped, self.case.bound)
        return tally, token_columns(outputs, final.outputs) if own_state else {}
