"""Runs each sample on the CPU and on the device, and judges the device's outputs."""

from dataclasses import replace
from functools import cached_property

from .._accuracy.original import ANCESTOR, FLOAT_MODEL, IN_FLOAT32, ITSELF, Original, Truth
from .._accuracy.own_state import OwnState
from .._accuracy.score import SampleScore, Scorer
from .._accuracy.tally import Tally, tally_sample
from .._accuracy.tokens import token_columns
from .._accuracy.widen import widened
from .._capture.open_source import OpenCase
from .._capture.reference import Reference
from .._capture.sources import Ability, Capture, DeviceRun
from .._capture.tap_fallback import with_advice
from .._capture.unknown_layers import with_device_values
from .._capture.whole_run import WholeRun
from .._core.errors import WorkbenchError
from .._core.values import Values
from .._golden.interpreter import Interpreter
from .._golden.kept_run import keep_run
from .._inputs.dataset import InputSample
from .._judge.chance import left_to_chance
from .._judge.infer_precision import InferredPrecision
from .._judge.judge import Judge
from .._logs.read import cast_to_model_types, with_model_shapes
from .._model.graph import holds_codes
from .._model.work import work_of
from .._quantization.loss.analysis import LossAnalysis
from .._stats.output_metrics import sample_row
from .._stats.run_stats import RunStats

# The layers' quantization loss is measured on as many first samples as take this much work, and on at least so many.
LOSS_WORK, LOSS_SAMPLES = 150_000_000, 2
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
        self.original = Original(case.cpu, loss, case.ancestors)
        self.own_state = OwnState() if case.has_steps else None
        self._scorer = Scorer(self.original, case.metric, case.labels is not None)
        self._loss_samples = LOSS_SAMPLES
        self._like: Values = {}  # the outputs of the last sample that was judged, for their types
        self._random = set[str]()  # the tensors that differed by chance on that sample

    @property
    def can_probe(self) -> bool:
        """Whether the device can compile other programs."""
        return Ability.OTHER_PROGRAMS not in self.source.lacks

    def measures_loss(self, index: int) -> bool:
        """Tell whether each layer's quantization loss is measured on this sample: the first ones, and ever fewer."""
        return index < self._loss_samples or index.bit_count() == 1 or self.case.judges_worst_only

    def release_original(self) -> None:
        """Free the session that runs the whole original."""
        vars(self).pop("_original_run", None)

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
        checks, outputs = verdict.checks, verdict.output_mismatches
        if not index:
            work = sum(work_of(self.case.graph, layer, golden) for layer in self.judge.layers)
            self._loss_samples = max(LOSS_SAMPLES, LOSS_WORK // max(work, 1))
        if (loss := self.original.loss) and not self.measures_loss(index):
            originals, losses = self._whole_original(capture.item.feed), {}
        else:
            originals = self.original.values(capture.item.feed, golden)
            losses = loss.measure(golden, originals) if loss else {}
        if loss and self.original.label == FLOAT_MODEL and self.case.sample_count == 1:
            keep_run(loss.original.graph, originals)  # for the reasons
        row = sample_row(verdict.checker, run, checks.values(), outputs.values())
        tally, score, tokens = self._accuracy(capture, originals)
        return RunStats(
            origin=run.origin,
            precision=verdict.precision,
            samples=[replace(row, metrics=tokens, label=capture.item.label)],
            failed=[{name: check.score.status for name, check in checks.items() if check.failed}],
            checks=checks,
            output_mismatches=outputs,
            losses=losses,
            notes=list(dict.fromkeys([*self.source.notes, *run.origin.notes])),
            unspecified_outputs=verdict.unspecified_outputs,
            reference=verdict.checker.expectation.reference,
            first=None if index else verdict.checker,
            score=score,
            accuracy=tally,
            has_steps=self.case.has_steps,
            inputs=run.inputs,
            changed_answer=verdict.changed_answer,
        )

    def score(self, item: InputSample, given: DeviceRun | None = None) -> SampleScore:
        """Measure one sample's outputs alone. The original runs while the device does, unless that run is `given`."""
        original, graph = self.original, self.case.graph
        wait = (lambda: given) if given else self.source.start_shipped(item)
        try:
            values = {} if original.label == ANCESTOR else self._whole_original(item.feed)
        finally:
            run = wait()
        if run.inputs or item.intended or not (outputs := run.outputs(graph)).keys() >= self._like.keys():
            capture = self.capture(item, run)
            return self._accuracy(capture, original.values(capture.item.feed, capture.golden))[1]
        outputs = cast_to_model_types(graph, with_model_shapes(outputs, run.origin, self._like)[0], self._like)
        if not values:  # an ancestor needs the shapes of the outputs
            values = original.values(item.feed) if original.loss else {**item.feed, **outputs}
        source = original.source(values, original.truth(values))
        return self._scorer.score(item.index, item.feed, outputs, self._repeatable(source))

    def _whole_original(self, feed: Values) -> Values:
        return {**(feed := self.original.feed(feed)), **self._original_run(feed)}

    @cached_property
    def _original_run(self) -> WholeRun:
        """What runs the whole original. A quantized one goes node by node: one session would change its values."""
        original = self.original
        cpu = Interpreter(widened(original.shipped.graph)) if original.label == IN_FLOAT32 else original.cpu
        return WholeRun(cpu, original.reads, not holds_codes(cpu.graph))

    def _golden(self, feed: Values) -> Values:
        try:
            return self.judge.golden(feed)
        except WorkbenchError as error:
            raise with_advice(error, MADE_UP) if self.case.has_seeded_inputs else error from None

    def _accuracy(self, capture: Capture, originals: Values) -> tuple[Tally, SampleScore, dict[str, float]]:
        """Measure the outputs as shipped against the original's tensors, and each stage. Return a step's tokens too.

        An output that a log lacks is taken from the golden run, if that can show a loss against the original.
        """
        cpu, golden, item, original = self.judge.cpu, capture.golden, capture.item, self.original
        outputs = cast_to_model_types(cpu.graph, capture.run.outputs(cpu.graph), golden)
        self._like = {name: golden[name] for name in original.assemblies if name in golden}
        self._random = left_to_chance(cpu, self.judge.layers, golden)
        truth = original.truth(originals)
        source = final = original.source(originals, truth)
        if self.own_state:
            final = self.own_state.step(item.given, outputs, original.source_for)
        elif item.intended:
            final = original.source_for(item.given)
        given = {**({} if original.label == ITSELF else self._like), **outputs}
        score = self._scorer.score(item.index, item.feed, given, self._repeatable(final))
        stages = self._repeatable(truth)
        tally = tally_sample(original, stages, stages if source is truth else source, item.index, golden, outputs)
        return tally, score, token_columns(outputs, final.outputs) if self.own_state else {}

    def _repeatable(self, truth: Truth) -> Truth:
        return Truth({name: x for name, x in truth.outputs.items() if name not in self._random}, truth.parts)
