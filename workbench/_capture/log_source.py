"""Gets the layers' outputs from a log that was made earlier."""

from collections.abc import Iterator
from dataclasses import replace

from .._core.errors import WorkbenchError, listing
from .._core.values import Value, Values, same_bits
from .._inputs.dataset import Dataset, InputSample
from .._logs.log import Log
from .._model.layers import outputs_of, select
from .._quantization.recovery.detect import is_quantized_copy
from .case import Case
from .sources import Ability, DeviceRun, Source
from .variables import carrying

LACKS = {
    Ability.UNTAPPED: "A log has no untapped run",
    Ability.REPEAT: "A log cannot be run again",
    Ability.OTHER_PROGRAMS: "A log cannot be run again",
}
DEFAULT_PROFILE = "The log names no device, so it gets the default profile: no error is excused as a device's design."


class LogSource(Source):
    """Reads samples from a log."""

    def __init__(self, case: Case, log: Log) -> None:
        self._case, graph, layers = case, case.graph, case.layers
        self._graph, self._log, self._inputs, self._budget = graph, log, case.samples, case.cpu.budget
        self.taps = frozenset(outputs_of(select(layers, case.selection)))
        self._kept, self.lacks = {*self.taps, *graph.inputs, *graph.outputs}, LACKS
        self.notes = [] if log.origin.profile.name else [DEFAULT_PROFILE]
        self.notes += [f"The log is partial. {log.origin.partial}"] * bool(log.origin.partial)
        known = {*graph.inputs, *graph.constants, *graph.producer}
        if strangers := [name for name in log if name not in known]:
            self.notes.append(f"The model has no tensor {listing(strangers, 3)}, so those were left out.")
        outputs = {name for layer in layers for name in layer.outputs} | graph.constants
        if inner := [name for name in log if name in graph.producer and name not in outputs]:
            self.notes.append(f"{listing(inner, 3)} are inside layers, not their outputs, so they were left out.")

    def run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        """Return the log's tensors. An input is among them if the log holds it as the device quantized it."""
        sample, feed = self._log.samples[item.index], item.feed
        in_memory = isinstance(sample.tensors, dict)  # its owner holds it there anyway
        keep = (lambda value: value) if in_memory else self._budget.spill()
        rounded = {name: x for name, x in sample.inputs.items() if name in feed and not same_bits(x, feed[name])}
        tensors = {name: keep(sample.tensors[name]) for name in sample.tensors if name in self._kept}
        return DeviceRun(rounded | tensors, self._log.origin)

    def items(self) -> Iterator[InputSample]:
        """Return the samples that the log was made from, or raise if `inputs=` does not match the log."""
        held, graph = [sample.inputs for sample in self._log.samples], self._graph
        if self._inputs is None and (missing := [name for name in graph.inputs if name not in held[0]]):
            raise WorkbenchError(f"The log does not hold {listing(missing)}. Pass the inputs that it was made from.")
        if self._inputs is None:
            return Dataset(graph, held, None).items()
        given = list(self._inputs.items())
        if len(given) != len(held):
            raise WorkbenchError(f"The log has {len(held)} sample(s), and inputs= has {len(given)}. Pass as many.")
        if self._log.origin.inputs_normalized:
            return (replace(item, feed=dict(own)) for item, own in zip(given, held, strict=True))
        for item, own in zip(given, held, strict=True):
            if other := [name for name in own.keys() & item.feed.keys() if not _is_same(own[name], item.feed[name])]:
                raise WorkbenchError(f"The log was made from another {listing(sorted(other))}. Leave inputs= out.")
        return carrying(self._case, iter(given), lambda step: self._log.samples[step].tensors)


def _is_same(logged: Value, given: Value) -> bool:
    return same_bits(logged, given) or is_quantized_copy(logged, given)
