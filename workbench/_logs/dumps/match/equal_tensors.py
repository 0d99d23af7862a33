"""Matches tensors that should hold the same values, and that their values alone cannot tell apart."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...._core.thresholds import SAME_DISTANCE
from ...._core.values import Value
from .similarity import Rows, distance, probes
from .state import CONSUMERS, CONTENT, Ambiguous, MatchState, Pair

# A file goes to a tensor's Reshape, so that both layers are judged, if it is at most this factor further from that.
RESHAPE_RATIO = 1.1
# Of two ways to give two files to two equal tensors, one must be this many times nearer. Otherwise it is ambiguous.
SWAP_RATIO = 2


def resolve_equal_tensors(state: MatchState) -> None:
    """Swap the entries of two tensors that should be equal and are not, if the later layers then fit better.

    Only the layers after them can show which of the two is wrong. Raise if they do not.
    """
    by_content = [name for name, pair in state.pairs.items() if pair.entry in state.choices]
    for name, equals in _wrong_with_equals(state, by_content):
        entry = state.pairs[name].entry
        if sibling := next((sibling for sibling in equals if _may_swap(state, name, sibling)), None):
            other = state.pairs[sibling].entry
            kept = _distance(state, {name: name, sibling: sibling})
            swapped = _distance(state, {name: sibling, sibling: name})
            if swapped < kept / SWAP_RATIO:
                state.pairs[name], state.pairs[sibling] = Pair(other, CONSUMERS), Pair(entry, CONSUMERS)
                state.values[name], state.values[sibling] = state.values[sibling], state.values[name]
            elif swapped <= SWAP_RATIO * kept + SAME_DISTANCE:
                raise Ambiguous([entry, other], [name, sibling])


def move_to_reshapes(state: MatchState) -> None:
    """Move an entry that fits both a tensor and its Reshape to the Reshape, so that both layers are judged."""
    for name, copy in state.model.copies.items():
        pair = state.pairs.get(name)
        if pair and copy not in state.pairs and copy in state.choices.get(pair.entry, ()):
            here, there = (state.gap(at, pair.entry) for at in (name, copy))
            if pair.by != CONTENT or there <= RESHAPE_RATIO * here + SAME_DISTANCE:
                state.pairs[copy] = state.pairs.pop(name)


def _wrong_with_equals(state: MatchState, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each tensor that is off its replay, with those whose replays equal its own on a few of the values."""
    specs, by_size = state.model.specs, defaultdict[int, list[str]](list)
    for name in sorted(names, key=state.model.position.__getitem__):
        by_size[specs[name].size].append(name)
    probed = {name: np.asarray(state.expected[name]).flat[probes(specs[name].size)] for name in names}
    rows = {size: Rows(np.array([probed[name] for name in alike], float)) for size, alike in by_size.items()}
    for name in names:
        if _apart(state.values[name], state.expected[name]):
            equal = rows[specs[name].size].distances(probed[name]) <= SAME_DISTANCE
            yield name, [by_size[specs[name].size][index] for index in np.flatnonzero(equal)]


def _may_swap(state: MatchState, name: str, sibling: str) -> bool:
    if sibling == name or _apart(state.expected[sibling], state.expected[name]):
        return False
    entry, other = state.pairs[name].entry, state.pairs[sibling].entry
    return (
        _apart(state.values[sibling], state.values[name])
        and sibling not in state.model.descendants(name)
        and name not in state.model.descendants(sibling)
        and name in state.choices[other]
        and sibling in state.choices[entry]
        and None in (entry.order, other.order)
    )


def _distance(state: MatchState, sources: Mapping[str, str]) -> float:
    """Return the total distance of the matched tensors from their replays, if each key took the value of its source."""
    model, values, total = state.model, dict(state.values), 0.0
    for layer in model.layers:
        for name, value in model.outputs(layer, values).items():
            if name in sources:
                values[name] = np.reshape(state.values[sources[name]], np.shape(value))
            elif name not in state.pairs:
                values[name] = value
            elif model.specs[name].numeric and np.size(values[name]) == np.size(value):
                total += float(distance(np.ravel(values[name]), np.ravel(value)))
    return total


def _apart(first: Value, second: Value) -> bool:
    a, b = np.ravel(first), np.ravel(second)
    if a.size != b.size:
        return True
    at = probes(a.size)
    return bool(distance(a[at], b[at]) > SAME_DISTANCE or distance(a, b) > SAME_DISTANCE)
