"""Tells from a model's smallest products whether a device with float tensors has quantized their weights."""

from collections.abc import Sequence
from itertools import chain

import ml_dtypes
import numpy as np
from onnx import NodeProto

from ..._core import thresholds as t
from ..._core.attention_masks import measure_unmasked
from ..._core.errors import WorkbenchError, log_ignored
from ..._core.profile import WeightScheme
from ..._core.values import Value, Values, joined
from ..._golden.interpreter import Interpreter
from ..._model import ops
from ..._model.graph import Graph
from ..._model.regions import Region
from .activations import Activation
from .units import UnitFitter
from .weights import weight_of


class WeightVote:
    """The voters are the smallest units with weights, and the smallest with a MatMul: some tools quantize only those.

    Each group has one voter to spare, because one may be faulty. `declared` are the schemes of the device's profile.
    """

    def __init__(
        self,
        cpu: Interpreter,
        units: Sequence[Region],
        logged: Values,
        golden: Values,
        declared: Sequence[WeightScheme],
    ) -> None:
        self._cpu, self._logged, self._golden = cpu, logged, golden
        sizes = {unit: _weight_count(cpu.graph, unit) for unit in units if len(unit.layers) <= t.FUSED_LAYERS}
        products = sorted(filter(sizes.get, sizes), key=sizes.__getitem__)
        matmuls = [unit for unit in products if unit.has({"MatMul"})]
        self._groups = dict.fromkeys(tuple(group[: t.PROVING_UNITS + 1]) for group in (products, matmuls))
        forms = {name: Activation("float16") for unit in chain(*self._groups) for name in unit.outputs}
        self._fitter = UnitFitter(cpu, [logged], forms, {}, declared)

    def shows_quantization(self) -> bool:
        """Tell whether a declared scheme reproduces one voter, or any scheme two, where float weights do not."""
        try:
            return any(map(self._has_declared_scheme, chain(*self._groups))) or any(map(self._agree, self._groups))
        except WorkbenchError as error:
            log_ignored(error, "A layer cannot be replayed, so its weights are taken to be float")
            return False

    def _has_declared_scheme(self, unit: Region) -> bool:
        fitter = self._fitter
        errors = (fitter.attempt(unit, fitter.weights(unit), scheme).error for scheme in fitter.declared)
        return any(error <= 1 and error * t.SCHEME_GAIN < fitter.attempt(unit, [], None).error for error in errors)

    def _agree(self, voters: Sequence[Region]) -> bool:
        first, spare = voters[: t.PROVING_UNITS], voters[t.PROVING_UNITS :]
        if len(first) < t.PROVING_UNITS or any(map(self._has_float_weights, first)):
            return False
        failures = sum(not self._proves_scheme(unit) for unit in first)
        return not failures or (failures == len(spare) and all(map(self._proves_scheme, spare)))

    def _has_float_weights(self, unit: Region) -> bool:
        """Tell whether the log has the unit's float result to float16's precision, perhaps from bfloat16 operands."""
        pairs = ((joined(self._logged[name]), joined(self._golden[name])) for name in unit.outputs)
        if all(measure_unmasked(a.astype(b.dtype, copy=False), b).error_share <= t.FLOAT16_FIT for a, b in pairs):
            return True
        return any(self._fitter.attempt(unit, [], None, hook).error <= 1 for hook in (None, self._in_bfloat16))

    def _proves_scheme(self, region: Region) -> bool:
        """Tell whether a scheme reproduces the unit.

        One with blocks need only explain most of the error: such devices often round their inputs too, or their ties
        in another way. The judge then reports what is left.
        """
        unit = self._fitter.fit(region)
        unit.add(self._fitter.attempt(region, [], None))  # the fit skips this once a scheme is proved
        return unit.proves_scheme and (unit.is_reproduced or bool(unit.best.scheme and unit.best.scheme.block))

    def _in_bfloat16(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        floats = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray) and x.dtype == np.float32}
        narrow = {name: x.astype(ml_dtypes.bfloat16).astype(np.float32) for name, x in floats.items()}
        return self._cpu.run_node(node, {**arguments, **narrow})


def _weight_count(graph: Graph, region: Region) -> int:
    """Count the weights, but not those of grouped convolutions, which tools often keep in float."""
    weights = (weight_of(graph, node) for node in region.nodes if (ops.attribute(node, "group") or 1) == 1)
    return sum(graph.initializers[w.name].size for w in weights if w and w.name in graph.initializers)
