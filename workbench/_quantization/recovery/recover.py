"""Turns a float model and the log of a tool that quantized it into a QDQ model and that model's log."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.errors import listing
from ..._core.notes import Detail
from ..._core.values import Value, Values, subsample
from ..._golden.interpreter import Interpreter
from ..._logs.log import Concern, DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from .activations import Activation
from .clipping import changed_classes, cuts, of_cuts
from .detect import is_float_tensor
from .factors import wrong_factors
from .fit import QuantizationFit, fit_log
from .fused import fused_errors, wrong_fused
from .guesses import guess_masked_grids
from .prepare import NEWER_OPSET, with_opset
from .proof import doubts
from .qdq import integer_name, with_quantizers
from .roundings import GIVEN, SCALE, WEIGHTS, Kind, Place, Roundings
from .uncertainty import rounding_inside
from .units import Unit

MASKED = (
    "One step is then wider than most scores. Keep the attention in float, or use a mask that is not far below them."
)


@dataclass(frozen=True)
class Recovered:
    """The QDQ model, and how the log holds each tensor that is judged. `integers` names the quantized ones there.

    `equalized` is the float model with the tool's gains, if it has any. `main_type` is that of most tensors.
    """

    graph: Graph
    equalized: Graph | None
    activations: Mapping[str, Activation]
    integers: Mapping[str, str]
    notes: Sequence[str]
    concerns: Sequence[Concern]
    main_type: str

    @property
    def has_float16(self) -> bool:
        return any(found.form == "float16" for found in self.activations.values())

    def translated(self, tensors: Values) -> dict[str, Value]:
        """Return a log of the float model as one of the QDQ model."""
        kept = {
            name: value
            for name, value in tensors.items()
            if not is_float_tensor(value) and name not in self.activations
        }
        for name in tensors.keys() & self.activations.keys():
            found, logged = self.activations[name], np.asarray(tensors[name])
            if name in self.integers:
                kept[self.integers[name]] = found.integers(logged)
            if name in self.graph.outputs and name in self.integers:
                kept[name] = found.params.dequantize(found.integers(logged))
            elif name not in self.integers and name not in self.graph.inputs:
                kept[name] = found.real(logged)
        return kept


def recover(cpu: Interpreter, samples: Sequence[Values], golden: Values, origin: DeviceInfo) -> Recovered:
    """Find the quantization. The arguments are those of `fit_log`."""
    fit = fit_log(cpu, samples, golden, origin)
    cpu, graph, roundings = fit.cpu, fit.cpu.graph, Roundings(fit, origin.in_parts)
    places = {unit: roundings.open_places(unit) for unit in fit.units}
    found = list(cuts(fit))
    concerns = [*doubts(fit, origin, roundings.knows_the_weights), *changed_classes(fit)]
    concerns += [*of_cuts(found), *_fewer_bits(fit)]
    concerns += [concern for unit in fit.units if not unit.is_reproduced for concern in wrong_factors(fit, unit)]
    clipped = {cut.name for cut in found if cut.is_wrong}
    concerns += wrong_fused(fit, places, fused := fused_errors(fit))
    # A tool may also clip the weights and the inputs that it rounds in an unknown way. No floor allows for that.
    unknown = {GIVEN} if roundings.knows_the_weights else {GIVEN, WEIGHTS}
    known = (unit for unit in fit.units if unknown.isdisjoint(place.kind for place in places[unit]))
    off = {name for unit in known for name in unit.best.outputs if name in fused}
    for unit in fit.units:
        places[unit] += _loose_outputs(fit, unit, clipped, off)

    rounding: dict[str, Mapping[str, np.ndarray]] = {}
    masked: dict[str, Activation] = {}
    for unit in fit.units:
        masked |= {} if unit.is_reproduced else guess_masked_grids(cpu, fit.fitter, unit)
        rounding |= rounding_inside(fit, unit, places[unit])
    activations = {name: masked.get(name, own) for name, own in fit.activations.items()}
    activations = {name: own for name, own in activations.items() if own.form != "fused" or name in off}
    quantized = masked | {name: own for name, own in activations.items() if own.is_quantized and name not in clipped}
    types, inexact = _types(fit), [unit for unit in fit.units if places[unit] and not unit.is_reproduced]
    notes = [*fit.notes, *_describe(fit, types, inexact)]
    if scores := [*masked, *_masked_sums(fit)]:
        notes.append(f"The tool quantized {listing(scores, 3)} together with the attention mask. {MASKED}")

    wide = any(own.bits > 8 for own in quantized.values())
    weights = {
        name: weight
        for unit in fit.units
        for name, weight in unit.best.weights.items()
        if weight.bits <= 8 or wide or unit.best.scheme in fit.fitter.declared  # other 16-bit weights show in no tensor
    }
    if any(weight.bits > 8 or weight.params.block for weight in weights.values()):
        cpu = Interpreter(with_opset(graph, NEWER_OPSET), budget=cpu.budget)
    integers = {name: integer_name(graph, name) for name in quantized}
    qdq = with_quantizers(cpu, quantized, weights, rounding, set(_with_float_bias(fit)))
    return Recovered(qdq, graph if fit.equalized else None, activations, integers, notes, concerns, types[0][0])


def _with_float_bias(fit: QuantizationFit) -> Iterator[str]:
    """Yield the nodes of the units whose replay, with its float bias, gives the log to float32's precision."""
    for unit in (unit for unit in fit.units if unit.is_reproduced):
        if all(found.form == "float32" for found in unit.best.outputs.values()):
            yield from unit.region.names


