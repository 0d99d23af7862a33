"""Finds a class or a token that the device chooses against the expected one, by more than rounding explains."""

from dataclasses import dataclass

import numpy as np

from .._core.thresholds import LEAST_LEAD, TIED_FLOORS
from .._core.values import Value, is_classes, is_float, shape_of
from .._model import op_traits
from .._model.graph import Graph
from .noise_floor import NoiseFloor

# Between a product and the scores that it gives, a model has only operators like these.
AFTER_PRODUCTS = op_traits.NO_ACCUMULATION | op_traits.QUANTIZERS | {"Softmax", "LogSoftmax"}


@dataclass(frozen=True)
class ChangedAnswer:
    """The index that the device ranks first in an output, the expected one, and that one's expected lead."""

    name: str
    sample: int
    actual: int
    expected: int
    margin: float


def changed_answer(floor: NoiseFloor, name: str, value: Value, sample: int, draws: int) -> ChangedAnswer | None:
    """Return the changed answer with the clearest lead, if the output holds scores. `floor` is the whole run's."""
    right, cpu = floor.replay.expected[name], floor.replay.cpu
    if not isinstance(right, np.ndarray) or shape_of(value) != right.shape or not right.size:
        return None
    is_real = is_float(right.dtype) or floor.replay.in_steps(name)
    is_classifier = is_real and is_classes(np.empty(right.shape, np.float32))
    if not (is_classifier or (is_real and right.ndim in (1, 2, 3) and _follows_a_product(cpu.graph, name))):
        return None
    width = right.size // len(right) if is_classifier else right.shape[-1]
    ours, theirs = (np.reshape(x, (-1, width)) for x in (value, right))
    chosen, best = ours.argmax(1), theirs.argmax(1)
    if not (rows := np.flatnonzero(chosen != best)).size:
        return None
    scores, at = theirs[rows].astype(np.float64), np.arange(rows.size)
    with np.errstate(all="ignore"):
        lead = scores[at, best[rows]] - scores[at, chosen[rows]]
        clear = lead > LEAST_LEAD * np.ma.masked_invalid(scores).std(1).filled(np.inf)
        if clear.any():
            noise = floor.of_elements(name, draws).reshape(-1, width)[rows]
            own = np.hypot(noise[at, best[rows]], noise[at, chosen[rows]])
            clear &= lead > TIED_FLOORS * np.maximum(own, np.sqrt(2 * np.mean(noise**2, 1)))
    if not clear.any():
        return None
    row = int(np.where(clear, lead, -1).argmax())
    return ChangedAnswer(name, sample, int(chosen[rows[row]]), int(best[rows[row]]), float(lead[row]))


def _follows_a_product(graph: Graph, name: str) -> bool:
    """Tell whether the tensor comes from a product, as logits do, and not from a norm, as hidden states do."""
    node = graph.producer.get(name)
    while node and node.op_type in AFTER_PRODUCTS:
        sources = [source for source in graph.reads[node.name] if source not in graph.constants]
        is_one = len(sources) == 1 or (sources and node.op_type in op_traits.MOVEMENT)
        node = graph.producer.get(sources[0]) if is_one else None
    return bool(node and node.op_type in op_traits.COMPUTE_BOUND)
