"""Judges sample after sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._capture.reference import Standard
from .._capture.sources import Observation
from .._core.precision import FLOAT32, PRECISIONS, Precision, printed
from .._core.values import Value, Values, same_bits
from .._golden.interpreter import Cpu
from .._logs.read import conformed
from .._model.layers import Layer
from .._model.regions import Region, Regions
from .checks import Check
from .end_to_end import Symptom, WholeRun
from .infer_precision import Narrowing, infer_narrowing
from .per_layer import SampleJudge


class Judge:
    """`stated` is a precision that overrides the device's own word."""

    def __init__(self, cpu: Cpu, layers: Sequence[Layer], strict: bool, stated: str | None) -> None:
        self.cpu, self.layers, self.strict, self.stated = cpu, layers, strict, stated
        self.regions = Regions(cpu.graph, layers)
        self.reference: str | None = None  # what stands in for the CPU
        self.precision: Precision = FLOAT32
        self.narrowing: Narrowing | None = None  # set if the precision was inferred, and is not float32
        self._inferred = False
        self.unspecified_outputs: list[str] = []

    def golden(self, feed: Values) -> dict[str, Value]:
        """The inputs, and every layer's output on the CPU."""
        nodes = self.cpu.graph.in_order(node for layer in self.layers for node in layer.nodes)
        names = [name for layer in self.layers for name in layer.outputs]
        return {**feed, **self.cpu.run(nodes, feed, names, log=True)}

    def judge(
        self, index: int, golden: Values, seen: Observation, standard: Standard | None
    ) -> tuple[SampleJudge, dict[str, Check], dict[str, Symptom]]:
        """One sample's checks by tensor, and its worst symptom of each kind."""
        graph = self.cpu.graph
        logged = {name: golden[name] for name in graph.inputs} | conformed(graph, seen.tensors, golden)
        if standard:
            self.reference = standard.name
            logged = {name: value for name, value in logged.items() if name in standard.logged}
        regions = self.regions.between(logged)
        sample = SampleJudge(self.cpu, index, golden, logged, self.strict, standard)
        self._settle_precision(sample, regions, self.stated or seen.origin.precision)
        self.precision = printed(*seen.origin.printed) if self.precision is FLOAT32 else self.precision
        checks = {check.name: check for check in sample.checks(regions, self.precision)}
        whole = WholeRun(sample, self.regions, self.precision)
        accused = {check.region for check in checks.values() if check.score.status != "ok"}
        symptoms = [] if standard else list(whole.amplified(regions, accused))
        if seen.shipped:
            self.unspecified_outputs = whole.skipped
            untapped = list(whole.shipped(*(conformed(graph, run, golden) for run in seen.shipped)))
            wrong = any(symptom.kind != "drift" for symptom in untapped)
            later = self._later_faults(sample, regions, checks, seen.again()) if wrong and seen.again else {}
            checks |= later
            symptoms += [] if later else untapped
        return sample, checks, {found.key: found for found in sorted(symptoms, key=lambda s: s.score.order)}

    def _settle_precision(self, sample: SampleJudge, regions: Sequence[Region], stated: str | None) -> None:
        """One that is not stated is inferred once, from the first sample that shows it."""
        if stated:
            self.precision = PRECISIONS[stated]
        elif not self._inferred:
            found = infer_narrowing(regions, sample.logged, lambda region: sample.trial(region, FLOAT32))
            if found:
                self._inferred, self.precision = True, found.precision
                self.narrowing = None if found.precision is FLOAT32 else found
        if sample.standard and sample.standard.precision:
            self.precision = min(self.precision, PRECISIONS[sample.standard.precision], key=lambda found: found.bits)

    def _later_faults(
        self, first: SampleJudge, regions: Sequence[Region], checks: Mapping[str, Check], again: Values
    ) -> dict[str, Check]:
        """The layers that were right on the first tapped run and are wrong on another, as after spoiling weights."""
        logged = {**first.logged, **conformed(self.cpu.graph, again, first.golden)}
        pairs = self.cpu.budget.trimming(first.logged.items())
        if first.standard or all(same_bits(logged[name], value) for name, value in pairs):
            return {}
        second = SampleJudge(self.cpu, first.index, first.golden, logged, self.strict).checks(regions, self.precision)
        return {c.name: replace(c, later=True) for c in second if c.suspect and checks[c.name].score.status == "ok"}
