"""Takes scales and zero points from the tool's own file, once the logged values agree with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import ignoring_errors
from ..._core.grids import is_whole
from ..._core.values import Values, subsample
from ..._golden.interpreter import Interpreter
from ..._logs.dumps.match.similarity import distance
from ..._logs.encodings import Encoding
from ..._model.graph import Graph
from ..._model.layers import find_layers
from ..._model.quant_params import integer_range
from ..._model.regions import Region, Regions
from ..scale_names import UNKNOWN, StatedScales, in_model_names, unused_note
from .activations import Activation, fitted, with_encoding
from .detect import pair
from .prepare import with_folded_norms
from .weights import Rounded, Weight, from_encoding, weight_of

OTHER_FILE = "The tool's file of scales does not fit the logged values, so it was not used."
# A raw tensor disagrees with its stated scale if a fitted one moves its values by this many steps, and lowers their
# squared error by this many times what chance does.
SHIFT_STEPS, CHANCE_FACTOR = 0.5, 16
# The stated weights are wrong for a unit if they make its error this many times that of float weights.
WORSE_FACTOR = 1.02
# A stated step is too fine for a tensor whose own grid has steps of this many times that.
COARSER_FACTOR = 1.5


def use_encodings(
    graph: Graph, encodings: Mapping[str, Encoding], activations: dict[str, Activation], logged: Values, golden: Values
) -> tuple[dict[str, Encoding], list[str]]:
    """Put the scales of the tool's file into `activations`, and return those of the weights, with notes."""
    if not encodings:
        return {}, []
    stated = in_model_names(graph, encodings)
    found = {
        name: _stated(activations[name], own, np.asarray(logged[name]))
        for name, own in stated.tensors.items()
        if name in activations and (activations[name].is_quantized or np.size(logged[name]) < t.MIN_GRID_LEVELS)
    }
    fitting = {name: own for name, own in found.items() if own}
    cpu = Interpreter(with_folded_norms(Interpreter(graph), activations))
    operands, misfits = rounded_operands(cpu, graph, stated)
    products = {weight.name for node in cpu.graph.nodes if (weight := weight_of(cpu.graph, node))}
    weights = {name: operands[name] for name in operands.keys() & products}
    replays = _Replays(cpu, activations | fitting, logged, {name: own.real for name, (_, own) in weights.items()})
    replays.run(fitting, golden)
    near = [distance(own.real(ours), theirs) for own, (ours, theirs) in _some(fitting, logged, golden)]
    if 2 * sum(far <= t.CLOSE_DISTANCE for far in near) < len(found) or replays.show_other_scales:
        return {}, [OTHER_FILE]
    wrong = [*misfits, *(name for name in found if name not in fitting)]
    if replays.show_other_weights:
        wrong, weights = [*weights, *wrong], {}
    if not fitting and not weights:
        return {}, [OTHER_FILE]
    activations |= fitting
    notes = [f"The scales of {len(fitting) + len(weights)} tensors are those of the tool's file."]
    notes += unused_note(stated.unknown, UNKNOWN) + unused_note(wrong, "they do not fit the logged values")
    hidden = [*(name for name in stated.tensors if name not in found), *(n for n in operands if n not in products)]
    return {name: own for name, (own, _) in weights.items()}, notes + unused_note(hidden, "the log does not show them")


def rounded_operands(
    cpu: Interpreter, original: Graph, stated: StatedScales
) -> tuple[dict[str, tuple[Encoding, Rounded]], list[str]]:
    """Quantize the constants as the file says, and list those that its scales do not suit.

    `stated` is in the names of `original`, and `cpu` runs that model, perhaps with its normalizations folded.
    """
    graph, found, misfits = cpu.graph, {}, []
    for (reader, at), own in stated.operands.items():
        if reader in graph.position:
            node = graph.nodes[graph.position[reader]]
            values, weight = np.asarray(cpu.constant(name := node.input[at])), weight_of(graph, node)
            weight = weight if weight and weight.name == name else Weight(name, 0, 0)
            if values.dtype == np.float32 and (result := from_encoding(np.atleast_1d(values), weight, own)):
                found[name] = own, result[1]._replace(integers=result[1].integers.reshape(values.shape))
                continue
        misfits.append(original.nodes[original.position[reader]].input[at])
    return found, misfits


