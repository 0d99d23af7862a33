"""A live device that compiles the model as shipped, and dumps the tensors of its own rewritten graph."""

from collections.abc import Sequence
from dataclasses import replace

from .._core.values import Values, same_bits
from .._inputs.dataset import InputSample
from .._logs.dumps.live import match_arrays
from .device_source import DeviceSource
from .sources import Ability, DeviceRun

NORMALIZES = "The device's tool changes its inputs, and only the changed ones were kept"


class DumpSource(DeviceSource):
    """Matches each run's arrays to the model's tensors."""

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        for other in earlier:
            self.cache.run(self._graph.program, other)
        return self._run_sample(InputSample(0, dict(feed)), golden)

    def _run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        case, graph = self._case, self._graph
        arrays, origin = self.cache.run(graph.program, item.feed)
        matched = match_arrays(case.cpu, case.layers, arrays, item.feed, origin.profile)
        self._note(*origin.notes, *matched.notes)
        changed = {name: x for name, x in matched.sample.inputs.items() if not same_bits(x, item.feed[name])}
        if changed:
            self.lacks = {**self.lacks, Ability.REPEAT: NORMALIZES}
        kept = {*graph.inputs, *self.taps, *graph.outputs}
        tensors = {name: x for name, x in matched.sample.tensors.items() if name in kept}
        origin = replace(origin, concerns=tuple(matched.concerns), in_parts=tuple(matched.in_parts))
        return DeviceRun(tensors, replace(origin, inputs_normalized=bool(changed)), inputs=changed)
