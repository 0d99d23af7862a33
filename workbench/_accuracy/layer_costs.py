"""Measures what each layer's quantization costs at the model's outputs.

The float model is resumed from the quantized model's tensors after the first k layers. A layer costs the difference
between the outputs with it among those layers and without it. So a stretch of layers takes two runs, however long.
"""

import math
from functools import cache

from .._core.accuracy_thresholds import COST_RUNS
from .._core.values import Value, Values
from .._model.regions import Region
from .original import Original, Truth


class LayerCosts:
    """The costs on one sample. `golden` and `floats` are the tensors of the quantized model and of its original."""

    def __init__(self, original: Original, golden: Values, floats: Values) -> None:
        assert original.loss
        self._original, self._loss, self._floats = original, original.loss, floats
        self._golden, self._truth = golden, original.truth(floats)
        self._allowed = original.errors(self._truth.outputs, self._truth)
        self.pairs = self._loss.pairs
        self._resumed = cache(self._resume)

    def between(self, start: int, stop: int) -> float:
        """Return the error that the layers in `pairs[start:stop]` add, as a multiple of what a usable output allows."""
        before, after = self._resumed(start), self._resumed(stop)
        change = self._original.errors(after, Truth(before, self._truth.parts))
        shares = [0.0]
        for name, error in change.items():
            for label, part in error.parts.items():
                allowed = self._allowed[name].parts[label].allowed_error
                if part.metrics.nonfinite_mismatch:
                    return math.inf
                shares.append(part.metrics.error_energy / allowed if allowed else 0.0)
        return max(shares)

    def costliest(self) -> Region | None:
        """Return the quantized model's region that costs most, by halving the costliest stretch again and again."""
        stretches, runs = {(0, len(self.pairs)): self.between(0, len(self.pairs))}, 0
        while True:
            start, stop = max(stretches, key=stretches.__getitem__)
            if not stretches.pop((start, stop)):
                return None
            if stop - start == 1:
                return self.pairs[start][0]
            middle, runs = (start + stop) // 2, runs + 1
            halves = {half: self.between(*half) for half in ((start, middle), (middle, stop))}
            stretches = halves if runs > COST_RUNS else stretches | halves

    def _resume(self, count: int) -> dict[str, Value]:
        """Return the float model's outputs, given the quantized model's tensors for the first `count` layers."""
        graph, names = self._loss.original.graph, [name for _, name, _ in self.pairs[:count]]
        if not count:
            return dict(self._truth.outputs)
        known = {name: self._floats[name] for name in graph.inputs}
        known |= self._loss.as_float(names, self._golden, self._floats)
        ends = {name: assembly.output for name, assembly in self._original.assemblies.items()}
        nodes, pending, seen = [], list(ends.values()), set(known) | graph.constants
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                nodes.append(graph.producer[name])
                pending += graph.reads[nodes[-1].name]
        values = self._loss.original.run(graph.in_order(nodes), known, ends.values()) | known
        return {name: values[end] for name, end in ends.items() if name in self._truth.outputs}
