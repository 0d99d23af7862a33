"""Quantizes the float model again in other ways, each of which keeps its layers on the NPU."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ..._core.values import Values, joined
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.load import load_graph
from ..._quantization import schemes
from ..._quantization.calibrate import TensorRange, calibrate
from ..._quantization.equalize import equalized
from ..._quantization.recipe import Recipe
from .mixed_precision import PairedRegions
from .pairing import Pairing

TYPES = {"uint8": "QUInt8", "int8": "QInt8", "uint16": "QUInt16", "int16": "QInt16"}
WIDER = {"QUInt8": "QUInt16", "QInt8": "QInt16"}


@dataclass(frozen=True)
class Change:
    """One way to quantize better. `kind` is its name in `allow=`, and `text` tells the user what to do."""

    kind: str
    text: str
    apply: Callable[[Recipe], Recipe]


INT16 = Change(
    "int16",
    "Quantize the activations to 16 bits, which doubles their size, and slows most NPUs.",
    lambda recipe: replace(recipe, activations=WIDER.get(recipe.activations, recipe.activations)),
)
CHANGES = (
    Change(
        "calibration",
        "Calibrate by least squared error, which clips rare values.",
        lambda recipe: replace(recipe, ranges="least squares"),
    ),
    Change("calibration", "Calibrate by the 99.99th percentile.", lambda recipe: replace(recipe, ranges="percentile")),
    Change(
        "per-channel",
        "Give the weights a scale for each channel, in symmetric int8.",
        lambda recipe: recipe if recipe.by_channel else replace(recipe, by_channel=True, weights="QInt8"),
    ),
    Change(
        "equalization",
        "Equalize the channels across layers, as in remedy.float_model.",
        lambda recipe: replace(recipe, equalized=True),
    ),
    INT16,
)


def changes_for(recipe: Recipe, allowed: Collection[str]) -> Iterator[Change]:
    """Yield the changes to try, the cheapest first. Power-of-two scales leave only equalization."""
    return (c for c in CHANGES if c.kind in allowed and (c.kind == "equalization" or not recipe.power_of_two))


class ModelQuantizer:
    """Quantizes one float model with one set of samples, which is read once for each form of that model."""

    def __init__(self, original: Graph, samples: Iterable[Values]) -> None:
        self._name, self._calibrated = original.name, cache(partial(_calibrated, original, samples))

    def build(self, recipe: Recipe) -> tuple[Graph, Graph] | None:
        """Return the quantized model and its float original, or None if the recipe does not apply to the model."""
        if (found := self._calibrated(recipe.equalized, recipe.power_of_two)) is None:
            return None
        original, prepared, seen = found
        return replace(load_graph(schemes.quantize(prepared, seen, recipe)), name=self._name), original


def _calibrated(
    graph: Graph, samples: Iterable[Values], is_equalized: bool, for_dpu: bool
) -> tuple[Graph, Graph, dict[str, TensorRange]] | None:
    """Return the float model, its form for the quantizer, and its tensors' ranges. None if it cannot be equalized."""
    if (original := equalized(graph) if is_equalized else graph) is None:
        return None
    prepared = schemes.prepared(original, for_dpu)
    return original, prepared, calibrate(prepared, samples, histograms=True)


def recipe_of(pairing: Pairing) -> Recipe | None:
    """Return the recipe that comes nearest to a QDQ model, or None if the model has another form."""
    cpu, graph, wide = pairing.cpu, pairing.cpu.graph, pairing.loss.original.graph
    ends = [[(v.name, v.type.tensor_type.elem_type) for v in _ends(g)] for g in (graph, wide)]
    if ends[0] != ends[1] or any(op_traits.quantizes(n) and n.op_type != "QuantizeLinear" for n in graph.nodes):
        return None
    grids = {n.output[0]: cpu.quant_params.at(n, 1) for n in graph.nodes if n.op_type == "DequantizeLinear"}
    read = (node.input[1] for node in graph.nodes if node.op_type in op_traits.CONTRACTIONS and len(node.input) > 1)
    weights = [grids[name] for name in read if name in grids and name in graph.constants]
    activations = [grid for name, grid in grids.items() if name not in graph.constants]
    if not weights or not activations or None in (*weights, *activations):
        return None
    weight_grids, own = list(filter(None, weights)), list(filter(None, activations))
    if any(grid.block or grid.zero.dtype.name not in TYPES for grid in (*weight_grids, *own)):
        return None
    kind = max(TYPES, key=[grid.zero.dtype.name for grid in own].count)
    is_symmetric = kind.startswith("int") and not any(grid.zero.any() for grid in own)
    return Recipe(
        activations=TYPES[kind],
        weights=TYPES[weight_grids[0].zero.dtype.name],
        symmetric=is_symmetric,
        by_channel=not all(grid.per_tensor for grid in weight_grids),
        power_of_two=is_symmetric and all((np.frexp(joined(grid.scale))[0] == 0.5).all() for grid in own),
        nodes=frozenset(name for unit in _quantized_units(pairing) for name in unit.names),
    )


def _quantized_units(pairing: Pairing) -> Iterator[PairedRegions]:
    """Yield the units that compute on quantized values. Values stay quantized through a layer that only moves them."""
    twins = pairing.loss.twins
    rounded = {twin.name for twin in twins.values() if twin.grid}
    for unit in pairing.mixer.units:
        inputs, outputs = ({twins[name].name for name in names} for names in (unit.narrow.inputs, unit.narrow.outputs))
        if unit.is_exact and rounded & (inputs | outputs):
            rounded |= outputs
            yield unit
        elif rounded & inputs and not pairing.has_float_weights(unit):
            yield from [unit] if rounded & outputs or unit.narrow.has(op_traits.COMPUTE_BOUND) else []


def _ends(graph: Graph) -> list:
    return [*graph.inputs.values(), *graph.program.skeleton.graph.output]
