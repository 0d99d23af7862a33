"""Turns a float model and the log of a tool that quantized it into a QDQ model and that model's log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import listing
from ..._core.grids import fits_format
from ..._core.profile import WeightScheme
from ..._core.values import Value, Values, is_blank, subsample
from ..._golden.interpreter import Interpreter
from ..._logs.log import DeviceInfo
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.regions import Regions
from .activations import Activation, classify, fitted, in_all_samples
from .clipping import wrongly_clipped
from .detect import comparable, is_float_tensor, pair, printing_error
from .guesses import guess_input_grids, guess_masked_grids, has_another_bias, shows_its_scheme
from .prepare import NEWER_OPSET, OPSET, with_folded_norms, with_opset
from .qdq import integer_name, with_quantizers
from .stated import use_encodings
from .uncertainty import nearest_scheme, rounding_inside
from .units import Unit, UnitFitter

MASKED = (
    "One step is then wider than most scores. Keep the attention in float, or use a mask that is not far below them."
)
FITTED = "The log's integers have no scales, so those were fitted. Pass the quantized model, or encodings=, to be sure."


@dataclass(frozen=True)
class Recovered:
    """The QDQ model, and how the log holds each tensor that is judged. `integers` names the quantized ones there."""

    graph: Graph
    activations: Mapping[str, Activation]
    integers: Mapping[str, str]
    notes: Sequence[str]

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
    """Find the quantization. Each sample holds the inputs and the logged tensors. `golden` is that of the first.

    The samples may lie on disk, in `cpu.budget`. They are read one at a time.
    """
    activations = {
        name: classify(in_all_samples(samples, name, cpu.budget), np.asarray(golden[name]), printing_error(origin))
        for name in comparable(samples, golden)
    }
    for name in activations.keys() & cpu.graph.inputs.keys():
        activations[name] = _as_input(activations[name], *pair(samples[0], golden, name))
    encodings, notes = use_encodings(cpu.graph, origin.encodings, activations, samples[0], golden)
    if any(found.form == "raw" and not found.settled for found in activations.values()):
        notes.append(FITTED)
    told = {name: found for name, found in activations.items() if not _tells_nothing(name, found, samples[0], golden)}
    if not any(_is_narrow(found, np.asarray(golden[name])) for name, found in told.items()):
        told = dict.fromkeys(told, Activation("float32"))
    activations = _without_fused(cpu.graph, told)
    bits = min((found.bits for found in activations.values() if found.is_quantized), default=16)
    wide = any(found.is_quantized and found.bits > 8 for found in activations.values())
    graph = with_opset(with_folded_norms(cpu, activations), NEWER_OPSET if wide else OPSET)
    cpu = cpu if graph is cpu.graph else Interpreter(graph, budget=cpu.budget)
    exact = {name for name, value in samples[0].items() if not is_float_tensor(value) and name not in activations}
    fitter = UnitFitter(cpu, samples, activations, encodings, origin.profile.weights)
    units = fitter.fit_all(Regions(graph, find_layers(graph)).between({*activations, *exact}))
    guess_input_grids(fitter, units)
    scheme, proved = _give_all_a_scheme(fitter, units)
    weights = {
        name: weight
        for unit in units
        for name, weight in unit.best.weights.items()
        if weight.bits <= 8 or wide or unit.best.scheme in fitter.declared  # other 16-bit weights show in no tensor
    }

    clipped = {name for unit in units for name in wrongly_clipped(cpu, unit, activations, golden)}
    inexact = [unit for unit in units if _is_in_doubt(cpu, unit) or not clipped.isdisjoint(unit.region.outputs)]
    inexact = [unit for unit in inexact if not has_another_bias(cpu, fitter, unit)]
    rounding: dict[str, Mapping[str, np.ndarray]] = {}
    masked: dict[str, Activation] = {}
    weaker = []
    for unit in inexact:
        if not (is_shown := shows_its_scheme(fitter, unit)):
            weaker.append(unit)
        masked |= guess_masked_grids(cpu, fitter, unit)
        rounding |= rounding_inside(cpu, fitter, unit, bits, max(min(bits, scheme.bits), 8), is_shown)
    activations |= {name: masked[name] for name in masked.keys() & activations.keys()}
    quantized = masked | {
        name: found for name, found in activations.items() if found.is_quantized and name not in clipped
    }
    notes += _describe(activations, units, weaker, scheme, proved)
    if masked:
        notes.append(f"The tool quantized {listing(masked, 3)} together with the attention mask. {MASKED}")
    if any(weight.bits > 8 or weight.params.block for weight in weights.values()):
        cpu = Interpreter(with_opset(graph, NEWER_OPSET), budget=cpu.budget)
    integers = {name: integer_name(graph, name) for name in quantized}
    return Recovered(with_quantizers(cpu, quantized, weights, rounding), activations, integers, notes)


def _as_input(found: Activation, logged: np.ndarray, given: np.ndarray) -> Activation:
    if found.form == "raw":
        return replace(fitted(found, logged, given), settled=True)
    return found if found.is_quantized and logged is not given else Activation("float32")


def _tells_nothing(name: str, found: Activation, logged: Values, golden: Values) -> bool:
    """Tell whether the tensor holds one value, which a range that is not known would explain."""
    ours, theirs = pair(logged, golden, name)
    if found.settled or ours is theirs or not is_blank(ours) or is_blank(theirs):
        return False
    if (value := ours.flat[0]) == 0:
        return bool(abs(theirs).max() < t.LEAST_STEP)
    return bool((theirs >= value if value > 0 else theirs <= value).all())


def _is_narrow(found: Activation, golden: np.ndarray) -> bool:
    """Tell whether the tensor shows a format of fewer than 32 bits. A mask of zeros and ones fits float16 anywhere."""
    return found.is_quantized or (found.form == "float16" and not fits_format(subsample(golden), np.float16))


def _without_fused(graph: Graph, activations: Mapping[str, Activation]) -> dict[str, Activation]:
    """Leave out the float32 tensors inside a fused unit, as between a convolution and its activation."""

    def is_fused(name: str, reach: int) -> bool:
        """Tell whether each path from the tensor goes through a few elementwise layers to a quantizer."""
        readers = graph.consumers[name]
        if name in graph.outputs or not reach or any(node.op_type not in op_traits.NO_ACCUMULATION for node in readers):
            return False
        after = (node.output[0] for node in readers)
        return all((n in activations and activations[n].is_quantized) or is_fused(n, reach - 1) for n in after)

    inner = (name for name, found in activations.items() if found.form == "float32" and name not in graph.inputs)
    fused = {name for name in inner if is_fused(name, t.FUSED_LAYERS)}
    return {name: found for name, found in activations.items() if name not in fused}


def _is_in_doubt(cpu: Interpreter, unit: Unit) -> bool:
    """Tell whether the unit is not reproduced, or has weights in blocks that the tool may have rounded the other way.

    One such weight shows in a float output, though perhaps not on the first sample.
    """
    blocked = {name: weight for name, weight in unit.best.weights.items() if weight.params.block}
    ties = (weight.ties(np.asarray(cpu.constant(name))).any() for name, weight in blocked.items())
    return not unit.is_reproduced or (unit.has_float_outputs and any(ties))


def _give_all_a_scheme(fitter: UnitFitter, units: Sequence[Unit]) -> tuple[WeightScheme, bool]:
    """Give the model's usual scheme to the units that did not prove their own. Return it, and whether it is proved."""
    proved = [scheme for scheme, _ in fitter.proved.most_common()]
    usual = next(iter(fitter.proved_rules), None) or nearest_scheme(fitter, units)
    for unit in (unit for unit in units if unit.weights):
        best, plain = unit.best, unit.errors.get(None, np.inf)
        if best.scheme == usual or unit.proves_scheme or (best.scheme in proved and best.error <= 1):
            continue
        attempt = fitter.attempt(unit.region, unit.weights, usual)
        is_in_float = plain <= 1 and (attempt.error > 1 or not proved)
        unit.best = fitter.attempt(unit.region, unit.weights, None) if is_in_float else attempt
    return (proved[0], True) if proved else (usual, False)


def _describe(
    activations: Mapping[str, Activation],
    units: Sequence[Unit],
    inexact: Sequence[Unit],
    scheme: WeightScheme,
    proved: bool,
) -> Iterator[str]:
    computed = [activations[name] for unit in units for name in unit.best.outputs]
    types = Counter(f"int{found.bits}" if found.is_quantized else found.form for found in computed)
    (main, _), *others = sorted(types.items(), key=lambda item: (item[0].startswith("float"), -item[1])) or [
        ("float", 0)
    ]
    mixed = "".join(f", {count} tensor{'s' * (count > 1)} in {kind}" for kind, count in others)
    weighted = any(unit.best.weights for unit in units)
    weights = "" if not weighted else f", {scheme}" if proved else f", weights of about {scheme.bits} bits"
    yield f"The device quantized the model itself: {main}{weights}{mixed}. It is judged as result.quantized_model."
    if inexact:
        names = listing((unit.region.names[0] for unit in inexact), 3)
        yield (
            f"No scheme fits {len(inexact)} of {len(units)} units to one step, so the check is weaker there: their "
            f"noise floor is the rounding of their weights and inner tensors. They are {names}."
        )
