"""Fits the weights' scheme, and the output's scale, to each unit: the layers between two logged tensors."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import measure_unmasked
from ..._core.errors import WorkbenchError, log_ignored
from ..._core.profile import FROM_FILE, WeightScheme
from ..._core.values import Value, Values, distinct, subsample
from ..._golden.interpreter import Interpreter, NodeHook
from ..._logs.encodings import Encoding
from ..._model.quant_params import integer_range
from ..._model.regions import Region
from .activations import Activation, explaining_grid, fitted, in_all_samples, with_saturated_end
from .weights import BLOCK_SCHEMES, SCHEMES, Rounded, Weight, from_encoding, in_scheme, twins, weight_of

# An output with fewer values proves no scheme.
MIN_SCHEME_VALUES = 64
# Once a scheme is proved, all schemes are tried only on weights of up to this many values. They are never tried after
# this many searches have failed.
CHEAP_WEIGHTS, MAX_FAILED_SCHEME_SEARCHES = 100_000, 8
# The errors of schemes with the same bits and any blocks are within this factor, even if the weights have outliers.
BLOCK_SPREAD = 4
# A raw tensor's scale is in doubt if its unit is off by these steps. If that is this share of its spread, it is fitted
# to this many later units.
READING_UNITS, FAR_OFF_SHARE, FAR_OFF_STEPS = 4, 0.1, 2
# The fit to later units starts with changes of this share of the scale, and ends with this one.
FIRST_REACH, LAST_REACH = 0.25, 1e-3

ANY_FROM_FILE = WeightScheme(8, FROM_FILE)  # its attempt has the bits and the blocks that the file states


@dataclass(frozen=True)
class Attempt:
    """A unit's replay with its weights in one scheme, or in float if `scheme` is None.

    `error` is its RMS distance from the log. At 1, the two differ no more than the output's rounding makes them.
    """

    scheme: WeightScheme | None
    weights: Mapping[str, Rounded]
    outputs: Mapping[str, Activation]
    expected: Values
    error: float
    within_a_step: bool


@dataclass(eq=False)
class Unit:
    """A region and its best attempt. `errors` has those of all the schemes that were tried, and `None` for float.

    `refitted` are its raw outputs that are so far off that their scales came from later units.
    """

    region: Region
    weights: list[Weight]
    best: Attempt
    errors: dict[WeightScheme | None, float] = field(default_factory=dict)
    refitted: list[str] = field(default_factory=list)

    def add(self, attempt: Attempt) -> None:
        """Note the attempt's error, and keep it if it is the best so far."""
        self.errors[attempt.scheme] = attempt.error
        self.best = attempt if attempt.error < self.best.error else self.best

    @property
    def has_float_outputs(self) -> bool:
        return not any(found.is_in_steps for found in self.best.outputs.values())

    @property
    def is_explained(self) -> bool:
        """Whether no other scheme is likely to do better."""
        return self.best.error <= 1 or self.proves_scheme

    @property
    def is_reproduced(self) -> bool:
        return self.best.within_a_step

    @property
    def is_exact(self) -> bool:
        """Whether it is reproduced so well that the tool can have rounded nothing else in it."""
        return self.is_reproduced and (self.has_float_outputs or self.best.error <= t.EXACT_ERROR)

    @property
    def proves_scheme(self) -> bool:
        """Whether its scheme explains what float weights do not."""
        plain = self.errors.get(None, 0.0)
        return self.best.scheme is not None and plain > 1 and self.best.error * t.SCHEME_GAIN < plain


