"""Judges one sample: each layer on its own, then the model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from .._capture.reference import Reference
from .._capture.sources import DeviceRun
from .._capture.unknown_layers import with_device_values
from .._core.precision import FLOAT32, PRECISIONS, printed
from .._core.status import RANK
from .._core.thresholds import DRAWS
from .._core.values import Value, Values, same_bits
from .._golden.interpreter import Interpreter
from .._golden.kept_run import take_run
from .._golden.unknown_nodes import past_unknown_nodes
from .._inputs.dataset import InputSample
from .._logs.log import DeviceInfo
from .._logs.read import cast_to_model_types
from .._model.layers import Layer
from .._model.regions import Region, Regions
from .answers import ChangedAnswer
from .checks import LATER, TensorCheck
from .end_to_end import EndToEndChecker, OutputMismatch
from .expectation import Expectation, ReferenceExpectation
from .infer_precision import InferredPrecision, RunPrecision, infer_precision
from .per_layer import LayerChecker
from .score import UNEQUAL


@dataclass(frozen=True)
class SampleVerdict:
    """The results of one sample. `checks` are by tensor. `output_mismatches` has the worst one of each kind."""

    checker: LayerChecker
    precision: RunPrecision
    checks: dict[str, TensorCheck]
    output_mismatches: dict[str, OutputMismatch]
    unspecified_outputs: tuple[str, ...]
    changed_answer: ChangedAnswer | None


@dataclass(frozen=True, eq=False)
class Judge:
    """Judges samples of one model, and keeps nothing from one to the next.

    `stated` is the user's `precision=`. It overrides what the device reports.
    """

    cpu: Interpreter
    layers: Sequence[Layer]
    strict: bool
    stated: str | None
    reference: Reference | None = None

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.cpu.graph, self.layers)

    def golden(self, feed: Values) -> dict[str, Value]:
        """Return the inputs, and every layer's output on the CPU."""
        nodes = self.cpu.graph.in_order(node for layer in self.layers for node in layer.nodes)
        names = [name for layer in self.layers for name in layer.outputs]
        if (kept := take_run(self.cpu.graph, feed, names)) and not self.strict:
            spill = self.cpu.budget.spill()
            return {**feed, **{name: spill(value) for name, value in kept.items()}}
        return {**feed, **self.cpu.run(nodes, feed, names, past_unknown_nodes(self.cpu), log=True)}

    def checker(self, index: int, golden: Values, tensors: Values, origin: DeviceInfo) -> LayerChecker:
        """Return the checker of one sample's tensors. A reference runs now, and only what it gives too is checked."""
        golden = with_device_values(self.cpu, self.layers, golden, tensors)
        feed, expectation = {name: golden[name] for name in self.cpu.graph.inputs}, Expectation(golden)
        if self.reference:
            run = self.reference.run(InputSample(index, feed), golden, tensors)
            expectation = ReferenceExpectation(run.logged, run)
        logged = feed | cast_to_model_types(self.cpu.graph, tensors, golden)
        logged = {name: value for name, value in logged.items() if name in expectation.tensors}
        return LayerChecker(self.cpu, index, golden, logged, self.strict, origin.profile, expectation)

    def judge(
        self, index: int, golden: Values, run: DeviceRun, inferred: InferredPrecision | None, with_limits: bool = False
    ) -> SampleVerdict:
        """Judge one sample's layers and outputs. `inferred` is the precision that earlier samples showed, if any."""
        graph, checker = self.cpu.graph, self.checker(index, golden, run.tensors, run.origin)
        regions = self.regions.between(checker.logged)
        precision = self._precision(checker, regions, run.origin, inferred)
        checks = {check.name: check for check in checker.checks(regions, precision.judged_at, with_limits)}
        whole = EndToEndChecker(checker, self.layers, self.regions, precision.judged_at)
        found = list(whole.amplified(checks.values()))
        if run.refusal:
            model = self.regions.above(graph.outputs)
            found.append(OutputMismatch(model, "", index, UNEQUAL, "refusal", remark=run.refusal))
        shipped = [cast_to_model_types(graph, outputs, golden) for outputs in run.shipped]
        untapped, later = list(whole.shipped(*shipped)) if shipped else [], {}
        if shipped and not self.strict:
            faults = [check for check in checks.values() if check.score.status == "fault"]
            checks |= {c.name: replace(c, only_tapped=whole.is_only_tapped(c.region, shipped[0])) for c in faults}
        if run.again and any(mismatch.kind != "drift" for mismatch in untapped):
            again, pairs = run.again(), self.cpu.budget.trimming(run.tensors.items())
            if not all(same_bits(again.get(name, value), value) for name, value in pairs):
                second = self.checker(index, golden, {**run.tensors, **again}, run.origin)
                wrong = (check for check in second.checks(regions, precision.judged_at) if check.mismatch)
                later = {c.name: replace(c, across_runs=LATER) for c in wrong if checks[c.name].score.status == "ok"}
        # A layer that goes wrong on a later run explains the untapped outputs, except those that are worse than it.
        explained = max((RANK[check.score.status] for check in later.values()), default=-1)
        found += [mismatch for mismatch in untapped if RANK[mismatch.score.status] > explained]
        found.sort(key=lambda mismatch: mismatch.score.order)  # each output may have a bad fusion of its own
        worst = {f"fusion at {m.name}" if m.kind == "fusion" else m.kind: m for m in found}
        is_faulty = any(one.score.status == "fault" for one in (*checks.values(), *later.values(), *found))
        # After a fault the answer matters only if its cause turns out to be the device's design, so one draw will do.
        changed = whole.changed_answer([*shipped, checker.logged], DRAWS[not is_faulty])
        return SampleVerdict(
            checker, precision, checks | later, worst, tuple(whole.skipped) if shipped else (), changed
        )

    def _precision(
        self, checker: LayerChecker, regions: Sequence[Region], origin: DeviceInfo, inferred: InferredPrecision | None
    ) -> RunPrecision:
        """Choose the precision to judge at: the stated one or else the inferred, or the reference's if coarser."""
        if stated := self.stated or origin.precision:
            precision = PRECISIONS[stated]
        else:
            inferred = inferred or infer_precision(replace(checker, expectation=Expectation(checker.golden)), regions)
            precision = inferred.precision if inferred else FLOAT32
        if checker.expectation.precision:
            precision = min(precision, PRECISIONS[checker.expectation.precision], key=lambda found: found.bits)
        return RunPrecision(printed(*origin.printed) if precision is FLOAT32 else precision, inferred)
