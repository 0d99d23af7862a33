"""Chooses how matched entries are read. The whole dump decides, so that one layer's fault is not read away."""

from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from ..entry import Entry
from .expected import Replay
from .similarity import CLOSE, SAME, distance, probes
from .tensor_spec import Reading, Slot

# A less usual layout must make this much more of a tensor fit.
MARGIN = 0.5


class Settled(NamedTuple):
    """`misfits` are distances from the nearer of golden and the replay on the dump's own tensors."""

    values: dict[str, np.ndarray]
    readings: dict[str, Reading]
    misfits: dict[str, float]

    @property
    def wrong(self) -> float:
        """About how many tensors do not fit."""
        return sum(min(misfit / CLOSE, 1) for misfit in self.misfits.values())


def settle(replay: Replay, entries: Mapping[str, Entry]) -> Settled:
    codings = _codings(replay, entries)
    ranks = {len(replay.slots[n].shape) for n, entry in entries.items() if len(replay.slots[n].layouts(entry)) > 1}
    orders = [frozenset(), frozenset(ranks & {4}), frozenset(ranks)]  # the ranks that have channels last
    if any(entry.channels_last for entry in entries.values()):
        orders.append(orders.pop(0))
    last, *others = dict.fromkeys(orders)
    best = _walk(replay, entries, codings, last)
    for other in others:
        if best.wrong > MARGIN and (found := _walk(replay, entries, codings, other)).wrong < best.wrong - MARGIN:
            best, last = found, other
    if last and best.wrong > MARGIN:  # such runtimes keep the model's order after a Reshape, and often at its ends
        mixed = _walk(replay, entries, codings, last, exceptions=True)
        return mixed if mixed.wrong < best.wrong - MARGIN else best
    return best


def _codings(replay: Replay, entries: Mapping[str, Entry]) -> dict[str, str]:
    """Whole numbers may be codes of either sign, or real values. Their spread tells, in any layout and on any input."""
    options = {name: replay.slots[name].codings(entry) for name, entry in entries.items()}
    votes: Counter[str] = Counter()
    for name, codings in options.items():
        if len(codings) > 1:
            slot, golden = replay.slots[name], _spread(np.asarray(replay.golden[name]))
            read = {coding: slot.read(entries[name], Reading(coding, False)) for coding in codings}
            gaps = {coding: float(distance(_spread(values), golden)) for coding, values in read.items()}
            votes.update(coding for coding, gap in gaps.items() if gap <= min(gaps.values()) + SAME)
    return {name: max(codings, key=votes.__getitem__) for name, codings in options.items()}


def _spread(x: np.ndarray) -> np.ndarray:
    return np.sort(x.flat[probes(x.size)])


def _walk(
    replay: Replay, entries: Mapping[str, Entry], codings: Mapping[str, str], last: Set[int], exceptions: bool = False
) -> Settled:
    settled, values = Settled({}, {}, {}), dict(replay.golden)

    def take(slot: Slot) -> None:
        name, usual = slot.name, len(slot.shape) in last
        layouts = sorted(slot.layouts(entries[name]), key=lambda layout: layout != usual)
        for layout in layouts if exceptions else layouts[:1]:
            value = slot.read(entries[name], reading := Reading(codings[name], layout))
            misfit = min(_misfit(slot, value, np.asarray(other[name])) for other in (values, replay.golden))
            if name not in settled.values or misfit < 0.7 * settled.misfits[name]:
                settled.values[name], settled.readings[name], settled.misfits[name] = value, reading, misfit
        values[name] = settled.values[name]

    for name in replay.graph.inputs:
        if name in entries:
            take(replay.slots[name])
            settled.misfits[name] = 0.0  # golden comes from a guess at this very entry
    for layer in replay.layers:
        values |= replay.outputs(layer, values)
        for name in layer.outputs:
            if name in entries:
                take(replay.slots[name])
    return settled


def _misfit(slot: Slot, value: np.ndarray, expected: np.ndarray) -> float:
    if value.shape != slot.shape:
        return 1.0
    at = probes(slot.size)
    return float(distance(value.flat[at], expected.flat[at])) if slot.numeric and value.dtype.kind != "O" else 0.0
