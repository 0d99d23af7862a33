"""Judges sample after sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._capture.reference import ReferenceOutputs
from .._capture.sources import DeviceRun
from .._core.precision import FLOAT32, PRECISIONS, Precision, printed
from .._core.values import Value, Values, same_bits
from .._golden.interpreter import Interpreter
from .._logs.read import cast_to_model_types
from .._model.layers import Layer
from .._model.regions import Region, Regions
from .checks import TensorCheck
from .end_to_end import EndToEndChecker, OutputMismatch
from .infer_precision import InferredPrecision, infer_precision
from .per_layer import LayerChecker


class Judge:
    """`stated` is a precision that overrides the device's own word."""

    def __init__(self, cpu: Interpreter, layers: Sequence[Layer], strict: bool, stated: str | None) -> None:
        self.cpu, self.layers, self.strict, self.stated = cpu, layers, strict, stated
        self.regions = Regions(cpu.graph, layers)
        self.reference: str | None = None  # what stands in for the CPU
        self.precision: Precision = FLOAT32
        self.narrowing: InferredPrecision | None = None  # set if the precision was inferred, and is not float32
        self._inferred = False
        self.unspecified_outputs: list[str] = []

    def golden(self, feed: Values) -> dict[str, Value]:
        """The inputs, and every layer's output on the CPU."""
        nodes = self.cpu.graph.in_order(node for layer in self.layers for node in layer.nodes)
        names = [name for layer in self.layers for name in layer.outputs]
        return {**feed, **self.cpu.run(nodes, feed, names, log=True)}

    def judge(
        self, index: int, golden: Values, device_run: DeviceRun, reference: ReferenceOutputs | None
    ) -> tuple[LayerChecker, dict[str, TensorCheck], dict[str, OutputMismatch]]:
        """One sample's checks by tensor, and its worst symptom of each kind."""
        graph = self.cpu.graph
        logged = {name: golden[name] for name in graph.inputs} | cast_to_model_types(graph, device_run.tensors, golden)
        if reference:
            self.reference = reference.name
            logged = {name: value for name, value in logged.items() if name in reference.logged}
        regions = self.regions.between(logged)
        sample = LayerChecker(self.cpu, index, golden, logged, self.strict, reference)
        self._settle_precision(sample, regions, self.stated or device_run.origin.precision)
        self.precision = printed(*device_run.origin.printed) if self.precision is FLOAT32 else self.precision
        checks = {check.name: check for check in sample.checks(regions, self.precision)}
        whole = EndToEndChecker(sample, self.regions, self.precision)
        failed = {check.region for check in checks.values() if check.score.status != "ok"}
        output_mismatches = [] if reference else list(whole.amplified(regions, failed))
        if device_run.shipped:
            self.unspecified_outputs = whole.skipped
            untapped = list(whole.shipped(*(cast_to_model_types(graph, run, golden) for run in device_run.shipped)))
            wrong = any(output_mismatch.kind != "drift" for output_mismatch in untapped)
            later = (
                self._later_faults(sample, regions, checks, device_run.again()) if wrong and device_run.again else {}
            )
            checks |= later
            output_mismatches += [] if later else untapped
        return sample, checks, {found.key: found for found in sorted(output_mismatches, key=lambda s: s.score.order)}

    def _settle_precision(self, sample: LayerChecker, regions: Sequence[Region], stated: str | None) -> None:
        """One that is not stated is inferred once, from the first sample that shows it."""
        if stated:
            self.precision = PRECISIONS[stated]
        elif not self._inferred:
            found = infer_precision(regions, sample.logged, lambda region: sample.floor(region, FLOAT32))
            if found:
                self._inferred, self.precision = True, found.precision
                self.narrowing = None if found.precision is FLOAT32 else found
        if sample.reference and sample.reference.precision:
            self.precision = min(self.precision, PRECISIONS[sample.reference.precision], key=lambda found: found.bits)

    def _later_faults(
        self, first: LayerChecker, regions: Sequence[Region], checks: Mapping[str, TensorCheck], again: Values
    ) -> dict[str, TensorCheck]:
        """The layers that were right on the first tapped run and are wrong on another, as after spoiling weights."""
        logged = {**first.logged, **cast_to_model_types(self.cpu.graph, again, first.golden)}
        pairs = self.cpu.budget.trimming(first.logged.items())
        if first.reference or all(same_bits(logged[name], value) for name, value in pairs):
            return {}
        second = LayerChecker(self.cpu, first.index, first.golden, logged, self.strict).checks(regions, self.precision)
        return {c.name: replace(c, later=True) for c in second if c.mismatch and checks[c.name].score.status == "ok"}
