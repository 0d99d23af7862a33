"""Fits a quantization to a float model's log: a form for each tensor, and a scheme for each unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.grids import fits_format, is_power_of_two
from ..._core.profile import WeightScheme
from ..._core.values import Values, subsample
from ..._golden.interpreter import Interpreter
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.regions import Regions
from .activations import Activation, classify, fitted, in_all_samples, own_range_grids, with_saturated_end
from .detect import comparable, is_float_tensor, pair, printing_error, reads_codes
from .equalization import Equalized, find_equalized, gained, with_doubts, with_gains
from .guesses import guess_input_grids, nearest_scheme
from .prepare import NEWER_OPSET, OPSET, with_folded_norms, with_opset
from .stated import use_encodings
from .units import Unit, UnitFitter
from .weights import twins

FITTED = (
    "The log's integers have no scales, so those were fitted. A layer whose whole output is off by a factor then "
    "passes, or shows only in a later layer. Pass the quantized model, or encodings=, to rule that out."
)


@dataclass(frozen=True)
class QuantizationFit:
    """The units of a log, each with its best attempt. `cpu` runs the float model in the form that a tool quantizes.

    `golden` has that model's tensors on the first sample. `scheme` is the weights' usual one.
    It is only the nearest unless the `fitter` has proved one. With `reads_codes`, layers quantize their inputs,
    and the log has no quantized tensor.
    """

    cpu: Interpreter
    golden: Values
    equalized: Sequence[Equalized]
    fitter: UnitFitter
    units: Sequence[Unit]
    scheme: WeightScheme
    notes: Sequence[str]
    reads_codes: bool

    @property
    def activations(self) -> Mapping[str, Activation]:
        return self.fitter.activations

    @property
    def bits(self) -> int:
        """The bits of the narrowest quantized tensors, or 0 if only weights are quantized."""
        bits = min((found.bits for found in self.activations.values() if found.is_quantized), default=0)
        return bits or 8 * self.reads_codes


def fit_log(cpu: Interpreter, samples: Sequence[Values], golden: Values, origin: DeviceInfo) -> QuantizationFit:
    """Each sample holds the inputs and the logged tensors. `golden` is that of the first.

    The samples may lie on disk, in `cpu.budget`. They are read one at a time.
    """
    activations = _forms(cpu, samples, golden, printing_error(origin))
    for name in activations.keys() & cpu.graph.inputs.keys():
        activations[name] = _as_input(activations[name], *pair(samples[0], golden, name))
    encodings, notes = use_encodings(cpu.graph, origin.encodings, activations, samples[0], golden)
    if any(found.form == "raw" and not found.settled for found in activations.values()):
        notes.append(FITTED)
    if not any(
        found.is_quantized or _is_float16(found, np.asarray(golden[name])) for name, found in activations.items()
    ):
        activations = dict.fromkeys(activations, Activation("float32"))
    for name in _fused(cpu.graph, activations):
        grids = own_range_grids([np.asarray(samples[0][name])])
        activations[name] = replace(grids[0], form="fused") if grids else activations[name]
    wide = any(found.is_quantized and found.bits > 8 for found in activations.values())
    graph = with_opset(with_folded_norms(cpu, activations), NEWER_OPSET if wide else OPSET)
    cpu = cpu if graph is cpu.graph else Interpreter(graph, budget=cpu.budget)
    if equalized := find_equalized(cpu, samples, golden, activations):
        cpu, golden = Interpreter(graph := with_gains(graph, equalized), budget=cpu.budget), gained(golden, equalized)
        activations |= with_doubts(activations, equalized)
    hidden = not any(found.is_quantized for found in activations.values()) and reads_codes(graph, samples[0], golden)
    exact = {name for name, value in samples[0].items() if not is_float_tensor(value) and name not in activations}
    fitter = UnitFitter(cpu, samples, activations, encodings, origin.profile.weights)
    units = fitter.fit_all(Regions(graph, find_layers(graph)).between({*activations, *exact}))
    guess_input_grids(fitter, units)
    return QuantizationFit(cpu, golden, equalized, fitter, units, _give_all_a_scheme(fitter, units), notes, hidden)


def _forms(
    cpu: Interpreter, samples: Sequence[Values], golden: Values, printed: tuple[float, float]
) -> dict[str, Activation]:
    """Return the form of each float tensor that can be judged by itself."""

    def form(name: str, may_be_raw: bool = True) -> Activation:
        return classify(in_all_samples(samples, name, cpu.budget), np.asarray(golden[name]), printed, may_be_raw)

    first, graph = samples[0], cpu.graph
    found = {name: form(name) for name in comparable(samples, golden) if not _is_lost_in_mask(graph, name, first)}
    raw = [name for name, own in found.items() if own.form == "raw"]
    if len(raw) < sum(own.form == "dequantized" for own in found.values()):  # a scale of 1 or 2 gives whole numbers too
        inner = (name for name in raw if name in graph.producer and name not in graph.outputs)
        found |= {name: form(name, may_be_raw=False) for name in inner if _has_real_size(*pair(first, golden, name))}
    return found


def _has_real_size(logged: np.ndarray, golden: np.ndarray) -> bool:
    """Tell whether the values lie in a range that calibration may give. A raw sum of 16 bits is far beyond that."""
    return is_float_tensor(logged) and float(abs(logged).max()) <= t.FAR_BEYOND * float(abs(golden).max())


def _is_lost_in_mask(graph: Graph, name: str, logged: Values) -> bool:
    """Tell whether these scores are all zero, because they share a scale with the attention mask that is added next."""
    sums = (logged.get(node.output[0]) for node in graph.consumers[name] if node.op_type == "Add")
    is_masked = (isinstance(y, np.ndarray) and mask_level(y) > -np.inf for y in sums)
    return np.ravel(logged[name])[0] == 0 and not np.any(logged[name]) and any(is_masked)


def _as_input(found: Activation, logged: np.ndarray, given: np.ndarray) -> Activation:
    if found.form == "raw":
        return replace(fitted(found, logged, given), settled=True)
    if not found.is_quantized or logged is given:
        return Activation("float32")
    return found if found.settled else replace(with_saturated_end(found, [logged], [given]), settled=True)


def _is_float16(found: Activation, golden: np.ndarray) -> bool:
    """Tell whether the tensor shows that format. A mask of zeros and ones fits it on any device."""
    return found.form == "float16" and not fits_format(subsample(golden), np.float16)


def _fused(graph: Graph, activations: Mapping[str, Activation]) -> list[str]:
    """Return the unrounded tensors inside a fused unit, as between a convolution and its activation."""

    def is_fused(name: str, reach: int) -> bool:
        """Tell whether each path from the tensor goes through a few elementwise layers to a quantizer."""
        readers = graph.consumers[name]
        if name in graph.outputs or not reach or any(node.op_type not in op_traits.NO_ACCUMULATION for node in readers):
            return False
        after = (node.output[0] for node in readers)
        return all((n in activations and activations[n].is_quantized) or is_fused(n, reach - 1) for n in after)

    def is_unrounded(name: str, found: Activation) -> bool:
        """With scales that are powers of two, the exact sums of 8-bit products lie on a grid of 16 bits."""
        is_binary = found.form == "dequantized" and found.bits == 16 and is_power_of_two(found.scale)
        is_sum = is_binary and graph.producer[name].op_type in op_traits.CONTRACTIONS
        return found.form == "float32" or (is_sum and all(has_8_bits(node.output[0]) for node in graph.consumers[name]))

    def has_8_bits(name: str) -> bool:
        return name in activations and activations[name].bits == 8

    inner = (name for name, found in activations.items() if name not in graph.inputs and is_unrounded(name, found))
    return [name for name in inner if is_fused(name, t.FUSED_LAYERS)]


def _give_all_a_scheme(fitter: UnitFitter, units: Sequence[Unit]) -> WeightScheme:
    """Give the stated or else the usual scheme to the units that did not prove their own. Return the usual one."""
    proved = [scheme for scheme, _ in fitter.proved.most_common()]
    known = {*proved, *(twin for scheme in proved for twin in twins(scheme))}
    usual = next(iter(fitter.proved_rules), None) or nearest_scheme(fitter, units)
    for unit in (unit for unit in units if unit.weights):
        best, plain = unit.best, unit.errors.get(None, np.inf)
        scheme = fitter.from_file(unit.weights) or usual
        if best.scheme == scheme or unit.proves_scheme or (best.scheme in known and best.error <= 1):
            continue
        attempt = fitter.attempt(unit.region, unit.weights, scheme)
        is_in_float = plain <= 1 and (attempt.error > 1 or not proved)
        unit.best = fitter.attempt(unit.region, unit.weights, None) if is_in_float else attempt
    return proved[0] if proved else usual
