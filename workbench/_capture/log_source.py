"""Gets the layers' outputs from a log that was made earlier."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._core.errors import WorkbenchError, listing
from .._core.notes import Detail
from .._core.values import Value, Values, joined, same_bits, subsample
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
DEFAULT_PROFILE = Detail(
    "The log names no device, so it gets the default profile: no error is excused as a device's design."
)


class LogSource(Source):
    """Reads samples from a log."""

    def __init__(self, case: Case, log: Log) -> None:
        self._case, graph, layers = case, case.graph, case.layers
        self._graph, self._log, self._inputs, self._budget = graph, log, case.samples, case.cpu.budget
        self.taps = frozenset(outputs_of(select(layers, case.selection)))
        self._kept, self.lacks = {*self.taps, *graph.inputs, *graph.outputs}, LACKS
        self.notes = [] if log.origin.profile.name else [DEFAULT_PROFILE]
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
        """Return the samples that the log was made from, and note where `inputs=` differs from the log's own."""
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
        items = list(map(self._as_logged, given, held))
        self.other_inputs = [item for item in items if item.intended]
        return carrying(self._case, iter(items), lambda step: self._log.samples[step].tensors)

    def _as_logged(self, item: InputSample, own: Values) -> InputSample:
        """Return the sample with the log's inputs where they differ, or raise if the model cannot run on those."""
        feed = item.feed
        if names := [name for name in own if name in feed and not _is_same(own[name], feed[name])]:
            try:
                own = next(Dataset(self._graph, [{**feed, **{name: own[name] for name in names}}], None).items()).feed
            except WorkbenchError as error:
                raise WorkbenchError(f"The log was made from another {listing(names)}. {error}") from error
        intended = {name: feed[name] for name in names if not same_bits(own[name], feed[name])}
        return replace(item, feed=feed | {name: own[name] for name in intended}, intended=intended)


def _is_same(logged: Value, given: Value) -> bool:
    """Tell whether a logged input is the given one, as it is or quantized. A quantizer keeps the values' order."""
    if (is_equal := same_bits(logged, given)) or not is_quantized_copy(logged, given):
        return is_equal
    ours, theirs = subsample(joined(logged)), subsample(joined(given))
    return bool((np.diff(ours[np.lexsort((ours, theirs))]) >= 0).all())
