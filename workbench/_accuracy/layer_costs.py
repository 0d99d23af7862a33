"""Measures what each layer's quantization costs at the model's outputs.

The float model is resumed from the quantized model's tensors after the first k layers. A layer costs the difference
between the outputs with it among those layers and without it. So a stretch of layers takes two runs, however long.
"""

import math
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

import numpy as np

from .._core.values import Value, Values
from .original import Original, Truth


class LayerCosts:
    """The costs on one sample. `golden` and `floats` are the tensors of the quantized model and of its original.

    A layer whose output `golden` lacks counts as computed in float.
    """

    def __init__(self, original: Original, golden: Values, floats: Values) -> None:
        assert original.loss
        self._original, self._loss, self._floats = original, original.loss, floats
        self._golden, self._truth = golden, original.truth(floats)
        self._allowed = original.errors(self._truth.outputs, self._truth)
        self.pairs = self._loss.pairs
        self._outputs: dict[int, dict[str, Value]] = {}

    def between(self, start: int, stop: int) -> float:
        """Return the error that the layers in `pairs[start:stop]` add, as a multiple of what a usable output allows."""
        self._outputs |= {count: self._resume(count) for count in (start, stop) if count not in self._outputs}
        before, after = self._outputs[start], self._outputs[stop]
        change = self._original.errors(after, Truth(before, self._truth.parts))
        shares = [0.0]
        for name, error in change.items():
            for label, part in error.parts.items():
                allowed = self._allowed[name].parts[label].allowed_error
                if part.metrics.nonfinite_mismatch:
                    return math.inf
                shares.append(part.metrics.error_energy / allowed if allowed else 0.0)
        return max(shares)

    def _resume(self, count: int) -> dict[str, Value]:
        """Return the float model's outputs, given the quantized model's tensors for the first `count` layers."""
        graph, twins = self._loss.original.graph, self._loss.twins
        given = {twins[name].name: name for _, name, _ in self.pairs[:count] if name in self._golden}
        if not given:
            return dict(self._truth.outputs)
        ends = {name: assembly.output for name, assembly in self._original.assemblies.items()}
        nodes, pending, seen = [], list(ends.values()), set[str]()
        while pending:
            if (name := pending.pop()) not in seen and name not in graph.constants:
                seen.add(name)
                if name not in given and name not in graph.inputs:
                    nodes.append(graph.producer[name])
                    pending += graph.reads[nodes[-1].name]
        known = {name: self._floats[name] for name in graph.inputs}
        known |= self._loss.as_float((given[name] for name in given if name in seen), self._golden, self._floats)
        values = self._loss.original.run(graph.in_order(nodes), known, ends.values()) | known
        return {name: values[end] for name, end in ends.items() if name in self._truth.outputs}


def by_cost(
    samples: Sequence[LayerCosts], most_runs: float = math.inf, guesses: Sequence[float] = ()
) -> Iterator[tuple[int, float]]:
    """Yield the position in `pairs` and the cost of each layer that has one, the costliest first.

    The costliest stretch is halved until it is one layer. After `most_runs`, all other stretches are given up. With
    `guesses` of the costs, its halves have equal sums of those. Good guesses save runs, and bad ones do no harm.
    """
    sums = np.cumsum([0, *(guesses or [1] * len(samples[0].pairs))])

    def entry(start: int, stop: int) -> tuple[float, int, int]:
        return -sum(sample.between(start, stop) for sample in samples), start, stop

    stretches, runs = [entry(0, len(samples[0].pairs))], 0
    while stretches and stretches[0][0]:
        cost, start, stop = heappop(stretches)
        if stop - start == 1:
            yield start, -cost
            continue
        if (runs := runs + 1) > most_runs:
            stretches.clear()
        middle = start + 1 + int(abs(sums[start + 1 : stop] - (sums[start] + sums[stop]) / 2).argmin())
        heappush(stretches, entry(start, middle))
        heappush(stretches, entry(middle, stop))
