"""Searches for a small set of layers to keep in float, so that a model's outputs reach a target SQNR."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
from onnx import shape_inference, version_converter

from ..._core.attention_masks import measure_unmasked
from ..._core.errors import WorkbenchError
from ..._core.metrics import Metrics
from ..._core.values import Values, joined
from ..._judge.judge import Judge
from ..._model import op_traits
from ..._model.graph import Graph
from ..._model.load import graph_of, load_graph
from ..._quantization.loss.analysis import LossAnalysis
from .mixed_precision import Mixer, Unit

# Ranking takes a run for each layer, so it sees only this many of the samples.
RANKING_SAMPLES = 2


class FloatSearch:
    """The search for layers to keep in float.

    Its SQNR is that of the worst output against the float model, on the CPU, over `feeds`.
    """

    def __init__(self, judge: Judge, original: Graph, feeds: Sequence[Values]) -> None:
        self._cpu, self._feeds = judge.cpu, feeds
        original = _at_opset_of(judge.cpu.graph, original)
        loss, values = LossAnalysis(judge.cpu, judge.layers, original), judge.golden(feeds[0])
        losses = loss.measure(values, floats := loss.floats(values))
        self.mixer = Mixer(judge.cpu.graph, original, loss.pairs, loss.twins, _dtypes(values), _dtypes(floats))
        self._outputs = {name: loss.twins[name] for name in judge.cpu.graph.outputs if name in losses}
        if not self._outputs:
            raise WorkbenchError("No output of the model has a float counterpart in golden=, so none has an SQNR.")
        self._right = [
            {name: joined(found[twin.name]) for name, twin in self._outputs.items()}
            for found in map(loss.floats, feeds)
        ]
        lossy = [
            u for u in self.mixer.units if any(n in losses and losses[n].local.differing for n in u.narrow.outputs)
        ]
        self._ranked = sorted(
            lossy, key=lambda unit: self.sqnr_db(set(self.mixer.units) - {unit}, samples=RANKING_SAMPLES)
        )
        products = [unit for unit in self._ranked if unit.narrow.has(op_traits.COMPUTE_BOUND)]
        if self._ranked:  # one unit stays as it is: a model that is all float is not a remedy
            self._ranked.remove(products[-1] if len(products) > 1 else self._ranked[-1])

    def fewest(self, target: float, least: float) -> list[Unit]:
        """Return a small set of units to keep in float, so that the SQNR reaches `target`.

        The units that lose most on their own are added until the target is met. Then those that are not needed are
        dropped. If the target cannot be reached, an SQNR of `least` is enough.
        """
        ranked = self._ranked
        if self.sqnr_db([]) >= target:
            return []
        if (best := self.sqnr_db(ranked)) < least:
            raise WorkbenchError(
                f"An output SQNR of {least:g} dB cannot be reached: with all layers but one in float it is "
                f"{best:.1f} dB. Lower sqnr_db=, or run the float model."
            )
        target = min(target, best)
        kept = ranked[: bisect_left(range(len(ranked)), True, key=lambda count: self.sqnr_db(ranked[:count]) >= target)]
        for unit in kept[::-1]:
            if self.sqnr_db(fewer := [other for other in kept if other is not unit]) >= target:
                kept = fewer
        return [unit for unit in self.mixer.units if unit in kept]

    def sqnr_db(self, kept: Collection[Unit], samples: int | None = None) -> float:
        """Return the SQNR of the worst output with the `kept` units in float, over the first `samples` feeds or all."""
        cpu = self._cpu.on(graph_of(self.mixer.mixed(kept)))
        totals = dict.fromkeys(self._outputs, Metrics())
        for feed, right in list(zip(self._feeds, self._right, strict=True))[:samples]:
            outputs = cpu.run(cpu.graph.nodes, feed, totals)
            for name, twin in self._outputs.items():
                totals[name] += measure_unmasked(
                    twin.dequantize(joined(outputs[name])).astype(right[name].dtype), right[name]
                )
        return min(total.sqnr_db for total in totals.values())


def _dtypes(values: Values) -> dict[str, np.dtype]:
    return {name: joined(value).dtype for name, value in values.items()}


def _at_opset_of(graph: Graph, original: Graph) -> Graph:
    """Return `original` converted to the opset of `graph`.

    Quantizers raise the opset, and the float nodes must keep their meaning in it.
    """
    ours, theirs = ({o.domain: o.version for o in g.program.skeleton.opset_import}.get("") for g in (graph, original))
    if ours == theirs or ours is None or theirs is None:
        return original
    with suppress(RuntimeError, ValueError, version_converter.ConvertError, shape_inference.InferenceError):
        if theirs < ours:  # the converter may hang when it lowers an opset
            return load_graph(version_converter.convert_version(original.program.complete(), ours))
    raise WorkbenchError(f"golden= has opset {theirs}, and the model {ours}. Export both with one opset.")
