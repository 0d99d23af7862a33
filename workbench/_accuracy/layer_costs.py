"""Measures what each layer's rounding costs at the model's outputs.

The original is resumed from the rounded run's tensors after the first k layers. A layer costs the difference between
the outputs with it among those layers and without it. So a stretch of layers takes two runs, however long.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush

import numpy as np

from .._core.values import Value, Values, joined
from .choices import choices_of
from .original import Original, Truth

# The mean KL divergence of a text that counts as much as the largest error that a usable output may have.
ALLOWED_KL = 0.5
LARGEST_COST = 1e30  # stands for NaN or Inf, so that costs can be added


class LayerCosts:
    """The costs on one sample. `exact` are the original's tensors, with at least its inputs and what a truth needs.

    `tensors` has each layer's output, by its name in the original. `rounded` gives its value in the rounded run. A
    layer whose output is "" counts as exact.
    """

    def __init__(self, original: Original, exact: Values, tensors: Sequence[str], rounded: Callable[[int], Value]):
        self._original, self._exact, self._rounded, self.tensors = original, exact, rounded, tensors
        truth = original.truth(exact)
        self._answers = {name: original.assemblies[name].output for name, parts in truth.parts.items() if parts}
        self._truth = Truth({name: truth.outputs[name] for name in self._answers}, truth.parts)
        self._allowed = original.errors(self._truth.outputs, self._truth)
        self._outputs: dict[int, dict[str, Value]] = {}

    @classmethod
    def of_quantization(cls, original: Original, golden: Values, floats: Values) -> "LayerCosts":
        """Return the costs of the `pairs` of the original's loss. `golden` has the quantized model's tensors."""
        loss = original.loss
        assert loss
        names = [name for _, name, _ in loss.pairs]
        twins = [loss.twins[name].name if name in golden else "" for name in names]
        return cls(original, floats, twins, lambda at: loss.as_float([names[at]], golden, floats)[twins[at]])

    def between(self, start: int, stop: int) -> float:
        """Return the error that these layers add, as a multiple of what a usable output allows."""
        self._outputs |= {count: self._resume(count) for count in (start, stop) if count not in self._outputs}
        return self.distance(self._outputs[stop], self._outputs[start])

    def alone(self, changed: Values) -> float:
        """Return the cost of giving the original these tensors in place of its own."""
        values = self._original.cpu.resume(self._exact, changed, self._answers.values())
        return self.distance({name: values[end] for name, end in self._answers.items() if end in values})

    def distance(self, after: Values, before: Values | None = None) -> float:
        """Return how far apart two sets of outputs are. For a text that is the KL divergence, and else the error."""
        original, truth, shares = self._original, self._truth, [0.0]
        truth = truth if before is None else Truth(before, truth.parts)
        for name in truth.outputs.keys() & after.keys():
            ours, theirs, head = joined(after[name]), joined(truth.outputs[name]), original.heads[name]
            is_text = ours.shape == theirs.shape and original.tokens(name, self._exact) is not None
            if head and is_text and (choices := choices_of(ours, theirs, head, truth.parts[name][0].where, None)):
                shares.append(float(choices.kl[choices.used].mean()) / ALLOWED_KL)
                continue
            for label, part in original.errors({name: after[name]}, truth)[name].parts.items():
                allowed = self._allowed[name].parts[label].allowed_error
                error = math.inf if part.metrics.nonfinite_mismatch else part.metrics.error_energy
                shares.append(error / allowed if allowed else 0.0)
        return min(float(np.nan_to_num(shares, nan=math.inf).max()), LARGEST_COST)

    def _resume(self, count: int) -> dict[str, Value]:
        """Return the original's outputs, given the rounded tensors for the first `count` layers."""
        cpu, given = self._original.cpu, {name: at for at, name in enumerate(self.tensors[:count]) if name}
        if not given:
            return dict(self._truth.outputs)
        graph, nodes, pending, seen = cpu.graph, [], list(self._answers.values()), set[str]()
        while pending:
            if (name := pending.pop()) not in seen and name not in graph.constants:
                seen.add(name)
                if name not in given and name not in graph.inputs:
                    nodes.append(graph.producer[name])
                    pending += graph.reads[nodes[-1].name]
        known = {name: self._exact[name] for name in graph.inputs}
        known |= {name: self._rounded(at) for name, at in given.items() if name in seen}
        values = cpu.run(graph.in_order(nodes), known, self._answers.values()) | known
        return {name: values[end] for name, end in self._answers.items()}


def by_cost(samples: Sequence[LayerCosts]) -> Iterator[tuple[int, float]]:
    """Yield the position and the cost of each layer that has one, the costliest first."""

    def entry(start: int, stop: int) -> tuple[float, int, int]:
        return -sum(sample.between(start, stop) for sample in samples), start, stop

    stretches = [entry(0, len(samples[0].tensors))]
    while stretches and stretches[0][0]:
        cost, start, stop = heappop(stretches)
        if stop - start == 1:
            yield start, -cost
        else:
            heappush(stretches, entry(start, (start + stop) // 2))
            heappush(stretches, entry((start + stop) // 2, stop))


def cost_shares(sample: LayerCosts, guesses: Sequence[float], runs: int) -> np.ndarray:
    """Return each layer's share of the costs. `guesses` are positive, and about in proportion to those.

    With each of `runs`, the costliest stretch is halved. Further runs go only to the layer that then has the largest
    share, until that share is measured. A stretch that is left whole divides its cost by the guesses.
    """
    guessed, costs = np.asarray(guesses, float), np.zeros(len(guesses))
    sums, stretches = np.cumsum([0, *guessed]), dict[tuple[int, int], float]()

    def add(start: int, stop: int) -> None:
        cost = sample.between(start, stop)
        costs[start:stop] = cost * (guessed[start:stop] / guessed[start:stop].sum())
        stretches.update({(start, stop): cost} if cost and stop - start > 1 else {})

    add(0, len(guesses))
    for run in range(len(guesses)):
        wanted = [span for span in stretches if run < runs or span[0] <= costs.argmax() < span[1]]
        if not wanted:
            break
        del stretches[span := max(wanted, key=stretches.__getitem__)]
        start, stop = span
        middle = start + 1 + int(abs(sums[start + 1 : stop] - (sums[start] + sums[stop]) / 2).argmin())
        add(start, middle)
        add(middle, stop)
    return costs / (costs.sum() or 1)