class UnitFitter:
    """Goes through the units in order, on the first sample. `activations` is updated as their scales are found.

    `declared` are the schemes of the device's profile.
    """

    def __init__(
        self,
        cpu: Interpreter,
        samples: Sequence[Values],
        activations: dict[str, Activation],
        encodings: Mapping[str, Encoding],
        declared: Sequence[WeightScheme],
    ) -> None:
        self._cpu, self._samples, self.activations, self._encodings = cpu, samples, activations, encodings
        self.declared, self.proved = declared, Counter[WeightScheme]()
        self.float_inputs = [name for name in cpu.graph.inputs if name in activations]
        self._failed_searches = 0

    @property
    def proved_rules(self) -> list[WeightScheme]:
        """The proved schemes that can be given to any weight, the most frequent first."""
        return [scheme for scheme, _ in self.proved.most_common() if scheme.form != FROM_FILE]

    def fit_all(self, regions: Sequence[Region]) -> list[Unit]:
        units, has_grids = [], any(found.is_quantized for found in self.activations.values())
        for index, region in enumerate(regions):
            try:
                unit = self.fit(region)
                if has_grids and (grids := self._unseen_grids(unit)):
                    self.activations.update(grids)
                    unit = self.fit(region)
                units.append(unit)
                self.activations.update(unit.best.outputs)
                self._settle(unit, regions[index + 1 :])
            except WorkbenchError as error:
                log_ignored(error, "A unit cannot be replayed on the log's tensors, so it keeps float weights")
        return units

    def fit(self, region: Region) -> Unit:
        """Try the schemes that are known of the device, then float weights, and then the tables of schemes."""
        weights = self.weights(region)
        attempts = (self.attempt(region, weights, scheme) for scheme in self._known(weights))
        unit = Unit(region, weights, next(attempts))
        for attempt in chain([unit.best], attempts):
            unit.add(attempt)
            if attempt.scheme and self.proved[attempt.scheme] >= t.PROVING_UNITS and attempt.error <= 1:
                for twin in twins(attempt.scheme):
                    unit.add(self.attempt(region, weights, twin))
                break
        else:
            self._search(unit)
        if unit.proves_scheme and unit.best.scheme and size_of(unit.best.expected) >= MIN_SCHEME_VALUES:
            self.proved[unit.best.scheme] += 1
        return unit

    def attempt(
        self, region: Region, weights: Sequence[Weight], scheme: WeightScheme | None, hook: NodeHook | None = None
    ) -> Attempt:
        """Replay the unit on the log's inputs to it, with its weights in the scheme."""
        rounded: dict[str, Rounded] = {}
        used = None
        for weight in weights if scheme else ():
            values = np.asarray(self._cpu.constant(weight.name))
            if scheme and scheme.form != FROM_FILE:
                used, rounded[weight.name] = scheme, in_scheme(values, weight, scheme)
            elif stated := from_encoding(values, weight, self._encodings[weight.name]):
                used, rounded[weight.name] = stated
        expected = self._replay(region, rounded, 0, hook)
        outputs, errors = {}, [(0.0, True)]
        for name in expected.keys() & self.activations.keys():
            found, logged, y = self.activations[name], self.logged(name), np.asarray(expected[name])
            if logged.shape == y.shape:
                outputs[name] = fitted(found, logged, y) if found.form == "raw" and not found.settled else found
                errors.append(_error(outputs[name], logged, y))
        return Attempt(used, rounded, outputs, expected, max(errors)[0], all(within for _, within in errors))

    def distance(self, attempt: Attempt, other: Attempt) -> float:
        """Return the error that `other` would have if the device had computed as in `attempt`."""
        errors = [t.SAME_DISTANCE]
        for name, found in attempt.outputs.items():
            ours, theirs = (np.asarray(source.expected[name]) for source in (attempt, other))
            logged = found.params.quantize(ours) if found.form == "raw" else ours
            errors.append(_error(found, logged, theirs)[0])
        return max(errors)

    def _replay(
        self, region: Region, weights: Mapping[str, Rounded], sample: int, hook: NodeHook | None = None
    ) -> dict[str, Value]:
        given = {name: weight.real for name, weight in weights.items()}
        return self._cpu.run(region.nodes, {**self.inputs(region, sample), **given}, region.outputs, hook)

    def inputs(self, region: Region, sample: int = 0) -> dict[str, Value]:
        """Return the real values that the device gave to the unit."""
        known, log = self.activations, self._samples[sample]
        return {n: known[n].real(np.asarray(log[n])) if n in known else log[n] for n in region.inputs}

    def logged(self, name: str) -> np.ndarray:
        """Return a tensor as the first sample's log has it."""
        return np.asarray(self._samples[0][name])

    def in_all_samples(self, name: str) -> Iterator[np.ndarray]:
        return in_all_samples(self._samples, name, self._cpu.budget)

    def replayed(self, unit: Unit, name: str, sample: int) -> np.ndarray:
        """Return an output of the unit's best attempt, on any sample."""
        outputs = self._replay(unit.region, unit.best.weights, sample) if sample else unit.best.expected
        return np.asarray(outputs[name])

    def most_saturated(self, name: str) -> int:
        """Return the sample in which a quantized tensor is at an end of its range most often. Zero is no such end."""
        found = self.activations[name]
        ends = [end for end in integer_range(found.dtype) if end != found.zero]
        counts = (np.isin(found.integers(x), ends).mean() for x in self.in_all_samples(name))
        return int(np.argmax(list(counts))) if len(self._samples) > 1 else 0

    def from_file(self, weights: Sequence[Weight]) -> WeightScheme | None:
        """Return the scheme of the tool's file, if that has the scales of all these weights."""
        return ANY_FROM_FILE if all(weight.name in self._encodings for weight in weights) else None

    def weights(self, region: Region) -> list[Weight]:
        """Return the region's weights that a scheme can be applied to."""
        found = dict.fromkeys(filter(None, (weight_of(self._cpu.graph, node) for node in region.nodes)))
        arrays = {weight: np.asarray(self._cpu.constant(weight.name)) for weight in found}
        return [
            w for w, x in arrays.items() if x.dtype == np.float32 and x.ndim > 1 and x.size and np.isfinite(x).all()
        ]

    def _known(self, weights: Sequence[Weight]) -> list[WeightScheme | None]:
        """Return the schemes of the tool's file, of the other units and of the profile, and then None for float."""
        stated = filter(None, [self.from_file(weights)])
        return [*dict.fromkeys([*stated, *self.proved_rules, *self.declared] if weights else []), None]

    def _search(self, unit: Unit) -> None:
        """Try the tables of schemes, where that is not too costly."""
        is_declared = unit.best.scheme in self.declared and unit.proves_scheme
        if not unit.weights or is_declared or self._failed_searches >= MAX_FAILED_SCHEME_SEARCHES:
            return
        size = sum(np.size(self._cpu.constant(weight.name)) for weight in unit.weights)
        is_cheap = self.proved.total() < t.PROVING_UNITS or size <= CHEAP_WEIGHTS
        # Tools often give a scale to each channel of a convolution, and only one to a dense layer.
        variants = [replace(known, by_channel=not known.by_channel) for known in self.proved_rules if not known.block]
        # A tool that tunes powers of two may halve a scale, and cut off the largest weights.
        powers = [known for known in (*self.proved_rules, *self.declared) if known.form == "power of two"]
        variants += [replace(known, steps=known.steps * factor) for known in powers for factor in (0.5, 2, 4)]
        variants += [twin for known in powers for twin in twins(known)]
        for scheme in (
            scheme for scheme in dict.fromkeys((*(SCHEMES if is_cheap else ()), *variants)) if scheme not in unit.errors
        ):
            unit.add(self.attempt(unit.region, unit.weights, scheme))
            if unit.is_exact and unit.proves_scheme and not any(twins(scheme)):
                return
        # Weights with few input channels may have proved a scheme by channel, or a wrong size of block.
        if is_cheap or unit.has_float_outputs:
            self._search_blocks(unit)
            self._failed_searches += not unit.is_explained

    def _search_blocks(self, unit: Unit) -> None:
        """Try the schemes with blocks whose rounding is about as large as the unit's error with float weights."""
        output_bits = min((found.bits for found in unit.best.outputs.values()), default=0)
        for bits, schemes in groupby(BLOCK_SCHEMES, lambda scheme: scheme.bits):
            if unit.is_explained or bits >= output_bits:  # the output's own rounding would hide such a scheme
                return
            plain = self.attempt(unit.region, unit.weights, None)
            for scheme in schemes:
                unit.add(attempt := self.attempt(unit.region, unit.weights, scheme))
                ratio = self.distance(plain, attempt) / plain.error
                if unit.is_explained or not 1 / BLOCK_SPREAD < ratio < BLOCK_SPREAD:
                    break

    def _unseen_grids(self, unit: Unit) -> dict[str, Activation]:
        """Return the grids of the outputs that seemed to be floats, because they have so few different values."""
        names = (name for name, found in unit.best.outputs.items() if not found.is_quantized)
        grids = {name: explaining_grid(self.logged(name), np.asarray(unit.best.expected[name])) for name in names}
        return {name: grid for name, grid in grids.items() if grid and not self._hides_errors(unit, name, grid)}

    def _hides_errors(self, unit: Unit, name: str, grid: Activation) -> bool:
        """Tell whether a sample has NaN or Inf, or values far outside the grid's range where its replay is inside.

        The grid is that of the first sample, and would turn such values into ones that may be right.
        """
        low, high = grid.params.real_range
        largest_step = np.diff(distinct(np.append(subsample(self.logged(name)), 0))).min(initial=np.inf)
        for at, x in enumerate(self.in_all_samples(name)):
            if not np.isfinite(x).all():
                return True
            if (outside := abs(x - x.clip(low, high)) > t.FAR_BEYOND * max(largest_step, grid.scale)).any():
                y = self.replayed(unit, name, at)
                if x.shape == y.shape and (outside & (low <= y) & (y <= high)).any():
                    return True
        return False

    def _settle(self, unit: Unit, later: Sequence[Region]) -> None:
        """Make the scales and zero points of the unit's outputs final, with the other samples and later units."""
        for name, found in unit.best.outputs.items():
            if found.form == "dequantized" and not found.settled:
                expected = (self.replayed(unit, name, at) for at in range(len(self._samples)))
                self.activations[name] = with_saturated_end(found, self.in_all_samples(name), expected)
            elif found.form == "raw" and not found.settled:
                share = unit.best.error * t.EXACT_STEPS / (float(self.logged(name).std()) or 1)
                is_off = unit.best.error * t.EXACT_STEPS > FAR_OFF_STEPS
                if is_off and share > FAR_OFF_SHARE:
                    self._fit_to_readers(name, later)
                    unit.refitted.append(name)
                inherited = (self.activations[n].doubt for n in unit.region.inputs if n in self.activations)
                doubt = min(max([share * is_off, *inherited]), t.MAX_SCALE_DOUBT)
                self.activations[name] = replace(self.activations[name], doubt=doubt)
            self.activations[name] = replace(self.activations[name], settled=True)

    def _fit_to_readers(self, name: str, later: Sequence[Region]) -> None:
        """Fit a raw tensor's scale and zero point to the units after it. A faulty unit's own replay would mislead."""
        known, readers, reached = self.activations, list[Region](), {name}
        ready = {other for other in self._samples[0] if other not in known or known[other].settled} | reached
        for region in later[: t.HINT_REACH]:
            if len(readers) < READING_UNITS and ready.issuperset(region.inputs):
                ready.update(region.outputs)
                reached.update(() if reached.isdisjoint(region.inputs) else region.outputs)
                readers.append(region)
        scheme = next(iter(self.proved_rules), None)

        def error(scale: float, zero: int) -> float:
            self.activations = known | {name: replace(known[name], scale=scale, zero=zero)}
            attempts = []
            for region in readers:
                attempts.append(self.attempt(region, self.weights(region), scheme))
                self.activations |= attempts[-1].outputs
            return sum(np.log(attempt.error + 1) for attempt in attempts)

        (low, high), point = integer_range(known[name].dtype), (known[name].scale, known[name].zero)
        best, reach = error(*point), FIRST_REACH
        while reach > LAST_REACH:
            shift = max(round(reach * (high - low) / 4), 1)
            near = [(point[0] * (1 + reach) ** sign, point[1]) for sign in (1, -1)]
            near += [(point[0], zero) for zero in (point[1] + shift, point[1] - shift) if low <= zero <= high]
            found, other = min((error(*other), other) for other in near)
            best, point, reach = (found, other, reach) if found < best - LAST_REACH else (best, point, reach / 2)
        known[name], self.activations = replace(known[name], scale=point[0], zero=point[1]), known


def _error(found: Activation, logged: np.ndarray, expected: np.ndarray) -> tuple[float, bool]:
    """Return the RMS error in units of what rounding leaves, and whether the judge's usual rules would pass it."""
    if not found.is_in_steps:
        tolerance = t.FLOAT16_FIT if found.form == "float16" else t.FLOAT32_FIT
        error = measure_unmasked(found.real(logged), expected.astype(np.float32)).error_share / tolerance
        return error, error <= 1
    with np.errstate(all="ignore"):
        integers, is_open = found.integers(logged), found.form == "dequantized" and not found.settled
        params = replace(found.params, limits=(integers.min(), integers.max())) if is_open else found.params
        metrics = measure_unmasked(integers, params.quantize(np.fmax(expected, -np.inf)))  # NaN has no integer
    rms = (metrics.error_energy / metrics.size) ** 0.5
    return rms / t.EXACT_STEPS, metrics.max_abs <= 1 and metrics.differing <= t.BIASED_SHARE * metrics.size


def size_of(values: Values) -> int:
    return sum(np.size(value) for value in values.values())
