"""Goes through the layers in order, and gives each tensor the array that holds it.

An array with a tensor's exact name and size is that tensor, unless it holds another one. Any other array that is far
from a tensor's replay is a fault if the later arrays were computed from it, and else a tensor that the model lacks.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import takewhile
from typing import TypeAlias

import numpy as np

from ...._core import thresholds as t
from ...._core.layouts import AS_IN_MODEL, PADDED, TRANSPOSED
from ...._core.values import Value, is_float
from ...._model import op_traits
from ..entry import DumpArray
from ..match.by_name import MAPPED, POSITION, SUFFIXED
from ..match.expected import ExpectedTensors
from ..match.similarity import distance
from ..match.tensor_spec import TensorSpec
from .arrays import Array, Arrays, Fit, rescaled

# An array's distance from a tensor is multiplied by the first number if it has that tensor's name, and by the second if
# it has that name with an addition.
NAMED_WEIGHT, HINTED_WEIGHT = 0.5, 0.9
# An array belongs to a later tensor if it is this many times nearer to that.
FUSED_GAIN = 1.2
# The later arrays decide for or against an array if it brings them this many times nearer to their replay, or further.
DECIDING_RATIO = 2
# Distances below this, which rounding to 8 bits gives, decide nothing.
ROUNDING_DISTANCE = 0.01
# This many readings of arrays are tried as a tensor that no array fits.
HINTED_GUESSES = 4

# Later tensors, each with one way of reading an array as it.
Following: TypeAlias = list[tuple[str, Fit]]


class TensorAssigner:
    """`fits` holds the array of each tensor that has one, once `run` has returned."""

    def __init__(self, model: ExpectedTensors, arrays: Arrays, inputs: dict[str, Fit]) -> None:
        self._model, self._arrays = model, arrays
        self._ports = {*model.graph.inputs, *model.graph.outputs}
        self.fits: dict[str, Fit] = {}
        self.arrays: dict[str, np.ndarray] = {}  # what each of the `fits` reads
        self._holder: dict[DumpArray, str] = {}
        # The dump's values where a tensor has an array, and else the replay on those.
        self._values: dict[str, Value] = dict(model.golden)
        # For each array, how near it has come to any tensor so far. A tensor's copy is not taken for the next one.
        self._least: dict[Array, float] = {}
        self._layouts: dict[Array, str] = {}  # in which it is a tensor's copy
        # For each tensor, itself and the tensors that it is computed from since the last product.
        self._sources: dict[str, set[str]] = {}
        for name, fit in inputs.items():
            self._assign(name, fit)

    def run(self) -> dict[str, Fit]:
        model = self._model
        last_reader = {name: layer for layer in model.layers for name in layer.inputs}
        for layer in model.layers:
            self._values |= model.outputs(layer, self._values)
            inputs = () if layer.op in op_traits.COMPUTE_BOUND else layer.inputs
            above = {source for name in inputs for source in self._sources.get(name, ())}
            for name in layer.outputs:
                self._sources[name] = {name, *(n for n in above if self._are_near(name, n))}
                if name in model.specs and model.specs[name].numeric and (fit := self._choose(name)):
                    self._assign(name, fit)
            # A replay that no layer reads again gives its memory to the next ones.
            self._values |= {name: model.golden[name] for name in layer.inputs if last_reader[name] is layer}
        return self.fits

    def renamed(self) -> set[str]:
        """Return the tensors that got no array, and whose name is on a copy of another tensor."""
        copies = (array for array, gap in self._least.items() if gap <= t.VERY_CLOSE_DISTANCE)
        return {name for array in copies if self.fits.keys().isdisjoint(array.hints) for name in array.hints}

    def _choose(self, name: str) -> Fit | None:
        """Return the array that holds the tensor, if any does."""
        expected = np.asarray(self._values[name])
        fits = [fit for fit in self._fits(name, expected, self._sources[name]) if self._may_hold(name, fit)]
        named = _plainest([fit for fit in fits if fit.array.is_named(name)])
        if named and (named.array.by in (MAPPED, POSITION) or name in self._model.graph.outputs):
            return self._as_named(named, fits)
        if not _is_real(self._model.specs[name]):  # sizes and flags are much alike
            return named if named and named.distance <= t.SAME_DISTANCE else None
        later = cache(partial(self._following, name))
        if named and self._fits_nothing(name, named, fits, later):  # it is judged, even if another array is right
            fits = [fit for fit in fits if fit.array is named.array]
        free = [fit for fit in fits if self._is_free_for(name, fit)]
        best = next((fit for fit in self._nearest_first(name, free) if not self._fits_later(name, fit, later)), None)
        is_relaid = named and best and best.array is named.array and best is not named
        if best and best.distance <= t.VERY_CLOSE_DISTANCE and not is_relaid:
            return best
        chosen = self._settle_doubt(name, best, named, self._hinted(name, fits, later) if best is None else [], later)
        if chosen is None or chosen.distance <= t.VERY_CLOSE_DISTANCE:
            return chosen
        plain = _plainest([fit for fit in fits if fit.array is chosen.array])  # wrong values do not show their layout
        if plain is chosen or plain is None or not plain.is_stated:
            return chosen
        return plain if self._support(name, plain) * DECIDING_RATIO > self._support(name, chosen) else chosen

    def _fits(self, name: str, value: np.ndarray, hints: Iterable[str] = ()) -> list[Fit]:
        """Return the arrays that can hold this value of the tensor, if they are anywhere near or have such a name."""
        return self._arrays.fits(name, self._real(name, value), t.CLOSE_DISTANCE / NAMED_WEIGHT, hints)

    def _real(self, name: str, value: np.ndarray) -> np.ndarray:
        grid = self._model.specs[name].grid
        return grid.dequantize(value) if grid and not is_float(value.dtype) else value

    def _settle_doubt(
        self, name: str, best: Fit | None, named: Fit | None, hinted: Sequence[Fit], later: Callable[[], Following]
    ) -> Fit | None:
        """Let the later arrays decide between the nearest array, the one with the tensor's name, and none."""
        support = {fit: self._support(name, fit) for fit in dict.fromkeys(filter(None, [best, named, *hinted]))}
        needed = DECIDING_RATIO * max(support[best] if best else 1, 1)
        if followed := [fit for fit in support if support[fit] >= needed and (fit is named or fit in hinted)]:
            return max(followed, key=support.__getitem__)
        if best and support[best] * DECIDING_RATIO > 1:
            return best
        if name in self._model.graph.outputs:  # no compiler removes an output, so its array is there, even if far off
            own = (fit for fit in hinted if name in fit.array.hints and fit.array.entries[0] not in self._holder)
            return next(own, None)
        if named is None or named.array.entries[0] in self._holder or self._fits_later(name, named, later):
            return None
        return named

    def _following(self, name: str) -> Following:
        """Return the fits of the tensors that follow from this one's replay, before the next product."""
        after = self._model.after(name, self._values[name], self._values, 0)
        near = takewhile(lambda pair: self._are_near(name, pair[0].name), after)
        return [(spec.name, fit) for spec, value in near if spec.numeric for fit in self._fits(spec.name, value)]

    def _fits_later(self, name: str, fit: Fit, later: Callable[[], Following]) -> bool:
        """Tell whether the array is clearly nearer to a later tensor, as when a bias or an activation was fused."""
        if fit.array.is_named(name) and fit.distance <= t.VERY_CLOSE_DISTANCE:
            return False
        reach = min(_cost(name, fit) / FUSED_GAIN, t.CLOSE_DISTANCE)
        return any(other.array is fit.array and _cost(tensor, other) < reach for tensor, other in later())

    def _fits_nothing(self, name: str, named: Fit, fits: Sequence[Fit], later: Callable[[], Following]) -> bool:
        """Tell whether the array is far from this tensor in every layout, and from the earlier and the next ones."""
        gaps = (self._least.get(named.array, np.inf), *(fit.distance for fit in fits if fit.array is named.array))
        return min(gaps) > t.CLOSE_DISTANCE and not self._fits_later(name, named, later)

    def _may_hold(self, name: str, fit: Fit) -> bool:
        """Tell whether the array may be this tensor. `mapping=` always wins, as does an input's or output's name."""
        array = fit.array
        if array.by in (MAPPED, POSITION) or (array.by != SUFFIXED and not self._ports.isdisjoint(array.hints)):
            return name in array.hints
        return fit.layout.name != PADDED or name in array.hints or fit.distance <= t.VERY_CLOSE_DISTANCE

    def _as_named(self, named: Fit, fits: Sequence[Fit]) -> Fit:
        """Keep an array at its tensor, in another layout only if earlier arrays have that layout too."""
        usual = {fit.layout.name for fit in self.fits.values()} - {TRANSPOSED}
        own = [fit for fit in fits if fit.array is named.array and fit.layout.name in usual]
        return min([named, *own], key=lambda fit: fit.distance)

    def _is_free_for(self, name: str, fit: Fit) -> bool:
        """Tell whether the array is no nearer to an earlier tensor. One with this tensor's name may repeat that."""
        holder = self._holder.get(fit.array.entries[0])
        if holder is not None:
            return holder not in self._sources[name] and _cost(name, fit) < _cost(holder, self.fits[holder])
        return fit.array.is_named(name) or fit.distance <= self._least.get(fit.array, np.inf) + t.SAME_DISTANCE

    def _nearest_first(self, name: str, fits: Sequence[Fit]) -> list[Fit]:
        """Return the arrays that are close. Of two forms of one tensor, later layers read the quantized one."""

        def limit(fit: Fit) -> float:
            is_near = not fit.array.hints or any(self._are_near(name, hint) for hint in fit.array.hints)
            return t.CLOSE_DISTANCE if is_near else t.VERY_CLOSE_DISTANCE

        close = sorted((fit for fit in fits if fit.distance <= limit(fit)), key=partial(_cost, name))
        forms = [fit for fit in close[1:] if fit.array.hints and fit.array.hints == close[0].array.hints]
        if forms and not close[0].array.is_quantized:
            return [fit for fit in forms if fit.array.is_quantized] + close
        return close

    def _are_near(self, first: str, second: str) -> bool:
        return abs(self._model.position.get(first, 0) - self._model.position.get(second, 0)) <= t.HINT_REACH

    def _hinted(self, name: str, fits: Sequence[Fit], later: Callable[[], Following]) -> list[Fit]:
        """Return the arrays that may be this tensor gone wrong: their name is that of a tensor just before it.

        One that holds a later tensor is not. One that repeats an earlier tensor is tried only in that layout.
        """
        sources, is_output = self._sources[name], name in self._model.graph.outputs
        own = [fit for fit in fits if not sources.isdisjoint(fit.array.hints) and fit.layout.name != PADDED]
        own = [fit for fit in own if self._is_movable(fit, name)]
        if own and not is_output:
            taken = {fit.array for _, fit in later() if fit.distance <= t.VERY_CLOSE_DISTANCE}
            taken |= {fit.array for fit in own if fit.distance <= ROUNDING_DISTANCE / DECIDING_RATIO}
            own = [fit for fit in own if fit.array not in taken]
            own = [fit for fit in own if self._layouts.get(fit.array, fit.layout.name) == fit.layout.name]
        return sorted(own, key=lambda fit: (name not in fit.array.hints, fit.distance))[:HINTED_GUESSES]

    def _is_movable(self, fit: Fit, name: str) -> bool:
        """Tell whether the array has no tensor, or the one before a bias or an activation that may be fused to it."""
        holder, layer = self._holder.get(fit.array.entries[0]), self._model.layers[self._model.position[name]]
        return holder is None or (not fit.array.is_named(holder) and layer.inputs == (holder,))

    def _support(self, name: str, fit: Fit) -> float:
        """Return how many times nearer the later arrays are to their replay if the tensor has this array's values."""
        model, ratios = self._model, []
        values = (self._decoded(name, fit, fit.read()), self._values[name])
        with_it, without = (model.after(name, value, self._values, 1) for value in values)
        for (spec, ours), (_, theirs) in zip(with_it, without, strict=True):
            if spec.numeric and _is_real(spec):
                gaps = [self._gap(spec.name, value, fit) + ROUNDING_DISTANCE for value in (ours, theirs)]
                if min(gaps) <= t.VERY_CLOSE_DISTANCE and not self._only_moves(name, spec.name):
                    ratios.append(gaps[1] / gaps[0])
                    if not 1 / DECIDING_RATIO**2 < ratios[-1] < DECIDING_RATIO**2:
                        break
        return max(ratios, key=lambda ratio: abs(math.log(ratio)), default=1.0)

    def _gap(self, name: str, value: np.ndarray, but: Fit) -> float:
        """Return the distance from a value to the nearest array that has no tensor yet."""
        return self._arrays.least_distance(
            name,
            self._real(name, value),
            lambda array: array.entries[0] not in self._holder and array.entries != but.array.entries,
        )

    def _only_moves(self, start: str, end: str) -> bool:
        """Tell whether `end` is a copy of `start`. A copy of an array would confirm anything."""
        producer = self._model.graph.producer
        while end != start and end in producer and producer[end].op_type in op_traits.MOVEMENT:
            end = producer[end].input[0]
        return end == start

    def _decoded(self, name: str, fit: Fit, value: np.ndarray) -> np.ndarray:
        """Return the array's `value` in the tensor's type, for replaying the layers after it."""
        spec, expected = self._model.specs[name], np.asarray(self._values[name])
        if spec.grid:
            return spec.nearest(DumpArray("", values=value.reshape(-1)), expected)[1]
        if (
            fit.array.is_integer
            and is_float(spec.dtype)
            and distance(value.ravel(), expected.ravel()) > t.VERY_CLOSE_DISTANCE
        ):
            value = rescaled(value.ravel(), expected).reshape(spec.shape)
        with np.errstate(all="ignore"):
            return value.astype(spec.dtype, copy=False)

    def _assign(self, name: str, fit: Fit) -> None:
        for holder in {self._holder[entry] for entry in fit.array.entries if entry in self._holder}:
            for entry in self.fits.pop(holder).array.entries:
                del self._holder[entry]
        self.fits[name], self.arrays[name] = fit, fit.read()
        self._values[name] = self._decoded(name, fit, self.arrays[name])
        self._holder |= dict.fromkeys(fit.array.entries, name)
        for other in self._fits(name, np.asarray(self._values[name])):
            if other.layout.name == PADDED and other.array.hints and name not in other.array.hints:
                continue  # a Concat's array starts with its first input, and is no padded copy of that
            self._least[other.array] = min(other.distance, self._least.get(other.array, np.inf))
            if other.distance <= t.VERY_CLOSE_DISTANCE:
                self._layouts[other.array] = other.layout.name


def _plainest(fits: Sequence[Fit]) -> Fit | None:
    """Return the layout that the array's own shape shows, whatever its values are. If none does, the nearest."""
    stated = [fit for fit in fits if fit.is_stated]
    usual = [fit for fit in stated if fit.layout.name == AS_IN_MODEL]
    return min(usual or stated or fits, key=lambda fit: fit.distance, default=None)


def _is_real(spec: TensorSpec) -> bool:
    """Tell whether the tensor holds real numbers, quantized or not."""
    return is_float(spec.dtype) or spec.grid is not None


def _cost(name: str, fit: Fit) -> float:
    """Return the distance, made smaller if the array is named after the tensor."""
    weight = NAMED_WEIGHT if fit.array.is_named(name) else HINTED_WEIGHT if name in fit.array.hints else 1
    return (fit.distance + t.SAME_DISTANCE) * weight
