"""Puts float layers back into a quantized or float16 model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, NodeProto, helper

from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.program import Program
from ..._model.regions import Region
from ..._model.subgraph import assembled
from ..._model.taps import redirect
from ..._quantization.loss.float_twins import KEPT_FLOAT, Twin


@dataclass(frozen=True, eq=False)
class PairedRegions:
    """A region of the quantized or float16 model (`narrow`), and the float model's regions for it (`wide`)."""

    narrow: Region
    wide: tuple[Region, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the float nodes, with the main operator first."""
        return tuple(dict.fromkeys(name for region in self.wide for name in region.names))

    @property
    def is_exact(self) -> bool:
        """Whether the float nodes only move or choose values, as Reshape, MaxPool and Relu do."""
        return all(node.op_type in op_traits.EXACT for region in self.wide for node in region.nodes)


class Mixer:
    """A builder of models that mix the layers of a quantized or float16 model (`narrow`) and its original (`wide`).

    `twins` matches the narrow model's tensors to the float model's.
    """

    def __init__(
        self,
        narrow: Graph,
        wide: Graph,
        pairs: Sequence[tuple[Region, str, Region]],
        twins: Mapping[str, Twin],
        narrow_types: Mapping[str, np.dtype],
        wide_types: Mapping[str, np.dtype],
    ) -> None:
        self._narrow, self._wide, self._twins = narrow, wide, twins
        self._narrow_types, self._wide_types = narrow_types, wide_types
        counterparts: dict[Region, list[Region]] = {}
        for region, name, counterpart in pairs:
            if twins[name].name not in (twins[source].name for source in region.inputs):  # not a mere conversion
                counterparts.setdefault(region, []).append(counterpart)
        self.units = [PairedRegions(region, tuple(found)) for region, found in counterparts.items()]

    def mixed(self, kept: Collection[PairedRegions], unrounded: Mapping[str, str]) -> Program:
        """Return the narrow model with the `kept` units in float.

        Values stay float from one kept layer to the next, and are converted where float and narrow layers meet.
        `unrounded` has the narrow model's tensors that kept layers may read before their quantizers, by float name.
        """
        exact = {name for unit in kept for region in unit.wide for name in region.outputs}
        forms: dict[str, list[str]] = {}
        for name in self._twins:
            forms.setdefault(self._twins[name].name, []).append(name)
        wide = self._wide
        alias = {name: name + KEPT_FLOAT for name in (*wide.inputs, *wide.initializers, *wide.producer)}
        # A kept layer's output is given in each of its narrow forms. Any other tensor is read from its first.
        forms = {twin: names if twin in exact else names[:1] for twin, names in forms.items()}
        for twin, names in forms.items():  # a tensor of the same type needs no conversion
            same = [name for name in names if self._narrow_types[name] == self._wide_types[twin]]
            alias[twin] = same[-1] if same else alias[twin]
        early = {twin: name for twin, name in unrounded.items() if twin not in exact}
        alias, forms = alias | early, forms | {twin: [] for twin in early}
        constants = {**self._narrow.initializers, **{alias[n]: x for n, x in wide.initializers.items()}}
        body = GraphProto(node=wide.nodes)
        redirect(body, alias)
        written = alias | {name: name + KEPT_FLOAT for name in forms.keys() - exact}
        for node in body.node:
            node.output[:] = [name and written[name] for name in node.output]
        nodes = [*self._narrow.nodes, *body.node]
        dequantized = {alias[twin] for twin in forms.keys() - exact if any(self._twins[n].grid for n in forms[twin])}
        for node in body.node:
            if node.op_type in op_traits.CONTRACTIONS and (source := node.input[0]) in dequantized:
                # ONNX Runtime quantizes the float weights of a product that directly follows a DequantizeLinear.
                node.input[0] = f"{node.name}/input"
                nodes.append(helper.make_node("Max", [source, source], node.input[:1], f"{node.name}/keep_float"))
        for twin, names in forms.items():
            bridged = [name for name in names if name != alias[twin]]
            nodes += [self._bridge(name, alias[twin], twin in exact, constants) for name in bridged]
        inputs, outputs = self._narrow.inputs.values(), self._narrow.program.skeleton.graph.output
        return assembled([self._narrow, wide], nodes, constants, inputs, outputs, "as shipped")

    def _bridge(self, narrow: str, wide: str, narrowing: bool, constants: dict[str, np.ndarray]) -> NodeProto:
        twin = self._twins[narrow]
        source, target = (wide, narrow) if narrowing else (narrow, wide)
        if twin.grid is None:
            dtype = self._narrow_types[narrow] if narrowing else self._wide_types[twin.name]
            return helper.make_node(
                "Cast", [source], [target], f"{target}/Cast", to=helper.np_dtype_to_tensor_dtype(dtype)
            )
        op, grid = "QuantizeLinear" if narrowing else "DequantizeLinear", [f"{narrow}/scale", f"{narrow}/zero_point"]
        constants[grid[0]] = twin.grid.scale.astype(self._wide_types[twin.name])
        constants[grid[1]] = np.broadcast_to(twin.grid.zero, twin.grid.scale.shape).astype(self._narrow_types[narrow])
        axis = {} if twin.grid.per_tensor else twin.grid.attributes
        own = self._narrow.producer.get(narrow) or self._narrow.consumers[narrow][0]
        # In older opsets, only the quantizers of ONNX Runtime's own domain have 16 bits.
        domain = own.domain if own.op_type in op_traits.QUANTIZERS else ""
        return helper.make_node(op, [source, *grid], [target], f"{target}/{op}", domain=domain or None, **axis)
