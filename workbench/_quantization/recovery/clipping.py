"""Reports the ranges that cut off values which later layers need. A fault, such as an added Relu6, looks the same."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.attention_masks import measure_unmasked
from ..._core.errors import ignoring_errors, listing
from ..._core.values import Value, Values, is_classes, is_float, joined, shape_of
from ..._golden.interpreter import Interpreter
from ..._logs.log import Concern
from ..._model import op_traits
from ..._model.layers import find_layers
from ..._model.regions import Regions
from .fit import QuantizationFit
from .units import Unit

ADVICE = "Either calibration chose too narrow a range, or the compiler added a limit."


class Cut(NamedTuple):
    """A tensor whose range, from `low` to `high`, cuts off this `share` of its values on one sample.

    That changes the inputs of the next products by the share `effect` of their RMS. It `is_wrong` if no calibration
    would choose this range. The unit is then judged without it.
    """

    unit: Unit
    name: str
    low: float
    high: float
    share: float
    effect: float
    is_wrong: bool


def cuts(fit: QuantizationFit) -> Iterator[Cut]:
    """Yield the ranges that cut off several percent of a tensor, on the sample that reaches their ends most often.

    Tools do cut off what the next layers discard anyway: before a Relu, a HardSwish, a MaxPool or a Softmax. A cut
    right after another is not wrong: the first shows that the sample lies beyond the calibration.
    """
    after_cut = set[str]()  # the tensors that follow from a cut one, with no product between
    for unit in fit.units:
        follows_cut = not unit.weights and not after_cut.isdisjoint(unit.region.inputs)
        after_cut.update(unit.region.outputs if follows_cut else ())
        for name in (name for name in unit.best.outputs if fit.activations[name].is_quantized and name in fit.golden):
            found = fit.activations[name]
            low, high = map(float, found.params.real_range)
            expected = fit.fitter.replayed(unit, name, sample := fit.fitter.most_saturated(name))
            noise = found.scale * max(1, t.FAR_BEYOND * unit.best.error * t.EXACT_STEPS)
            beyond = _beyond(expected, low - noise, high + noise)
            if np.count_nonzero(beyond) < max(t.REPORTED_CLIPPED_SHARE * beyond.size, t.LEAST_CLIPPED):
                continue
            after_cut.add(name)
            with ignoring_errors("The layers after a clipped tensor cannot be replayed, so its range is accepted"):
                effect = _effect(fit.cpu, name, expected, expected.clip(low, high), fit.golden)
                if effect > t.REPORTED_CLIPPING:
                    is_large = beyond.mean() > t.MAX_CLIPPED_SHARE and effect > t.CLIPPING_MATTERS
                    is_wrong = is_large and not follows_cut and _cuts_float_model(fit, name, sample)
                    yield Cut(unit, name, low, high, float(beyond.mean()), effect, bool(is_wrong))


def _beyond(x: np.ndarray, low: float, high: float) -> np.ndarray:
    return (x < low) & (x > t.MASK) | (x > high)


def _cuts_float_model(fit: QuantizationFit, name: str, sample: int) -> bool:
    """Tell whether the range is too narrow for the float model's own values, on which tools calibrate."""
    values = fit.golden
    if sample:
        region = Regions(fit.cpu.graph, find_layers(fit.cpu.graph)).above([name])
        values = fit.cpu.run(region.nodes, fit.fitter.inputs(region, sample), [name])
    beyond = _beyond(np.asarray(values[name]), *fit.activations[name].params.real_range)
    return bool(beyond.mean() > t.REPORTED_CLIPPED_SHARE)


def of_cuts(found: Sequence[Cut]) -> Iterator[Concern]:
    """Yield one finding for all these ranges, which describes the one with the largest effect."""
    if found := sorted(found, key=lambda cut: -cut.effect):
        worst, others = found[0], listing((cut.name for cut in found[1:]), 3)
        text = (
            f"The range of {worst.name!r}, from {worst.low:.4g} to {worst.high:.4g}, cuts off {worst.share:.0%} of its "
            f"values, and later layers feel that. {f'So it is with {others}. ' if found[1:] else ''}{ADVICE}"
        )
        names = dict.fromkeys(name for cut in found for name in cut.unit.region.names)
        yield Concern(text, "imprecise", tuple(names), "saturation")


def changed_classes(fit: QuantizationFit) -> Iterator[Concern]:
    """Yield a doubt if the first sample has another class than in float, and the ranges alone bring that about."""
    cpu, golden = fit.cpu, fit.golden
    outputs = [name for name in fit.cpu.graph.outputs if name in fit.activations]
    ranges = {name: found.params.real_range for name, found in fit.activations.items() if found.is_quantized}

    def clipping(node: NodeProto, arguments: Values) -> dict[str, Value]:
        results = cpu.run_node(node, arguments)
        return {name: np.clip(y, *ranges[name]) if name in ranges else y for name, y in results.items()}

    for name in (name for name in outputs if is_classes(np.asarray(golden[name]))):
        right, logged = (np.reshape(x, (len(x), -1)) for x in (golden[name], fit.fitter.logged(name)))
        if (changed := _is_behind(right, logged)).any():
            clipped = cpu.run(cpu.graph.nodes, {n: golden[n] for n in cpu.graph.inputs}, [name], clipping)[name]
            if (changed & _is_behind(right, np.reshape(clipped, right.shape))).any():
                yield Concern(f"Values that the tensors' ranges cut off change the class in {name!r}. {ADVICE}")


def _is_behind(right: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Tell for each row whether the class that leads in `scores` is clearly not the first in `right`."""
    return np.asarray(right.max(1) - right[np.arange(len(right)), scores.argmax(1)] > t.LEAST_LEAD * right.std(1))


def _effect(cpu: Interpreter, name: str, whole: np.ndarray, clipped: np.ndarray, golden: Values) -> float:
    """Return the share by which clipping the tensor changes what reaches the next products, or the model's outputs."""
    graph = cpu.graph
    products = [node for node in graph.nodes if node.op_type in op_traits.COMPUTE_BOUND]
    others = [node for node in graph.nodes if node.op_type not in op_traits.COMPUTE_BOUND]
    ends = {*graph.outputs, *(read for node in products for read in graph.reads[node.name])} & golden.keys()
    ours, theirs = (cpu.resume(golden, {name: value}, ends, others) for value in (clipped, whole))
    pairs = [(joined(ours[end]), joined(theirs[end])) for end in ours]
    if any(shape_of(a) != shape_of(b) for a, b in pairs):
        return np.inf
    return max((measure_unmasked(a, b).error_share for a, b in pairs if is_float(b.dtype)), default=0.0)
