"""A live device that compiles the model as shipped, and dumps the tensors of its own rewritten graph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.values import Values, same_bits
from .._devices.session import Session
from .._inputs.dataset import InputSample
from .._logs.dumps.entry import DumpArray
from .._logs.dumps.match.by_name import Names
from .._logs.dumps.match.match import match_sample
from .case import Case
from .device_source import DeviceSource
from .sources import Ability, DeviceRun

NORMALIZES = "The device's tool changes its inputs, and only the changed ones were kept"


class DumpSource(DeviceSource):
    """Matches each run's arrays to the model's tensors."""

    def __init__(self, case: Case, session: Session) -> None:
        super().__init__(case, session)
        self._names = Names(case.graph, case.layers)

    def repeat(self, feed: Values, golden: Values, earlier: Sequence[Values], shipped: bool) -> DeviceRun:
        for other in earlier:
            self.cache.run(self._graph.program, other)
        return self._run_sample(InputSample(0, dict(feed)), golden)

    def _run_sample(self, item: InputSample, golden: Values | None) -> DeviceRun:
        case, graph = self._case, self._graph
        arrays, origin = self.cache.run(graph.program, item.feed)
        entries = (DumpArray(n, n, np.asarray(x), verbatim=True, shaped=True, compiled=True) for n, x in arrays.items())
        matched = match_sample(case.cpu, case.layers, {e: self._names.name_match(e) for e in entries}, item.feed)
        self._note(*origin.notes, *matched.notes)
        changed = {name: x for name, x in matched.sample.inputs.items() if not same_bits(x, item.feed[name])}
        if changed:
            self.lacks = {**self.lacks, Ability.REPEAT: NORMALIZES}
        kept = {*graph.inputs, *self.taps, *graph.outputs}
        tensors = {name: x for name, x in matched.sample.tensors.items() if name in kept}
        return DeviceRun(tensors, replace(origin, inputs_normalized=bool(changed)), inputs=changed)