def _stated(found: Activation, own: Encoding, logged: np.ndarray) -> Activation | None:
    """Return the tensor with the file's scale, unless it rules that out. Its grid may lie on any finer one."""
    is_coarser = found.form == "dequantized" and found.scale > COARSER_FACTOR * own.scale[0]
    if is_coarser and np.unique(subsample(logged)).size >= t.MIN_GRID_LEVELS:
        return None
    stated = with_encoding(found, own, logged)
    return None if stated and stated.form == "raw" and not is_whole(logged, integer_range(stated.dtype)) else stated


def _some(
    activations: Mapping[str, Activation], logged: Values, golden: Values
) -> list[tuple[Activation, list[np.ndarray]]]:
    return [(own, [subsample(x) for x in pair(logged, golden, name)]) for name, own in activations.items()]


@dataclass
class _Replays:
    """Replays each unit with the file's scales, to tell a file of another run from a faulty layer.

    A faulty layer spoils only its own unit. A wrong scale also spoils the units that read its tensor.
    """

    cpu: Interpreter
    activations: dict[str, Activation]
    logged: Values
    weights: Mapping[str, np.ndarray]
    off: set[str] = field(default_factory=set)
    show_other_scales: bool = False
    worse: list[bool] = field(default_factory=list)

    @property
    def show_other_weights(self) -> bool:
        return 2 * sum(self.worse) > len(self.worse)

    def run(self, stated: Mapping[str, Activation], golden: Values) -> None:
        graph = self.cpu.graph
        if not self.weights and all(own.form != "raw" for own in stated.values()):
            return
        for name in stated.keys() & graph.inputs.keys():  # no layer can have spoiled an input
            self.show_other_scales |= _disagrees(stated[name], *pair(self.logged, golden, name))
        for region in Regions(graph, find_layers(graph)).between(self.activations):
            with ignoring_errors("A unit cannot be replayed, so it says nothing of the file of scales"):
                self._replay(region, golden)

    def _replay(self, region: Region, golden: Values) -> None:
        known = self.activations
        given = {n: known[n].real(np.asarray(self.logged[n])) if n in known else golden[n] for n in region.inputs}
        own = {name: self.weights[name] for node in region.nodes for name in node.input if name in self.weights}
        runs = [self.cpu.run(region.nodes, given | weights, region.outputs) for weights in ([{}, own] if own else [{}])]
        for name in region.outputs:
            found, logged = known[name], np.asarray(self.logged[name])
            options = [np.asarray(run[name]) for run in runs]
            fits = [fitted(found, logged, y) if found.form == "raw" else found for y in options]
            errors = [_error(fit, logged, y) for fit, y in zip(fits, options, strict=True)]
            self.worse += [error > WORSE_FACTOR * errors[0] for error in errors[1:]]
            if not found.settled:
                known[name] = fits[np.argmin(errors)]
            elif _disagrees(found, logged, options[np.argmin(errors)]):
                self.show_other_scales |= not self.off.isdisjoint(region.inputs)
                self.off.add(name)


def _disagrees(stated: Activation, logged: np.ndarray, expected: np.ndarray) -> bool:
    """Tell whether another scale or zero point explains a raw tensor clearly better."""
    if stated.form != "raw":
        return False
    fit, ends = fitted(stated, logged, expected), np.array([logged.min(), logged.max()])
    gain = (_error(stated, logged, expected) / (_error(fit, logged, expected) or np.finfo(float).eps)) ** 2 - 1
    shift = abs(fit.real(ends) - stated.real(ends)).max() / stated.scale
    return bool(shift > SHIFT_STEPS and gain * subsample(logged).size > CHANCE_FACTOR)


def _error(found: Activation, logged: np.ndarray, expected: np.ndarray) -> float:
    """Return the RMS distance of some logged values from their replay, which is clipped as they are."""
    ours, theirs = found.real(subsample(logged)), subsample(expected).astype(np.float64)
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.mean((ours - theirs.clip(ours.min(), ours.max())) ** 2)))
