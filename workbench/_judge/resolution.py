"""The resolution of each layer: the smallest random error in its output, as a share of its RMS, that fails the run.

That follows from the noise floor if the output is logged. Otherwise such an error is put into the golden run, to see
how much of it reaches the next logged tensor.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from .._core import thresholds as t
from .._core.errors import WorkbenchError, log_ignored
from .._core.values import Value, Values, is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._model import op_traits
from .._model.layers import Layer
from .._model.regions import Region
from .._model.work import work_of
from .fault_size import Limit, of_integers, with_noise
from .replay import is_codes


def resolutions(cpu: Interpreter, golden: Values, limits: Sequence[Limit], wanted: set[Layer]) -> dict[Layer, float]:
    """Return the resolution of the `wanted` layers, except those that are too far from a logged tensor to measure."""
    found: dict[Layer, float] = {}
    for limit in limits:
        layer = next(layer for layer in reversed(limit.region.layers) if limit.name in layer.outputs)
        found[layer] = min(found.get(layer, math.inf), limit.resolution)
    hidden = [(layer, limit) for limit in limits for layer in limit.region.layers if layer not in found]
    if hidden := [(layer, limit) for layer, limit in hidden if layer in wanted]:
        found |= _Follower(cpu, golden, limits).resolutions(hidden)
    return {layer: value if value <= 1 else math.inf for layer, value in found.items() if layer in wanted}


def is_exact(cpu: Interpreter, name: str, dtype: np.dtype) -> bool:
    """Tell whether the tensor holds indices, sizes, booleans or text, in which any change is a fault."""
    return not (is_float(dtype) or dtype.kind == "c" or (is_codes(dtype) and _is_quantized(cpu, name)))


def _is_quantized(cpu: Interpreter, name: str) -> bool:
    return bool(cpu.quant_params.written(name)) or op_traits.quantizes(cpu.graph.producer[name])


def rms_of(cpu: Interpreter, name: str, value: Value) -> float:
    """Return the RMS of a tensor's finite values that are no masks. Codes count from their zero point."""
    zero = 0.0 if is_float(joined(value).dtype) else cpu.quant_params.mean_zero(name)
    return cpu.measure(name, value, value, zero).expected_rms


class _Follower:
    """Follows errors from layers that are not logged, within a budget of work. The nearest ones come first."""

    def __init__(self, cpu: Interpreter, golden: Values, limits: Sequence[Limit]) -> None:
        self._cpu, self._golden, self._rng = cpu, golden, np.random.default_rng(0)
        layers = {layer for limit in limits for layer in limit.region.layers}
        self._work = {layer: work_of(cpu.graph, layer, golden) for layer in layers}
        self._left = t.FOLLOWED_WORK + t.FOLLOWED_RUNS * sum(self._work.values())

    def resolutions(self, hidden: Sequence[tuple[Layer, Limit]]) -> dict[Layer, float]:
        found: dict[Layer, float] = {}
        distances = {limit.name: self._distances(limit.region) for limit in {x.name: x for _, x in hidden}.values()}
        for layer, limit in sorted(hidden, key=lambda pair: distances[pair[1].name][pair[0]]):
            if self._left > 0 and found.get(layer, math.inf) > t.COARSE_RESOLUTION:
                after = list(self._cpu.after(layer.outputs[:1], limit.region.layers))
                is_copied = len(after) > 1 and after[0] in found and self._only_reorders(layer, after[0])
                own = found[after[0]] if is_copied else self._resolution(layer.outputs[0], after, limit)
                found[layer] = min(found.get(layer, math.inf), own)
        return found

    def _distances(self, region: Region) -> Mapping[Layer, int]:
        """Return, for each layer, the work of the region's layers after it."""
        works = np.cumsum([0, *(self._work[layer] for layer in reversed(region.layers))])
        return dict(zip(reversed(region.layers), works.tolist(), strict=False))

    def _only_reorders(self, layer: Layer, reader: Layer) -> bool:
        is_alone = (
            len(self._cpu.graph.consumers[layer.outputs[0]]) == 1 and reader.nodes[0].input[0] == layer.outputs[0]
        )
        return is_alone and len(reader.nodes) == 1 and reader.op in op_traits.RESHAPES | {"Transpose"}

    def _resolution(self, name: str, after: Sequence[Layer], limit: Limit) -> float:
        """Measure with a guess of the size and, if that was far off, again: layers are not linear."""
        dtype, rms = joined(self._golden[name]).dtype, rms_of(self._cpu, name, self._golden[name])
        if dtype.kind in "OUc" or not joined(self._golden[name]).size:
            return math.inf
        if is_exact(self._cpu, name, dtype):
            return of_integers(rms) if self._reach(name, 1, after, limit) >= 1 else math.inf
        share = min(max(t.FIRST_FOLLOWED_FACTOR * limit.size / (limit.rms or 1), t.LEAST_FOLLOWED_SHARE), 0.5)
        reach = self._reach(name, share * (rms or 1), after, limit)
        if reach and not 1 / t.FAR_BEYOND <= reach <= t.FAR_BEYOND**2:
            share = min(max(share / reach, t.LEAST_FOLLOWED_SHARE / t.FAR_BEYOND**2), 1)
            reach = self._reach(name, share * (rms or 1), after, limit)
        return share / min(reach, t.FAR_BEYOND**2) if reach else math.inf

    def _reach(self, name: str, size: float, after: Sequence[Layer], limit: Limit) -> float:
        """Return the error that noise of this RMS leaves in the logged tensor, over the size of a fault there."""
        value, right = self._golden[name], self._golden[limit.name]
        noisy = (
            [with_noise(x, size, self._rng) for x in value]
            if isinstance(value, list)
            else with_noise(value, size, self._rng)
        )
        self._left -= sum(self._work[layer] for layer in after)
        try:
            nodes = self._cpu.graph.in_order(node for layer in after for node in layer.nodes)
            actual = self._cpu.resume(self._golden, {name: noisy}, [limit.name], nodes).get(limit.name, right)
        except WorkbenchError as error:
            log_ignored(error, "The layers after an error cannot run, so no device could hide it")
            return 1.0
        metrics = self._cpu.measure(limit.name, actual, right)
        if shape_of(actual) != shape_of(right) or metrics.nonfinite_mismatch:
            return 1.0
        if not metrics.size:
            return 0.0
        if limit.is_counted:
            by_chance = t.FEW_VALUES_DOUBT * is_float(joined(value).dtype) / max(metrics.differing, 1)
            return metrics.differing / metrics.size / limit.size / (1 + by_chance)
        if not metrics.error_energy:
            return 0.0
        # An error that lies in a few values is much smaller on some draws than on others.
        spread = min(metrics.abs_error**2 / metrics.error_energy, joined(value).size)
        return (
            math.sqrt(metrics.error_energy / metrics.size)
            / (limit.size or math.ulp(0))
            / (1 + t.FEW_VALUES_DOUBT / spread)
        )
