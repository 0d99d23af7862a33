"""Turns the case of a float model that the device quantized into that of the recovered QDQ model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from .._core.errors import WorkbenchError
from .._core.memory_budget import KEPT_BYTES
from .._core.thresholds import REQUANTIZED_ERROR_RATIO
from .._core.values import Value, Values, is_float, joined
from .._golden.interpreter import Interpreter
from .._golden.kept_run import keep_run
from .._inputs.dataset import Dataset, InputSample
from .._logs.log import Log, Sample
from .._model.graph import Graph
from .._model.model_format import ONNX
from .._quantization.recovery.detect import keeps_its_scales
from .._quantization.recovery.recover import Recovered, recover
from .case import Case
from .device_source import OWN_COMPILER
from .sources import Ability, Capture, DeviceRun, Source, Untapped

CHANGING_SCALES = "The device chooses new scales for each sample, so no one model fits them. Compare each on its own."


class RecoveredSource(Source):
    """Gives the runs of `inner` as those of the recovered model. They were all made before any was judged.

    `stop` is what ended them early, if anything. `cpu` runs the float model, and `golden` gives its values.
    """

    def __init__(
        self,
        inner: Source,
        cpu: Interpreter,
        golden: Callable[[Values], Values],
        recovered: Recovered,
        runs: Sequence[tuple[InputSample, DeviceRun]],
        stop: BaseException | None,
    ) -> None:
        self._inner, self._cpu, self._golden, self._recovered = inner, cpu, golden, recovered
        self._runs, self._stop = runs, stop
        self.taps, self.notes = frozenset(runs[0][1].tensors), [*recovered.notes, *inner.notes]
        self.lacks, self.unsupported = {Ability.OTHER_PROGRAMS: OWN_COMPILER, **inner.lacks}, inner.unsupported
        self.other_inputs = inner.other_inputs

    def items(self) -> Iterator[InputSample]:
        yield from (item for item, _ in self._cpu.budget.trimming(self._runs))
        if self._stop:
            raise self._stop

    def run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        return self._runs[item.index][1]

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        floats = self._golden(feed)
        run = _kept(self._inner.repeat(feed, floats, earlier, shipped), floats, self._cpu)
        return DeviceRun(self._recovered.translated(run.tensors), self._runs[0][1].origin, run.untapped)


def recovered_case(
    case: Case, source: Source, first: Capture, rest: Iterator[Capture], golden: Callable[[Values], Values]
) -> tuple[Case, Source]:
    """Run the other samples, recover the device's quantization from them all, and return the case that judges that."""
    spill, stop, graph = case.cpu.budget.spill(KEPT_BYTES), None, case.graph

    def stored(values: Values) -> dict[str, Value]:
        return {name: spill(value) for name, value in values.items()}

    keep = dict if isinstance(case.source, Log) else stored  # a log's owner holds its arrays anyway
    runs = [(first.item, _kept(first.run, first.golden, case.cpu))]
    try:
        for capture in rest:
            run = _kept(capture.run, capture.golden, case.cpu)
            runs.append((replace(capture.item, feed=keep(capture.item.feed)), replace(run, tensors=keep(run.tensors))))
    except (WorkbenchError, KeyboardInterrupt) as error:
        stop = error
    origin = replace(first.run.origin, encodings={**first.run.origin.encodings, **case.encodings})
    if not keeps_its_scales([run.tensors for _, run in runs], first.golden, origin, case.cpu.budget):
        runs, stop = runs[:1], WorkbenchError(CHANGING_SCALES)
    found = recover(case.cpu, [{**item.feed, **run.tensors} for item, run in runs], first.golden, origin)
    # The precision that the device states is that of its float layers, and there may be none.
    origin = replace(origin, precision="float16" if found.has_float16 else "float32")
    origin = replace(origin, concerns=(*origin.concerns, *found.concerns))
    for index, (item, run) in enumerate(case.cpu.budget.trimming(runs)):
        runs[index] = item, DeviceRun((stored if index else dict)(found.translated(run.tensors)), origin, run.untapped)
    samples = Dataset(found.graph, [item.feed for item, _ in runs], None)
    recovered = replace(
        case,
        graph=found.graph,
        source=Log([Sample(item.feed, run.tensors) for item, run in runs], origin),
        samples=samples,
        calibration=samples if case.calibration and case.calibration is case.samples else case.calibration,
        original=_as_onnx(case.original or found.equalized or graph),
        quantized=None if found.graph.program.is_big else found.graph.program,
        integer_type=found.main_type if "int" in found.main_type else "",
        encodings={},
        selection=None,
        notes=(*case.notes, *(case.samples.notes if case.samples else ())),
    )
    if recovered.original is graph:
        keep_run(graph, first.golden)
    return recovered, RecoveredSource(source, case.cpu, golden, found, runs, stop)


def _as_onnx(graph: Graph) -> Graph:
    """Return the graph with a layer for each ONNX node, as a recovered model has, even if it is a twin."""
    return replace(graph, program=replace(graph.program, format=ONNX)) if graph.program.format.has_twin else graph


def _kept(run: DeviceRun, golden: Values, cpu: Interpreter) -> DeviceRun:
    """Return the run, with its untapped outputs only if they are much further from golden than the tapped ones.

    Without taps a tool fuses more and rounds less, so the recovered model says nothing of smaller differences.
    For classes and other integers, the error is the number of wrong values.
    """

    def error(outputs: Values, name: str) -> float:
        expected = joined(golden[name])
        if (actual := joined(outputs[name]).astype(expected.dtype)).shape == expected.shape and name in integers:
            return int(np.count_nonzero(actual != expected))
        return cpu.error(name, actual, expected) ** 0.5

    def are_worse(names: Iterable[str]) -> bool:
        pairs = ((outputs, name) for name in names for outputs in run.shipped if name in outputs)
        return any(error(outputs, n) > REQUANTIZED_ERROR_RATIO * error(run.tensors, n) for outputs, n in pairs)

    tapped = {name: run.tensors[name] for name in cpu.graph.outputs if name in run.tensors}
    integers = [name for name in tapped if joined(golden[name]).dtype.kind in "iub"]
    floats = {name: value for name, value in tapped.items() if is_float(joined(value).dtype) and name not in integers}
    shipped = run.shipped
    if not are_worse(floats):
        shipped = tuple({**outputs, **floats} for outputs in shipped) if are_worse(integers) else ()
    return DeviceRun(run.tensors, run.origin, partial(Untapped, shipped, run.refusal))
