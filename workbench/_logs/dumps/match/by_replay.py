"""Replays each layer on the entries that are matched so far, and matches the entry that fits its output."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...._core.thresholds import SAME_DISTANCE, SHORTLIST_RATIO, VERY_CLOSE_DISTANCE
from ..entry import DumpArray
from .extra_files import is_bypassed
from .similarity import distance
from .state import CONTENT, Ambiguous, Assignment, MatchState, Pair
from .tensor_spec import TensorSpec

# Files within this factor of the best distance on all values fit equally well.
TIED_RATIO = 1.001
# A file is kept for a later tensor if that leaves less than this share of the distance.
LATER_TENSOR_SHARE = 0.9


def match_by_replay(state: MatchState, fixed: Sequence[Assignment]) -> None:
    """Forget all matches except the `fixed` ones, and match the layers again in execution order."""
    given = {name: value for name, _, value in fixed}
    state.pairs = {name: pair for name, pair, _ in fixed}
    state.used = {pair.entry for pair in state.pairs.values()}
    state.values = dict(state.model.golden)
    for layer in state.model.layers:
        outputs = state.model.outputs(layer, state.values)
        state.expected |= outputs
        state.values |= outputs
        for name in outputs:
            if name in given:
                state.values[name] = given[name]
            elif entry := _fitting(state, name):
                state.pairs[name] = Pair(entry, CONTENT)
                state.used.add(entry)
                state.values[name] = state.read(name, entry, outputs[name])


def _fitting(state: MatchState, name: str) -> DumpArray | None:
    """Return the entry that is close to the tensor and no closer to a later one, or None."""
    spec, expected = state.model.specs.get(name), state.expected[name]
    if spec is None or not (probed := state.close(name)):
        return None
    best = min(probed, key=probed.__getitem__)
    plain = best.order is None and not best.shaped and best.cpu_copy is None  # only its values identify it
    if plain and probed[best] <= SAME_DISTANCE and spec.nearest(best, np.asarray(expected))[0] <= SAME_DISTANCE:
        return best
    later = dict(state.model.after(name, expected, state.values, 0))
    own = [entry for entry in probed if not _belongs_later(state, entry, name, probed[entry], later)]
    own = [entry for entry in own if probed[entry] <= VERY_CLOSE_DISTANCE or not is_bypassed(state, name, entry)]
    own = [entry for entry in own if spec.has_shape_of(entry)] or own
    if len(own) < 2:
        return own[0] if own and not _comes_second(state, own[0], name) else None
    if all(entry.order is not None for entry in own):
        return _first_in_order(state, name, {entry: probed[entry] for entry in own}, later)
    bound = SHORTLIST_RATIO * min(probed[entry] for entry in own) + SAME_DISTANCE
    return _nearest(state, spec, [entry for entry in own if probed[entry] <= bound])


def _first_in_order(
    state: MatchState, name: str, probed: Mapping[DumpArray, float], later: Mapping[TensorSpec, np.ndarray]
) -> DumpArray:
    """Return the entry with the lowest number, unless another is much nearer and can be no later tensor."""
    first, best = min(probed, key=lambda entry: entry.order or 0), min(probed, key=probed.__getitem__)
    bound = SHORTLIST_RATIO * probed[best] + SAME_DISTANCE
    golden = state.near_golden[best].get(name, math.inf) <= bound  # or else golden says nothing of later tensors
    if probed[first] > bound and golden and not _later_views(state, best, name, probed[best], later):
        return best
    return first


def _nearest(state: MatchState, spec: TensorSpec, entries: Sequence[DumpArray]) -> DumpArray:
    """Return the entry that is nearest over all values. Raise if equally near entries differ from each other."""
    views = [np.asarray(values[spec.name]) for values in (state.expected, state.model.golden)]
    fits = {entry: min((spec.nearest(entry, view) for view in views), key=lambda fit: fit[0]) for entry in entries}
    best = min(entries, key=lambda entry: fits[entry][0])
    gap, value = fits[best]
    tied = [entry for entry in entries if fits[entry][0] <= TIED_RATIO * gap]
    if any(distance(fits[entry][1].ravel(), value.ravel()) > max(gap, SAME_DISTANCE) for entry in tied):
        raise Ambiguous(tied, [spec.name])
    return best


def _comes_second(state: MatchState, entry: DumpArray, name: str) -> bool:
    """Tell whether the entry's number shows that it is the tensor's Reshape, and an earlier entry the wrong tensor."""
    if entry.order is None or state.model.copies.get(name) not in state.choices[entry]:
        return False
    earlier = {other.order: other for other in state.choices if other.order is not None and other.order < entry.order}
    return bool(earlier) and (last := earlier[max(earlier)]) not in state.used and name in state.choices[last]


def _later_views(
    state: MatchState, entry: DumpArray, name: str, probed: float, later: Mapping[TensorSpec, np.ndarray]
) -> list[tuple[TensorSpec, np.ndarray]]:
    """Return the values of the unmatched later tensors that the entry is about as near to as to this one."""
    model, bound = state.model, SHORTLIST_RATIO * probed + SAME_DISTANCE
    views = [(model.specs[n], model.golden[n]) for n, gap in state.near_golden[entry].items() if gap <= bound]
    replayed = ((spec, value) for spec, value in later.items() if spec.name in state.choices[entry])
    views += [(spec, value) for spec, value in replayed if state.probe(spec.name, [entry], value)[entry] <= bound]
    ahead = ((spec, value) for spec, value in views if model.position[spec.name] > model.position[name])
    return [(spec, np.asarray(value)) for spec, value in ahead if spec.name not in state.pairs]


def _belongs_later(
    state: MatchState, entry: DumpArray, name: str, probed: float, later: Mapping[TensorSpec, np.ndarray]
) -> bool:
    specs, golden = state.model.specs, state.model.golden
    views = _later_views(state, entry, name, probed, later)
    if not views:
        return False
    cpu_copy, shaped = state.cpu_copy(entry, name), specs[name].has_shape_of(entry)
    here = min(specs[name].nearest(cpu_copy, np.asarray(values[name]))[0] for values in (state.expected, golden))
    for spec, value in views:
        shaped_there = not shaped and spec.has_shape_of(entry)
        if here > SAME_DISTANCE or shaped_there:
            there = spec.nearest(state.cpu_copy(entry, spec.name), value)[0]
            if there < LATER_TENSOR_SHARE * here - SAME_DISTANCE or (shaped_there and there <= here + SAME_DISTANCE):
                return True
    return False
