"""Measures each layer's quantization loss, sample after sample."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from ..._core.attention_masks import measure_unmasked
from ..._core.errors import WorkbenchError
from ..._core.metrics import Metrics
from ..._core.thresholds import RELATED_COSINE, RELATED_SHARE
from ..._core.values import Value, Values, is_float, joined, same_bits
from ..._golden.interpreter import Interpreter
from ..._golden.kept_run import take_run
from ..._inputs.feeds import feeds
from ..._model import op_traits, ops
from ..._model.graph import Graph
from ..._model.layers import Layer, find_layers
from ..._model.quant_params import integer_range
from ..._model.regions import Region, Regions
from ..._report.schema import QuantizationRow, ResultData
from .channels import Channels, Seams
from .float_twins import Matcher, match_inputs
from .notes import remarks


@dataclass(frozen=True)
class LayerLoss:
    """The quantization loss at one layer's output. `+` merges samples.

    `rounding` is the error energy of the output's quantizer alone. `low` and `high` are the extremes of the values, as
    shares of the quantizer's range.
    """

    accumulated: Metrics
    local: Metrics
    channels: Channels | None
    rounding: float = math.nan
    clipped: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __add__(self, other: "LayerLoss") -> "LayerLoss":
        return LayerLoss(
            self.accumulated + other.accumulated,
            self.local + other.local,
            self.channels + other.channels if self.channels and other.channels else self.channels or other.channels,
            self.rounding + other.rounding,
            self.clipped + other.clipped,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    @property
    def unrelated(self) -> bool:
        """Whether the layer differs so much from its float form that it must have other weights."""
        return self.local.cosine < RELATED_COSINE and not self.rounding > RELATED_SHARE * self.local.error_energy


class LossAnalysis:
    """Measures the loss of a quantized model against its float original, layer by layer.

    For a layer's local loss, the float model's inputs to it are rounded to their grids and given to both forms of the
    layer. So that loss holds only the error of the layer's weights and of its output's quantizer.
    """

    def __init__(self, quantized: Interpreter, layers: Sequence[Layer], original: Graph) -> None:
        self._quantized, self._layers, self.original = quantized, layers, Interpreter(original)
        self.twins = match_inputs(quantized, self.original)
        self.pairs: list[tuple[Region, str, Region]] = []
        self._axes: dict[str, int | None] = {}

    def measure(self, values: Values, floats: Values) -> dict[str, LayerLoss]:
        """Return the loss on one sample, by tensor. `values` and `floats` hold the tensors of the two models."""
        self.pairs = self.pairs or self._pair(values, floats)
        with np.errstate(all="ignore"):  # float16 may overflow
            found = {name: self._measure(region, name, other, values, floats) for region, name, other in self.pairs}
        return {name: layer_loss for name, layer_loss in found.items() if layer_loss}

    def float_feed(self, values: Values) -> dict[str, Value]:
        """Return the quantized model's inputs as the float model takes them."""
        graph, own = self.original.graph, self._quantized.graph
        given = {self.twins[name].name: self._real(name, values[name]) for name in own.inputs}
        for name, value in given.items():  # a float16 converter changes the inputs' type too
            wide = graph.inputs[name].type.tensor_type.elem_type == TensorProto.FLOAT
            given[name] = joined(value).astype(np.float32) if wide and is_float(joined(value).dtype) else value
        try:
            return feeds(graph, given)[0]
        except WorkbenchError as error:
            raise WorkbenchError(f"golden= does not take the model's inputs. {error}") from error

    def floats(self, values: Values) -> dict[str, Value]:
        """Run the float model on the quantized model's inputs, and return the variable tensors that it can compute."""
        graph, feed = self.original.graph, self.float_feed(values)
        variables = [name for name in graph.producer if name not in graph.constants and name not in graph.after_unknown]
        nodes = graph.in_order(graph.producer[name] for name in variables)
        return feed | (take_run(graph, feed, variables) or self.original.run(nodes, feed, variables))

    def as_float(self, names: Iterable[str], values: Values, floats: Values) -> dict[str, Value]:
        """Return these tensors of the quantized model's `values`, under the names and in the types of their twins."""
        twins = {name: self.twins[name].name for name in names}
        return {twin: _like(self._real(name, values[name]), floats[twin]) for name, twin in twins.items()}

    def check_weights(self, layer_losses: Mapping[str, LayerLoss]) -> None:
        """Raise if the losses show that the float model has other weights."""
        products = (name for region, name, _ in self.pairs if region.has(op_traits.COMPUTE_BOUND))
        unrelated = [layer_losses[name].unrelated for name in products if name in layer_losses]
        if sum(unrelated) > max(1, len(unrelated) / 2):
            raise self._wrong_original("have other weights than they do")

    def added_to(
        self,
        verdict: ResultData,
        layer_losses: Mapping[str, LayerLoss],
        costs: Mapping[str, float],
        answers: Collection[str],
    ) -> ResultData:
        """Return the verdict with the losses added. `costs` is by tensor, and `answers` are the outputs that count."""
        losses = tuple(
            replace(self._loss(region, name, layer_losses[name]), cost=costs.get(name, math.nan))
            for region, name, _ in self.pairs
            if name in layer_losses
        )
        return replace(verdict, losses=losses, loss_remarks=tuple(remarks(losses, answers)))

    def _pair(self, values: Values, floats: Values) -> list[tuple[Region, str, Region]]:
        """Return each region between matched tensors, with its output and the float region that computes the twin."""
        self.twins = Matcher(self._quantized, self.original, values, floats).match(self._layers)
        theirs = Regions(self.original.graph, find_layers(self.original.graph))
        known = {twin.name for twin in self.twins.values()}
        pairs = [
            (region, name, theirs.above([self.twins[name].name], known))
            for region in Regions(self._quantized.graph, self._layers).between(self.twins)
            for name in region.outputs
            if is_float(joined(floats[self.twins[name].name]).dtype)
        ]
        layers = [layer for layer in self._layers if self._quantized.graph.after_unknown.isdisjoint(layer.outputs)]
        products = [layer for layer in layers if layer.op in op_traits.COMPUTE_BOUND] or layers
        matched = {
            layer for region, _, _ in pairs if sum(x in products for x in region.layers) < 2 for layer in region.layers
        }
        if 2 * len(matched.intersection(products)) < len(products):
            raise self._wrong_original("have no counterpart")
        return pairs

    def _wrong_original(self, problem: str) -> WorkbenchError:
        return WorkbenchError(
            f"Most layers of {self._quantized.graph.name} {problem} in {self.original.graph.name}. "
            "Pass the float model that it came from as golden=."
        )

    def _measure(
        self, region: Region, name: str, counterpart: Region, values: Values, floats: Values
    ) -> LayerLoss | None:
        twin, codes = self.twins[name], joined(values[name])
        true = np.asarray(floats[twin.name], np.float32)
        if (
            true.size
            and (true.shape, true.dtype) == (codes.shape, codes.dtype)
            and self._is_unchanged(region, counterpart)
        ):
            return LayerLoss(measure_unmasked(codes, true), Metrics(), None)
        clean = {source: self.rounded(source, values, floats) for source in region.inputs}
        shared = {self.twins[source].name: self._real(source, value) for source, value in clean.items()}
        if twin.name in shared or not counterpart.nodes:
            expected = shared.get(twin.name, true)
        else:
            given = {n: _like(shared.get(n, floats[n]), floats[n]) for n in counterpart.inputs}
            expected = self.original.run(counterpart.nodes, given, [twin.name])[twin.name]
        expected = np.asarray(expected, np.float32)
        actual = np.asarray(self._real(name, self._quantized.run(region.nodes, clean, [name])[name]), np.float32)
        if not true.size or len({true.shape, codes.shape, expected.shape, actual.shape}) > 1:
            return None
        channels = Channels.of(actual, expected, self._axes.get(name), self._seams(twin.name, floats))
        self._axes.setdefault(name, channels.axis if channels else None)
        accumulated = measure_unmasked(np.asarray(twin.dequantize(codes), np.float32), true)
        layer_loss = LayerLoss(accumulated, measure_unmasked(actual, expected), channels)
        if twin.grid is None:
            return layer_loss
        (low, high), steps = integer_range(codes.dtype), twin.grid.steps(true)
        return replace(
            layer_loss,
            rounding=measure_unmasked(
                twin.dequantize(twin.grid.quantize(expected, codes.dtype)), expected
            ).error_energy,
            clipped=int(np.count_nonzero((steps < low - 1) | (steps > high + 1))),
            low=(max(float(steps.min()), low) - low) / (high - low),
            high=(min(float(steps.max()), high) - low) / (high - low),
        )

    def _is_unchanged(self, region: Region, counterpart: Region) -> bool:
        """Tell whether both models compute this layer with the same float nodes, so that it loses nothing itself."""
        ours, theirs = self._quantized, self.original
        nodes = [
            node for node in region.nodes if node.op_type != "DequantizeLinear" or node.input[0] not in region.inputs
        ]
        if len(nodes) != 1 or len(counterpart.nodes) != 1 or len(region.outputs) != 1:
            return False
        node, other = nodes[0], counterpart.nodes[0]
        if (node.op_type, node.attribute, len(node.input)) != (other.op_type, other.attribute, len(other.input)):
            return False
        if node.op_type in op_traits.CONTRACTIONS:  # their weights are costly to compare, and mostly differ
            return False
        pairs = [(a, b) for a, b in zip(node.input, other.input, strict=True) if b in theirs.graph.constants]
        return all(a in ours.graph.constants and same_bits(ours.constant(a), theirs.constant(b)) for a, b in pairs)

    def _seams(self, name: str, floats: Values) -> Seams | None:
        node = self.original.graph.producer.get(name)
        if node is None or node.op_type != "Concat":
            return None
        parts = [joined(floats[part] if part in floats else self.original.constant(part)) for part in node.input]
        axis = ops.attribute(node, "axis") % parts[0].ndim
        return axis, np.cumsum([part.shape[axis] for part in parts[:-1]], dtype=int)

    def rounded(self, name: str, values: Values, floats: Values) -> Value:
        """Return the float model's value of a tensor, converted to the form that the quantized model holds."""
        twin = self.twins[name]
        if twin.grid is None:
            return _like(floats[twin.name], values[name])
        return twin.grid.quantize(joined(floats[twin.name]), joined(values[name]).dtype)

    def _real(self, name: str, value: Value) -> Value:
        return value if isinstance(value, list) else self.twins[name].dequantize(value)

    def _loss(self, region: Region, name: str, layer_loss: LayerLoss) -> QuantizationRow:
        main = next((layer for layer in region.layers if layer.op in op_traits.COMPUTE_BOUND), region.layers[-1])
        # If quantization destroyed the layer's input, its own signal may vanish. That is not this layer's loss.
        signal = max(layer_loss.local.expected_energy, layer_loss.accumulated.expected_energy)
        local, channels = replace(layer_loss.local, expected_energy=signal), layer_loss.channels
        share = min(layer_loss.rounding / local.error_energy, 1.0) if local.error_energy else math.nan
        index, worst = channels.worst if channels else (-1, math.nan)
        return QuantizationRow(
            name=main.name,
            op=main.shown_op,
            tensor=self.twins[name].name,
            sqnr_db=layer_loss.accumulated.sqnr_db,
            local_sqnr_db=local.sqnr_db,
            weight_share=1 - share,
            activation_share=share,
            clipped=layer_loss.clipped / layer_loss.accumulated.size,
            range_use=max(layer_loss.high - layer_loss.low, 0.0),
            channels=channels.signal.size if channels else 0,
            worst_channel=index,
            worst_channel_sqnr_db=worst,
            collapsed_channels=channels.collapsed if channels else 0,
        )


def _like(value: Value, other: Value) -> Value:
    return value if isinstance(value, list) else value.astype(joined(other).dtype, copy=False)
