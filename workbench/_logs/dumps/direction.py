"""Finds out whether the numbers in a dump's file names count up or down."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from ..._core.errors import WorkbenchError, log_ignored
from .entry import DumpArray
from .match.match import Matched


def match_either_way(
    match: Callable[[Sequence[DumpArray]], Matched], entries: Sequence[DumpArray], tensors: Iterable[str]
) -> Matched:
    """Match the entries with their numbers read in each direction, and keep the result that matches the layer order.

    `tensors` are the model's, in execution order. ovxlib counts down for a model from ONNX, so that is tried first.
    """
    if not any(entry.may_count_down for entry in entries):
        return match(entries)
    position = {name: index for index, name in enumerate(tensors)}
    down = [replace(e, order=-e.order) if e.may_count_down and e.order is not None else e for e in entries]
    results, errors = [], []
    for numbered in down, entries:
        try:
            matched = match(numbered)
        except WorkbenchError as error:
            log_ignored(error, "The dump's numbers may count the other way")
            errors.append(error)
            continue
        forward, backward = _steps(matched, position)
        if forward and not backward:
            return matched
        results.append((forward - backward, matched))
    lead, best = max(results, key=lambda result: result[0], default=(0, None))
    if best is None or (errors and lead <= 0):
        raise errors[0]
    return best


def _steps(matched: Matched, position: dict[str, int]) -> tuple[int, int]:
    """Return how often the file with the next number holds a later tensor, and how often an earlier one."""
    found = matched.matches.items()
    places = sorted((e.order, position.get(m.tensor, -1)) for e, m in found if m.tensor and e.order is not None)
    later = [after > before for (first, before), (second, after) in pairwise(places) if first != second]
    return sum(later), len(later) - sum(later)
