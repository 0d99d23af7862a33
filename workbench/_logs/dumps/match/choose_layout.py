"""Chooses the layout and the coding in which the matched entries are read.

The choice is made for the whole dump. A choice for each file could hide a layer's fault.
"""

from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from ...._core.thresholds import CLOSE_DISTANCE, SAME_DISTANCE
from ..entry import DumpArray
from .expected import ExpectedTensors
from .similarity import distance, probes
from .tensor_spec import Decoding, TensorSpec

# The whole dump is read in a less usual layout only if that lowers `Decoded.wrong` by this many tensors.
LAYOUT_MARGIN = 0.5
# One tensor is read in another layout than the rest if that leaves less than this share of its distance.
LAYOUT_EXCEPTION_SHARE = 0.7


class Decoded(NamedTuple):
    """The matched entries, read as the model's tensors.

    Each of the `distances` is from golden or from the replay on the dump's own tensors, whichever is nearer.
    """

    values: dict[str, np.ndarray]
    decodings: dict[str, Decoding]
    distances: dict[str, float]

    @property
    def wrong(self) -> float:
        """The approximate number of tensors that do not fit."""
        return sum(min(tensor_distance / CLOSE_DISTANCE, 1) for tensor_distance in self.distances.values())


def choose_layouts(model: ExpectedTensors, entries: Mapping[str, DumpArray]) -> Decoded:
    """Read the entries in the layout in which the most tensors fit."""
    codings = _codings(model, entries)
    ranks = {len(model.specs[n].shape) for n, entry in entries.items() if len(model.specs[n].layouts(entry)) > 1}
    orders = [frozenset(), frozenset(ranks & {4}), frozenset(ranks)]  # the ranks whose channels are moved
    if any(model.specs[name].is_usually_moved(entry) for name, entry in entries.items()):
        orders.append(orders.pop(0))
    last, *others = dict.fromkeys(orders)
    best = _walk(model, entries, codings, last)
    for other in others:
        if best.wrong > LAYOUT_MARGIN:
            found = _walk(model, entries, codings, other)
            if found.wrong < best.wrong - LAYOUT_MARGIN:
                best, last = found, other
    # Channels-last runtimes keep the model's order after a Reshape, and often at the model's inputs and outputs.
    if last and best.wrong > LAYOUT_MARGIN:
        mixed = _walk(model, entries, codings, last, exceptions=True)
        return mixed if mixed.wrong < best.wrong - LAYOUT_MARGIN else best
    return best


def _codings(model: ExpectedTensors, entries: Mapping[str, DumpArray]) -> dict[str, str]:
    """Choose for each entry whether its whole numbers are signed or unsigned quantized values, or real values.

    The distribution of the values shows that, in any layout and on any input.
    """
    options = {name: model.specs[name].codings(entry) for name, entry in entries.items()}
    votes: Counter[str] = Counter()
    for name, codings in options.items():
        if len(codings) > 1:
            spec, golden = model.specs[name], _sorted_sample(np.asarray(model.golden[name]))
            read = {coding: spec.read(entries[name], Decoding(coding, False)) for coding in codings}
            gaps = {coding: float(distance(_sorted_sample(values), golden)) for coding, values in read.items()}
            votes.update(coding for coding, gap in gaps.items() if gap <= min(gaps.values()) + SAME_DISTANCE)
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
            if name not in decoded.values or tensor_distance < LAYOUT_EXCEPTION_SHARE * decoded.distances[name]:
                decoded.values[name], decoded.decodings[name] = value, decoding
                decoded.distances[name] = tensor_distance
        values[name] = decoded.values[name]

    for name in model.graph.inputs:
        if name in entries:
            take(model.specs[name])
            decoded.distances[name] = 0.0  # golden was computed from a first reading of this entry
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
