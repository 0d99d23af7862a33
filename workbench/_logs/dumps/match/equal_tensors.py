"""Sorts out tensors that should hold the same values, and that content alone cannot tell apart."""

from collections.abc import Container, Mapping

import numpy as np

from ...._core.values import Value
from .similarity import SAME, distance, probes
from .state import CONSUMERS, CONTENT, Ambiguous, MatchState, Pair


def resolve_equal_tensors(state: MatchState) -> None:
    """Where two branches differ and should not, only what follows them can tell which is wrong."""
    guessed = [name for name, pair in state.pairs.items() if pair.entry in state.choices]
    for name in (name for name in guessed if _apart(state.values[name], state.expected[name])):
        entry = state.pairs[name].entry
        if twin := next((twin for twin in state.choices[entry] if _may_swap(state, name, twin, guessed)), None):
            other = state.pairs[twin].entry
            kept, swapped = _distance(state, {name: name, twin: twin}), _distance(state, {name: twin, twin: name})
            if swapped < kept / 2:
                state.pairs[name], state.pairs[twin] = Pair(other, CONSUMERS), Pair(entry, CONSUMERS)
                state.values[name], state.values[twin] = state.values[twin], state.values[name]
            elif swapped <= 2 * kept + SAME:
                raise Ambiguous([entry, other], [name, twin])


def move_to_reshapes(state: MatchState) -> None:
    """One entry for a tensor and its Reshape goes to the later, so that both layers are judged."""
    for name, copy in state.model.copies.items():
        pair = state.pairs.get(name)
        if pair and copy not in state.pairs and copy in state.choices.get(pair.entry, ()):
            here, there = (state.gap(at, pair.entry) for at in (name, copy))
            if pair.by != CONTENT or there <= 1.1 * here + SAME:
                state.pairs[copy] = state.pairs.pop(name)


def _may_swap(state: MatchState, name: str, twin: str, guessed: Container[str]) -> bool:
    if twin == name or twin not in guessed or _apart(state.expected[twin], state.expected[name]):
        return False
    entry, other = state.pairs[name].entry, state.pairs[twin].entry
    return (
        _apart(state.values[twin], state.values[name])
        and twin not in state.model.descendants(name)
        and name not in state.model.descendants(twin)
        and name in state.choices[other]
        and None in (entry.order, other.order)
    )


def _distance(state: MatchState, sources: Mapping[str, str]) -> float:
    """How far the matched tensors are from their replay, if each of these took the value of another."""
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
    return bool(a.size != b.size or distance(a[probes(a.size)], b[probes(a.size)]) > SAME or distance(a, b) > SAME)
