"""Tells a wrong layer's file from a file that the graph has no tensor for, such as a partial sum.

A wrong tensor makes the tensors after it wrong. Where those are right, and would not be if they had been computed from
the file, the file is something else.
"""

from ...._core.thresholds import MAX_FOLLOWED_PRODUCTS, SAME_DISTANCE, VERY_CLOSE_DISTANCE
from ..entry import DumpArray
from .state import MatchState

# A later file refutes a match that takes it this many times further away. A true match only ever brings it nearer, so
# this need only exceed the spread of rounding noise.
REFUTING_RATIO = 2


def is_refuted(state: MatchState, name: str, entry: DumpArray) -> bool:
    """Tell whether the next matched tensor shows that this one was right, and was not the entry."""
    if entry.complete:
        return False
    model = state.model
    value = state.read(name, entry, state.expected[name])
    for spec, replayed in model.after(name, value, state.values, MAX_FOLLOWED_PRODUCTS):
        if spec.name in state.pairs:
            right = state.fitting(spec.name, state.expected[spec.name], VERY_CLOSE_DISTANCE)
            return any(_is_worse(state.probe(spec.name, [own], replayed)[own], gap) for own, gap in right.items())
    beyond = min(model.descendants(name) & state.pairs.keys(), key=model.position.__getitem__, default=None)
    return beyond is not None and bool(state.fitting(beyond, state.expected[beyond], VERY_CLOSE_DISTANCE))


def is_bypassed(state: MatchState, name: str, entry: DumpArray) -> bool:
    """Tell whether the next entry that fits was computed from this tensor's replay, and not from the entry.

    This is `is_refuted` for a pass over the layers that has not yet matched the later tensors.
    """
    if entry.complete:
        return False
    values = state.expected[name], state.read(name, entry, state.expected[name])
    walks = (state.model.after(name, value, state.values, MAX_FOLLOWED_PRODUCTS) for value in values)
    for (spec, right), (_, wrong) in zip(*walks, strict=True):
        fits = (state.fitting(spec.name, value, VERY_CLOSE_DISTANCE) for value in (right, wrong))
        if others := [other for found in fits for other in found if other is not entry]:
            without, with_entry = (min(state.probe(spec.name, others, value).values()) for value in (right, wrong))
            return _is_worse(with_entry, without)
    return False


def _is_worse(gap: float, than: float) -> bool:
    return gap > REFUTING_RATIO * than + SAME_DISTANCE
