"""Takes scales and zero points from the tool's own file, once the logged values agree with them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..._core import thresholds as t
from ..._core.errors import ignoring_errors
from ..._core.grids import is_whole
from ..._core.notes import Detail
from ..._core.values import Values, distinct, subsample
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
# If more than one tensor and more than this share of them disagree, the file is taken to be of another run.
FAULTY_SHARE = 0.2
# One replay is worse than another if its error is this many times as large.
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
    weights = {name: own for name, own in operands.items() if name in products}
    replays = _Replays(cpu, activations | fitting, logged, golden)
    replays.run(fitting, {name: rounded.real for name, (_, rounded) in weights.items()})
    near = sum(_is_near(own, *pair(logged, golden, name)) for name, own in fitting.items())
    if 2 * near < len(found) or replays.show_other_scales:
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
    notes += map(Detail, unused_note(hidden, "the log does not show them"))
    return {name: own for name, (own, _) in weights.items()}, notes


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
    if is_coarser and distinct(subsample(logged)).size >= t.MIN_GRID_LEVELS:
        return None
    stated = with_encoding(found, own, logged)
    return None if stated and stated.form == "raw" and not is_whole(logged, integer_range(stated.dtype)) else stated


def _is_near(own: Activation, logged: np.ndarray, golden: np.ndarray) -> bool:
    return bool(distance(own.real(subsample(logged)), subsample(golden)) <= t.CLOSE_DISTANCE)


class _Replays:
    """Replays each unit with the file's scales, to tell a file of another run from a faulty layer.

    Both make a raw tensor disagree with its replay. After a faulty layer, the next units still read the tensor with the
    stated scale. If they do better with a fitted one, the device had other scales.
    """

    def __init__(self, cpu: Interpreter, known: dict[str, Activation], logged: Values, golden: Values) -> None:
        self._cpu, self._known, self._logged, self._golden = cpu, known, logged, golden
        self._refitted: dict[str, Activation] = {}
        self._worse: list[bool] = []
        self.show_other_scales = False

    @property
    def show_other_weights(self) -> bool:
        return 2 * sum(self._worse) > len(self._worse)

    def run(self, stated: Mapping[str, Activation], weights: Mapping[str, np.ndarray]) -> None:
        graph = self._cpu.graph
        if not weights and all(own.form != "raw" for own in stated.values()):
            return
        for name in stated.keys() & graph.inputs.keys():  # no layer can have spoiled an input
            self.show_other_scales |= _disagrees(stated[name], *pair(self._logged, self._golden, name))
        for region in Regions(graph, find_layers(graph)).between(self._known):
            own = {name: weights[name] for node in region.nodes for name in node.input if name in weights}
            with ignoring_errors("A unit cannot be replayed, so it says nothing of the file of scales"):
                self._check(region, [{}, own] if own else [{}])
        self.show_other_scales |= len(self._refitted) > max(FAULTY_SHARE * len(stated), 1)

    def _check(self, region: Region, weights: Sequence[Values]) -> None:
        """Replay the unit with each form of its weights, of which the first is float."""
        runs = [self._replay(region, own, self._known) for own in weights]
        for name in region.outputs:
            found, logged = self._known[name], np.asarray(self._logged[name])
            fits = [fitted(found, logged, run[name]) if found.form == "raw" else found for run in runs]
            errors = [_error(fit, logged, run[name]) for fit, run in zip(fits, runs, strict=True)]
            self._worse += [error > WORSE_FACTOR * errors[0] for error in errors[1:]]
            best = int(np.argmin(errors))
            if not found.settled:
                found = self._known[name] = fits[best]
            elif _disagrees(found, logged, runs[best][name]):
                self._refitted[name] = fits[best]
            if any(source in self._refitted for source in region.inputs):
                other = self._replay(region, weights[best], self._known | self._refitted)[name]
                stated_error = _error(found, logged, runs[best][name])
                self.show_other_scales |= stated_error > WORSE_FACTOR * _error(found, logged, other)

    def _replay(self, region: Region, weights: Values, forms: Mapping[str, Activation]) -> dict[str, np.ndarray]:
        given = {
            n: forms[n].real(np.asarray(self._logged[n])) if n in forms else self._golden[n] for n in region.inputs
        }
        outputs = self._cpu.run(region.nodes, {**given, **weights}, region.outputs)
        return {name: np.asarray(value) for name, value in outputs.items()}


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
