"""Looks at the tensors of a float model's log that a device may have quantized."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..._core import thresholds as t
from ..._core.memory_budget import MemoryBudget
from ..._core.values import Value, Values, distinct, is_float, subsample
from ..._logs.dumps.match.similarity import distance
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from .activations import classify, fitted, in_all_samples

# This many tensors, spread over the model, are looked at to tell whether the device quantizes.
GRID_VOTERS = 32


def comparable(samples: Iterable[Values], golden: Values) -> list[str]:
    """Return the float32 tensors that each sample holds, in the right shape in the first."""
    first, names = next(others := iter(samples)), []
    for name, theirs in golden.items():
        if isinstance(ours := first.get(name), np.ndarray) and isinstance(theirs, np.ndarray):
            is_alike = ours.shape == theirs.shape and ours.size and ours.dtype.kind in "fiu"
            names += [name] if is_alike and theirs.dtype == np.float32 else []
    for sample in others:
        names = [name for name in names if isinstance(sample.get(name), np.ndarray)]
    return names


def pair(logged: Values, golden: Values, name: str) -> tuple[np.ndarray, np.ndarray]:
    return np.asarray(logged[name]), np.asarray(golden[name])


def printing_error(origin: DeviceInfo) -> tuple[float, float]:
    relative, absolute = origin.printed or (0.0, 0.0)
    return relative, absolute


def is_float_tensor(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype)


def reads_codes(graph: Graph, logged: Values, golden: Values) -> bool:
    """Tell whether most activations have 256 values at most, as they do if they read 8 bits and write floats."""

    def has_few_values(name: str) -> bool:
        ours, theirs = (distinct(subsample(x)).size for x in pair(logged, golden, name))
        return t.MIN_GRID_LEVELS <= ours <= 2**8 < theirs / 2

    nodes = (node for node in graph.nodes if node.op_type in op_traits.ACTIVATIONS - op_traits.EXACT)
    names = comparable([logged], {name: golden[name] for node in nodes for name in node.output if name in golden})
    voters = [name for name in names[:: len(names) // GRID_VOTERS + 1] if is_float_tensor(logged[name])]
    return 2 * sum(map(has_few_values, voters)) > max(len(voters), t.PROVING_UNITS)


def keeps_its_scales(samples: Sequence[Values], golden: Values, origin: DeviceInfo, budget: MemoryBudget) -> bool:
    """Tell whether the samples of most dequantized tensors lie on one grid. `budget` is the one that spilled them."""
    names, kept = comparable(samples, golden) if len(samples) > 1 else [], []
    for name in names[:: len(names) // GRID_VOTERS + 1]:
        first, expected = pair(samples[0], golden, name)
        if classify([first], expected, printing_error(origin)).form == "dequantized":
            logged = in_all_samples(samples, name, budget)
            kept.append(classify(logged, expected, printing_error(origin)).form == "dequantized")
    return 2 * sum(kept) >= len(kept)


def is_quantized_copy(logged: Value, given: Value) -> bool:
    """Tell whether a logged input is the given one, quantized."""
    if not isinstance(logged, np.ndarray) or not comparable([{"": logged}], {"": given}):
        return False
    found = classify([logged], np.asarray(given), (0.0, 0.0))
    found = fitted(found, logged, np.asarray(given)) if found.form == "raw" else found
    return found.is_quantized and bool(
        distance(subsample(found.real(logged)), subsample(np.asarray(given))) <= t.VERY_CLOSE_DISTANCE
    )
