"""Cuts the model down to a fault's own layers, and adds neighbours only if the fault needs them to show."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from ..._core.errors import WorkbenchError, log_ignored
from ..._core.thresholds import FLAKY_RUNS
from ..._core.values import Value, Values, same_bits
from ..._devices.base import Compile
from ..._judge.checks import Mismatch
from ..._judge.judge import Judge
from ..._logs.read import cast_to_model_types
from ..._model.layers import Layer, outputs_of
from ..._model.program import Program
from ..._model.subgraph import part

# A smaller model reproduces a fault if it keeps this share of the error's energy.
REPRODUCED = 0.1


@dataclass(frozen=True)
class Repro:
    """A small model that shows a fault, with its inputs and its expected and actual outputs.

    `tensor` is the output that shows the fault, on the last of `runs` runs that follow the `earlier` feeds. A flaky
    fault may take up to `attempts` tries. A result that is `too_far` from the expected one shows it, even if it is
    not near the actual one.
    """

    program: Program
    feed: Values
    expected: Values
    actual: Values
    tensor: str
    runs: int
    earlier: Sequence[Values] = ()
    attempts: int = 1
    too_far: float = math.inf


class Reducer:
    """The search for the smallest part of the model that shows a mismatch.

    Each part is a range of layers in execution order. It has the taps that the model had when the fault showed.
    """

    def __init__(
        self,
        judge: Judge,
        mismatch: Mismatch,
        golden: Values,
        taps: Collection[str],
        cause: str,
        earlier: Sequence[Values],
    ) -> None:
        """`earlier` are the samples before the faulty one. They matter only if the `cause` is `state`."""
        self._judge, self._mismatch, self._taps = judge, mismatch, taps
        self._earlier = [judge.golden(feed) for feed in earlier] if cause == "state" else []
        self._runs = 2 if cause == "state" and not earlier else 1
        self._attempts = 2 * FLAKY_RUNS if cause == "flaky" else 1
        self._values = {**golden, **mismatch.replay.inputs}
        self._own = mismatch.replay.region.layers
        self._first, self._last = (judge.layers.index(self._own[at]) for at in (0, -1))

    def as_logged(self) -> Repro:
        """Return a repro of the fault's own layers from the logged tensors, without running a device."""
        program, feed = self._cut(self._own)
        name = self._mismatch.name
        return self._repro(program, feed, {name: self._mismatch.expected}, {name: self._mismatch.actual})

    def _repro(self, program: Program, feed: Values, expected: Values, actual: Values) -> Repro:
        earlier = self._feeds_before(feed)
        return Repro(program, feed, expected, actual, self._mismatch.name, self._runs, earlier, self._attempts)

    def _feeds_before(self, feed: Values) -> list[Values]:
        """Return the values that the tensors of `feed` had on each earlier sample."""
        return [{name: golden[name] for name in feed} for golden in self._earlier]

    def smallest(self, compile: Compile) -> Repro:
        """Return the smallest repro found that shows the fault on the device, or raise if none does."""
        tried: dict[tuple[int, int], Repro | None] = {}

        def shows(before: int, after: int) -> bool:
            key = min(before, self._first), min(after, len(self._judge.layers) - 1 - self._last)
            if key not in tried:
                tried[key] = self._tried(compile, self._neighbourhood(*key))
            return tried[key] is not None

        if own := self._tried(compile, self._own):
            return own
        reach = 1
        while not shows(reach, reach):
            if reach >= len(self._judge.layers):
                raise WorkbenchError("The fault did not show again, even in the whole model. Run compare() again.")
            reach *= 2
        before = bisect_left(range(reach), True, key=lambda count: shows(count, reach))
        bisect_left(range(reach), True, key=lambda count: shows(before, count))
        return min(filter(None, tried.values()), key=lambda repro: len(repro.program.skeleton.graph.node))

    def _neighbourhood(self, before: int, after: int) -> list[Layer]:
        """Return the layers connected to the fault's, from `before` layers before it to `after` layers after it."""
        layers = self._judge.layers[self._first - before : self._last + after + 1]
        members = set(self._own)
        for sweep in (layers[::-1], layers, layers[::-1]):
            tensors = {name for layer in members for name in (*layer.inputs, *layer.outputs)}
            for layer in sweep:
                if not tensors.isdisjoint(layer.inputs + layer.outputs):
                    members.add(layer)
                    tensors.update(layer.inputs + layer.outputs)
        return [layer for layer in layers if layer in members]

    def _cut(self, layers: Sequence[Layer]) -> tuple[Program, Values]:
        made, read = outputs_of(layers), [name for layer in layers for name in layer.inputs]
        inner = {name for layer in self._own for name in layer.outputs} - {self._mismatch.name}
        shown = [n for n in made if n not in inner and (n in self._taps or n == self._mismatch.name or n not in read)]
        feed = {name: self._values[name] for name in read if name not in made}
        outputs = {name: self._values[name] for name in shown}
        return part(self._judge.cpu.graph, feed, outputs, "cut down to the fault", sized=not self._earlier), feed

    def _tried(self, compile: Compile, layers: Sequence[Layer]) -> Repro | None:
        (program, feed), cpu = self._cut(layers), self._judge.cpu
        try:
            run = compile(program)
            sequence = [*self._feeds_before(feed), *[feed] * self._runs]
            tries = ([run(inputs)[0] for inputs in sequence][-1] for _ in range(self._attempts))
            if not (shown := next(filter(None, map(self._shown, tries)), None)):
                return None
            actual, right = shown
            nodes = cpu.graph.in_order(node for layer in layers for node in layer.nodes)
            expected = cpu.run(nodes, feed, actual) | (right if layers is self._own else {})
        except WorkbenchError as error:
            log_ignored(error, "This part of the model cannot run, so a larger one is tried")
            return None
        return self._repro(program, feed, expected, actual)

    def _shown(self, outputs: Values) -> tuple[dict[str, Value], dict[str, Value]] | None:
        """Return a run's outputs and the faulty tensor's right value, if the run shows the fault."""
        cpu, mismatch, region = self._judge.cpu, self._mismatch, self._mismatch.replay.region
        actual = cast_to_model_types(cpu.graph, outputs, self._values)
        known = {**self._values, **actual}
        right = cpu.run(region.nodes, {name: known[name] for name in region.inputs}, [mismatch.name])
        if all(same_bits(known[name], value) for name, value in mismatch.replay.inputs.items()):
            right = {mismatch.name: mismatch.expected}  # which may be a reference's
        shows = mismatch.name in actual and self._as_bad(actual[mismatch.name], right[mismatch.name])
        return (actual, right) if shows else None

    def _as_bad(self, actual: Value, expected: Value) -> bool:
        mismatch, error = self._mismatch, partial(self._judge.cpu.error, self._mismatch.name)
        least = REPRODUCED * error(mismatch.actual, mismatch.expected)
        return not same_bits(actual, expected) and error(actual, expected) >= least