def _masked_sums(fit: QuantizationFit) -> Iterator[str]:
    """Yield the logged attention scores that were quantized with their mask."""
    for unit in (unit for unit in fit.units if unit.region.has(("Add",))):
        own = (name for name, found in unit.best.outputs.items() if found.is_quantized)
        yield from (name for name in own if mask_level(np.asarray(unit.best.expected[name])) > -np.inf)


def _loose_outputs(fit: QuantizationFit, unit: Unit, clipped: Container[str], off: Container[str]) -> Iterator[Place]:
    """Yield the outputs that are judged without a known grid, and so need a floor in its place.

    Those with a wrong range, or with a scale from later units, fail in any case. The floor lets a cause be proved.
    """
    for name, own in unit.best.outputs.items():
        node = fit.cpu.graph.producer[name]
        is_computed = any(other.op_type not in op_traits.EXACT for other in unit.region.nodes)
        if name in clipped or (is_computed and (name in off or _has_many_ties(own, unit.best.expected[name]))):
            yield Place(node.name, name, Kind("output"))
        elif name in unit.refitted:
            yield Place(node.name, name, SCALE)


def _has_many_ties(found: Activation, expected: Value) -> bool:
    """Tell whether so many values lie halfway between two steps that the scale's last digit would show as a bias."""
    with np.errstate(all="ignore"):
        ties = abs(subsample(np.asarray(expected)) / np.float64(found.scale) % 1 - 0.5) < t.TIE_WIDTH
    return found.is_quantized and bool(ties.mean() > t.BIASED_SHARE)


def _fewer_bits(fit: QuantizationFit) -> Iterator[Concern]:
    """Yield one finding for the units that are reproduced only with narrower weights than the others have."""
    bits = {unit: unit.best.scheme.bits for unit in fit.units if unit.best.scheme and unit.proves_scheme}
    if narrow := [unit for unit in bits if bits[unit] < min(fit.scheme.bits, 8)]:
        text = f"The weights here have {bits[narrow[0]]} bits, where those of most layers have {fit.scheme.bits}."
        yield Concern(text, "imprecise", tuple(unit.region.names[0] for unit in narrow), "precision")


def _types(fit: QuantizationFit) -> list[tuple[str, int]]:
    """Return the types that the device computes with their counts, the most usual integer type first."""
    computed = (fit.activations[name] for unit in fit.units for name in unit.best.outputs)
    types = Counter(own.type_name for own in computed if own.form != "fused")
    return sorted(types.items(), key=lambda item: (item[0].startswith("float"), -item[1])) or [("float", 0)]


def _describe(fit: QuantizationFit, types: Sequence[tuple[str, int]], inexact: Sequence[Unit]) -> Iterator[str]:
    (main, _), *others = types
    mixed = "".join(f", {count} tensor{'s' * (count > 1)} in {kind}" for kind, count in others)
    scheme = f", {fit.scheme}" if fit.fitter.proved else f", weights of about {fit.scheme.bits} bits"
    weights = scheme if any(unit.best.weights for unit in fit.units) else ""
    yield f"The device quantized the model itself: {main}{weights}{mixed}. It is judged as result.quantized_model."
    if fit.equalized:
        writers = listing((node.name for own in fit.equalized for node in own.group.writers), 3)
        yield Detail(f"The tool equalized channels: it scaled those of {writers}, and the next layers undo that.")
    if inexact:
        names = listing((unit.region.names[0] for unit in inexact), 3)
        yield (
            f"No scheme fits {len(inexact)} of {len(fit.units)} units to one step, so the check is weaker there: their "
            f"noise floor is the rounding that the log does not show. They are {names}."
        )
