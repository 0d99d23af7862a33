"""Makes one sample of a log from the arrays of a rewritten graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...._core import thresholds as t
from ...._core.grids import is_whole
from ...._core.layouts import AS_IN_MODEL, CHANNELS_LAST
from ...._core.values import Value, Values, is_float
from ...log import Match
from ..entry import DumpArray
from ..match.by_name import NameMatch
from ..match.expected import ExpectedTensors
from ..match.similarity import distance
from ..match.state import CONSUMERS, CONTENT
from ..match.tensor_spec import RAW
from ..text_precision import restored
from .arrays import Arrays, Fit
from .assign import TensorAssigner

# An input is the given one, normalized, if the two are this near once each channel is standardized. float16 gives 1e-3.
NORMALIZED_DISTANCE = 2e-3

NOT_IN_MODEL = "it is a copy, or a tensor that only the compiler's graph has"


@dataclass(frozen=True)
class Rewritten:
    """The matched tensors. `fitting` are near their replay, and `moved` are not where or as their names say."""

    tensors: dict[str, Value]
    matches: dict[DumpArray, Match]
    fitting: set[str]
    moved: set[str]


def match_rewritten(model: ExpectedTensors, named: Mapping[DumpArray, NameMatch | None]) -> Rewritten:
    """Match the entries by content, with their names as hints. An input's quantized form is one of the tensors."""
    arrays = Arrays(named, model.position)
    assignment = TensorAssigner(model, arrays, _quantized_inputs(model, arrays))
    fits = assignment.run()
    matches = {entry: Match(entry.label, note=NOT_IN_MODEL) for entry in named}
    tensors, moved = dict[str, Value](), set[str]()
    for name in (name for name in model.specs if name in fits):
        fit, spec = fits[name], model.specs[name]
        array, value = fit.array, assignment.arrays[name]
        is_raw = array.is_integer and is_float(spec.dtype) and _is_unlike(value, model.golden[name])
        if spec.grid:
            value = spec.nearest(DumpArray("", values=value.reshape(-1)), np.asarray(model.golden[name]))[1]
        elif not is_raw:
            value = restored(array.entries[0], value.astype(spec.dtype, copy=False))
        tensors[name] = value
        by = array.by if name in array.hints else CONTENT if fit.distance <= t.CLOSE_DISTANCE else CONSUMERS
        layout = "in tiles" if len(array.entries) > 1 else fit.layout.name
        matches |= {entry: Match(entry.label, name, by, layout, RAW if is_raw else "") for entry in array.entries}
        if name not in array.hints or layout not in (AS_IN_MODEL, CHANNELS_LAST):
            moved.add(name)
    fitting = {name for name, fit in fits.items() if fit.distance <= t.CLOSE_DISTANCE and name in model.position}
    return Rewritten(tensors, matches, fitting, moved & fitting | (assignment.renamed() & model.position.keys()))


def normalized_inputs(named: Mapping[DumpArray, NameMatch | None], given: Values) -> dict[str, np.ndarray]:
    """Return the dump's own inputs, where they are the given ones with a mean and a deviation for each channel."""
    found = {}
    for entry, match in named.items():
        name = match.tensors[0] if match and match.tensors else ""
        own, raw = entry.values, given.get(name)
        if own is None or not isinstance(raw, np.ndarray) or not is_float(raw.dtype) or name in found:
            continue
        if own.size == raw.size > 0 and raw.ndim > 1 and _is_unlike(own, raw):
            a, b = (np.moveaxis(x.reshape(raw.shape), 1, 0).reshape(raw.shape[1], -1) for x in (own, raw))
            with np.errstate(all="ignore"):
                a, b = ((x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) for x in (a, b))
            if distance(a.ravel(), b.ravel()) <= NORMALIZED_DISTANCE and not is_whole(own):
                found[name] = own.reshape(raw.shape).astype(raw.dtype)
    return found


def _quantized_inputs(model: ExpectedTensors, arrays: Arrays) -> dict[str, Fit]:
    found = {}
    for name in (name for name in model.graph.inputs if name in model.specs and is_float(model.specs[name].dtype)):
        fits = arrays.fits(name, np.asarray(model.golden[name])) if model.specs[name].numeric else []
        fits = [fit for fit in fits if name in fit.array.hints and fit.distance <= t.VERY_CLOSE_DISTANCE]
        if quantized := [fit for fit in fits if fit.array.is_quantized]:
            found[name] = min(quantized, key=lambda fit: (fit.array.is_named(name), fit.distance))
    return found


def _is_unlike(value: np.ndarray, other: Value) -> bool:
    return bool(distance(value.ravel(), np.ravel(other)) > t.VERY_CLOSE_DISTANCE)
