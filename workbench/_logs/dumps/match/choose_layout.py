"""Chooses how matched entries are read. The whole dump decides, so that one layer's fault is not read away."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from ..entry import DumpArray
from .expected import ExpectedTensors
from .similarity import CLOSE, SAME, distance, probes
from .tensor_spec import Decoding, TensorSpec

# A less usual layout must make this much more of a tensor fit.
MARGIN = 0.5


class Decoded(NamedTuple):
    """`distances` are distances from the nearer of golden and the replay on the dump's own tensors."""

    values: dict[str, np.ndarray]
    decodings: dict[str, Decoding]
    distances: dict[str, float]

    @property
    def wrong(self) -> float:
        """About how many tensors do not fit."""
        return sum(min(tensor_distance / CLOSE, 1) for tensor_distance in self.distances.values())


def choose_layouts(model: ExpectedTensors, entries: Mapping[str, DumpArray]) -> Decoded:
    codings = _codings(model, entries)
    ranks = {len(model.specs[n].shape) for n, entry in entries.items() if len(model.specs[n].layouts(entry)) > 1}
    orders = [frozenset(), frozenset(ranks & {4}), frozenset(ranks)]  # the ranks that have channels last
    if any(entry.channels_last for entry in entries.values()):
        orders.append(orders.pop(0))
    last, *others = dict.fromkeys(orders)
    best = _walk(model, entries, codings, last)
    for other in others:
        if best.wrong > MARGIN and (found := _walk(model, entries, codings, other)).wrong < best.wrong - MARGIN:
            best, last = found, other
    if last and best.wrong > MARGIN:  # such runtimes keep the model's order after a Reshape, and often at its ends
        mixed = _walk(model, entries, codings, last, exceptions=True)
        return mixed if mixed.wrong < best.wrong - MARGIN else best
    return best


def _codings(model: ExpectedTensors, entries: Mapping[str, DumpArray]) -> dict[str, str]:
    """Whole numbers may be codes of either sign, or real values. Their spread tells, in any layout and on any input."""
    options = {name: model.specs[name].codings(entry) for name, entry in entries.items()}
    votes: Counter[str] = Counter()
    for name, codings in options.items():
        if len(codings) > 1:
            spec, golden = model.specs[name], _sorted_sample(np.asarray(model.golden[name]))
            read = {coding: spec.read(entries[name], Decoding(coding, False)) for coding in codings}
            gaps = {coding: float(distance(_sorted_sample(values), golden)) for coding, values in read.items()}
            votes.update(coding for coding, gap in gaps.items() if gap <= min(gaps.values()) + SAME)
    return {name: max(codings, key=votes.__getitem__) for name, codings in options.items()}


def _sorted_sample(x: np.ndarray) -> np.ndarray:
    return np.sort(x.flat[probes(x.size)])


def _walk(
    model: ExpectedTensors,
    entries: Mapping[str, DumpArray],
    codings: Mapping[str, str],
    last: Set[int],
    exceptions: bool = False,
) -> Decoded:
    decoded, values = Decoded({}, {}, {}), dict(model.golden)

    def take(spec: TensorSpec) -> None:
        name, usual = spec.name, len(spec.shape) in last
        layouts = sorted(spec.layouts(entries[name]), key=lambda layout: layout != usual)
        for layout in layouts if exceptions else layouts[:1]:
            value = spec.read(entries[name], decoding := Decoding(codings[name], layout))
            tensor_distance = min(_distance(spec, value, np.asarray(other[name])) for other in (values, model.golden))
            if name not in decoded.values or tensor_distance < 0.7 * decoded.distances[name]:
                decoded.values[name], decoded.decodings[name], decoded.distances[name] = (
                    value,
                    decoding,
                    tensor_distance,
                )
        values[name] = decoded.values[name]

    for name in model.graph.inputs:
        if name in entries:
            take(model.specs[name])
            decoded.distances[name] = 0.0  # golden comes from a guess at this very entry
    for layer in model.layers:
        values |= model.outputs(layer, values)
        for name in layer.outputs:
            if name in entries:
                take(model.specs[name])
    return decoded


def _distance(spec: TensorSpec, value: np.ndarray, expected: np.ndarray) -> float:
    if value.shape != spec.shape:
        return 1.0
    at = probes(spec.size)
    return float(distance(value.flat[at], expected.flat[at])) if spec.numeric and value.dtype.kind != "O" else 0.0
