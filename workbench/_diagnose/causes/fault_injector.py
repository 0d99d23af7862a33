"""Replays a mismatch's region with one thing changed, and tells whether that gives the device's output."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import NodeProto, defs, helper

from ..._core import thresholds as t
from ..._core.attention_masks import mask_level
from ..._core.errors import WorkbenchError, log_ignored
from ..._core.values import Value, is_float, joined
from ..._judge.checks import Mismatch
from ..._model import op_traits, ops
from ..._model.graph import Graph
from ..._model.quant_params import integer_range
from ..._model.tags import CORE, LAYER, OPERATOR, tag
from .qoperator_to_qdq import RUNTIME_DOMAINS, lowered

# With fewer wrong values than this, many faults come near a quantized output by chance. A fault must then leave less
# than `NOISY_PROOF_RESIDUE` of the error, and each merged node that it might lie in counts as a fitted number.
MIN_WRONG_VALUES = 64
# With fewer booleans than this, an output can agree with a candidate by chance.
MIN_BOOLEAN_VALUES = 32
# Masks are not compared. So values that a candidate turns into masks must equal the device's to this relative error.
NEW_MASK_TOLERANCE = 0.01
# Each candidate at a node replays all that follows it. So in a long merged region, nodes are tried from the end until
# one candidate at each adds up to this much work, which makes a search of some seconds. This many last layers are
# always tried.
MAX_SEARCH_WORK, MIN_SEARCHED_LAYERS = 25_000_000, 4
# Work is counted in values written. A call costs as much as this many values, and this many products as much as one.
CALL_WORK, PRODUCTS_PER_VALUE = 40_000, 32

# What the device does, in words, and the output that this would give. None stands for a replay that failed.
Candidate: TypeAlias = tuple[str, np.ndarray | None]


class FaultInjector:
    """Replays a mismatch's region with a fault put in. `values` holds every tensor of the right replay, and weights."""

    def __init__(self, mismatch: Mismatch) -> None:
        self.mismatch, self.cpu = mismatch, mismatch.replay.cpu
        self.actual, self.expected = joined(mismatch.actual), joined(mismatch.expected)
        self.in_steps = mismatch.replay.in_steps(mismatch.name)
        graph, region = self.cpu.graph, mismatch.replay.region
        preparing = graph.in_order(n for node in region.nodes for name in node.input for n in preparers(graph, name))
        self._nodes = [part for node in (*preparing, *region.nodes) for part in lowered(node)]
        self.producer = {name: node for node in self._nodes for name in node.output}
        self.values: dict[str, Any] = dict(mismatch.replay.inputs)
        self.variables = set(self.values)
        for node in self._nodes:
            reads = ops.reads(node)
            self.values |= {name: self.cpu.constant(name) for name in reads if name not in self.values}
            self.values |= self.cpu.run_node(node, {name: self.values[name] for name in reads})
            self.variables.update(() if self.variables.isdisjoint(reads) else node.output)

    def nodes(self, *kinds: str) -> list[NodeProto]:
        """Return the nodes of these operators or, by default, all that compute on data and are not quantizers."""
        if kinds:
            return [node for node in self._tried if node.op_type in kinds]
        data = [node for node in self._tried if node.output[0] in self.variables and node.input]
        return [node for node in data if node.op_type not in op_traits.QUANTIZERS] or data

    def input(self, node: NodeProto, position: int) -> Any:
        """Return the right value of one of the node's inputs, or None if it has no such input."""
        return self.values.get(node.input[position]) if position < len(node.input) else None

    def output(self, node: NodeProto) -> np.ndarray:
        """Return the right value of the node's first output."""
        return self.values[node.output[0]]

    def location_text(self, node: NodeProto) -> str:
        """Return the words that name a node in a message, or "" if the region has only one."""
        several = len(self.nodes()) > 1 and (node in self.nodes() or len(self.mismatch.replay.region.layers) > 1)
        if self.cpu.graph.program.format.has_twin:
            return f" in {tag(node, LAYER)!r}" if len(self.mismatch.replay.region.layers) > 1 else ""
        return f" in {node.op_type} {node.name!r}" if several else ""

    def layer_named_in(self, clause: str) -> str:
        """Return the layer of the node whose `location_text` is in the clause, or ""."""
        layers = {node.name: layer.name for layer in self.mismatch.replay.region.layers for node in layer.nodes}
        named = (node for node in self.nodes() if (where := self.location_text(node)) and where in clause)
        return next((layers[node.name] for node in named if node.name in layers), "")

    def with_tensor(self, name: str, value: np.ndarray) -> np.ndarray | None:
        """Return the region's output when a tensor has another value."""
        return self.with_tensors({name: value})

    def with_tensors(self, values: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Return the region's output when several tensors have other values."""
        return self._after({name: _like(value, self.values[name].dtype) for name, value in values.items()})

    def all_weights(self) -> dict[str, np.ndarray]:
        """Return the float weights of all products, also of those that are too far from the end to be tried alone."""
        products = (node for node in self._nodes if node.op_type in op_traits.CONTRACTIONS and self._is_plain(node))
        names = (name for node in products for name in node.input[1:2] if name not in self.variables)
        return {name: x for name in names if is_float((x := self.values[name]).dtype) and x.any()}

    def with_node(self, node: NodeProto, inputs: Mapping[int, np.ndarray] = {}, **attributes: Any) -> np.ndarray | None:
        """Return the region's output when a node has other inputs or attributes. An attribute of None is left out."""
        outputs = self.changed_outputs(node, inputs, **attributes)
        return self._after(outputs) if outputs else None

    def changed_outputs(self, node: NodeProto, inputs: Mapping[int, np.ndarray], **attributes: Any) -> dict[str, Value]:
        """Return the outputs of the changed node itself, or an empty dict if it cannot run."""
        changed = NodeProto(name=node.name, op_type=node.op_type, domain=node.domain, output=node.output)
        changed.attribute.extend(found for found in node.attribute if found.name not in attributes)
        changed.attribute.extend(helper.make_attribute(k, v) for k, v in attributes.items() if v is not None)
        names = dict(enumerate(node.input)) | {position: f"/changed{position}" for position in inputs}
        changed.input.extend(names.get(position, "") for position in range(max(names) + 1))
        known = self.values | {names[position]: np.asarray(value, order="C") for position, value in inputs.items()}
        try:
            return self.cpu.run_node(changed, {name: known[name] for name in ops.reads(changed)})
        except WorkbenchError as error:
            log_ignored(error, "A changed node cannot run, so that cause is skipped")
            return {}

    def match(self, candidate: np.ndarray | None, by_design: bool = False) -> Literal["exact", "near"] | None:
        """Tell how well a candidate gives the device's output.

        It is "exact" within the floor, and "near" if it comes as close as it would on a noisy device. A cause that is
        `by_design` need only explain the wrong elements: the rounding of large values may be more than its own error.
        """
        if candidate is None or (residue := self.distance(candidate)) == math.inf:
            return None
        if not (residue < self._allowed or (by_design and self._mends(candidate))) or self._makes_new_masks(candidate):
            return None
        if residue > t.PROOF_RESIDUE * self._variation:
            return None
        mismatch = self.mismatch
        status = mismatch.floor.with_expected({mismatch.name: candidate}).score(mismatch.name, mismatch.actual).status
        if status == "ok":
            return "exact"
        return "near" if status == "imprecise" and residue < t.NOISY_PROOF_RESIDUE * self._error else None

    def distance(self, candidate: np.ndarray | None) -> float:
        """Return the energy of the difference between a candidate and the device's output."""
        return math.inf if candidate is None else self.cpu.error(self.mismatch.name, self.actual, candidate)

    def fit(
        self, replay: Callable[[Any], np.ndarray | None], start: float, step: float, axis: int | None = None
    ) -> Iterator[Any]:
        """Yield the parameter, or one for each index along `axis`, that brings a replay nearest to the device's output.

        It is found by Gauss-Newton steps. Nothing is yielded if the output has too few wrong values to determine it.
        """
        others = tuple(other for other in range(self.actual.ndim) if other != axis)
        free = self.wrong.any(axis=others, keepdims=axis is not None)
        too_few = np.count_nonzero(self.wrong) < t.VALUES_PER_PARAMETER * np.count_nonzero(free)
        # One rounding of a row's divisor is a factor too.
        if too_few or (axis is not None and self._is_below_resolution):
            return
        best = np.full(free.shape, float(start))
        now = replay(best)
        for _ in range(t.MAX_FIT_ROUNDS):
            moved = replay(best + step)
            if now is None or moved is None or not now.shape == moved.shape == self.actual.shape:
                return
            slope, miss = (self._finite(x.astype(np.float64) - now) for x in (moved, self.actual))
            sums = [(slope * x).sum(axis=others, keepdims=axis is not None) for x in (miss, slope)]
            attempt = best + free * step * np.nan_to_num(sums[0] / sums[1], posinf=0, neginf=0)
            if not self.distance(nearer := replay(attempt)) < t.FIT_GAIN * self.distance(now):
                best = attempt if self.distance(nearer) < self.distance(now) else best
                break
            best, now = attempt, nearer
        yield best

    @cached_property
    def wrong(self) -> np.ndarray:
        """The elements of the output that are wrong. In a quantized output, errors of one step count too."""
        if self.actual.shape != self.expected.shape:
            return np.zeros(self.actual.shape, bool)
        if self.in_steps:
            return np.asarray(self.actual != self.expected)
        return self.mismatch.floor.wrong(self.mismatch.name, self.mismatch.actual)

    @property
    def has_too_few_values(self) -> bool:
        """Whether the output is so small that it could agree with a candidate's zeros and ones by chance."""
        return self.actual.size < (MIN_BOOLEAN_VALUES if self.actual.dtype == bool else t.VALUES_PER_PARAMETER)

    @cached_property
    def _tried(self) -> list[NodeProto]:
        """The nodes at which faults are tried: those near enough to the end, with those that prepare their weights."""
        last = self.mismatch.replay.region.layers[-MIN_SEARCHED_LAYERS:]
        always = {node.output[0] for layer in last for node in layer.nodes}
        tried, replay, total = list[NodeProto](), 0, 0
        for node in reversed(self._nodes):
            if node.output[0] in self.variables:
                replay += self._work(node)
                total += replay
            wanted = total <= MAX_SEARCH_WORK or node.output[0] in always
            if wanted or (self._is_inner(node) and any(node.output[0] in other.input for other in tried)):
                tried.append(node)
        return [node for node in reversed(tried) if self._is_plain(node) and self._is_the_models_own(node)]

    def _is_the_models_own(self, node: NodeProto) -> bool:
        """Tell whether the node is more than a helper that the twin of a TFLite operator needs, such as a Transpose."""
        if not self.cpu.graph.program.format.has_twin or tag(node, CORE) or tag(node, OPERATOR):
            return True
        ends = {name for layer in self.mismatch.replay.region.layers for name in (*layer.inputs, *layer.outputs)}
        is_between = node.input[0] in self.variables and ends.isdisjoint([node.input[0], *node.output])
        return node.op_type in op_traits.QUANTIZERS and not is_between

    def _is_inner(self, node: NodeProto) -> bool:
        """Tell whether the node prepares a weight, or is a part of a QOperator node that was rewritten as QDQ."""
        return node.output[0] not in self.variables or node.output[0] not in self.cpu.graph.producer

    def _work(self, node: NodeProto) -> int:
        result = joined(self.output(node))
        depth = 0
        if node.op_type in op_traits.COMPUTE_BOUND and len(node.input) > 1 and result.ndim > 1:
            depth = np.size(self.input(node, 1)) // max(result.shape[1 if "Conv" in node.op_type else -1], 1)
        return CALL_WORK + result.size * (1 + depth // PRODUCTS_PER_VALUE)

    def _is_plain(self, node: NodeProto) -> bool:
        """Tell whether the node works on real tensors, and is not a function that only has an operator's name."""
        namesake = node.domain not in RUNTIME_DOMAINS and defs.has(node.op_type)
        tensors = (self.values[name] for name in (*node.input, *node.output) if name)
        return not namesake and all(map(_is_real, tensors))

    def _mends(self, candidate: np.ndarray) -> bool:
        """Tell whether the candidate takes most of the wrong elements' error away, and adds none to the others."""
        if self.in_steps or self._is_below_resolution or not self.wrong.any():
            return False

        def errors(at: np.ndarray) -> Iterator[float]:
            return (self.cpu.error(self.mismatch.name, self.actual[at], x[at]) for x in (candidate, self.expected))

        (left, error), (others_left, others) = errors(self.wrong), errors(~self.wrong)
        return left < t.PROOF_RESIDUE * error and others_left <= others

    def _makes_new_masks(self, candidate: np.ndarray) -> bool:
        """Tell whether the candidate has new masks that differ from the device's values.

        Masks are not compared, so a candidate could otherwise explain any very negative values.
        """
        made = candidate < mask_level(candidate)
        if self.expected.shape == candidate.shape:
            made &= ~(self.expected < mask_level(self.expected))
        return bool(made.any()) and not np.allclose(candidate[made], self.actual[made], rtol=NEW_MASK_TOLERANCE)

    @cached_property
    def _allowed(self) -> float:
        """The energy that a candidate may leave unexplained."""
        region, wrong = self.mismatch.replay.region, np.count_nonzero(self.wrong)
        reshaped = self.actual.shape != self.expected.shape
        if self._is_below_resolution:  # any candidate is within such a floor, and small changes flip the same steps
            jumps = self.mismatch.name in self.mismatch.replay.discontinuous_outputs
            return 0 if jumps else t.NOISY_PROOF_RESIDUE * self._error
        if reshaped or wrong >= MIN_WRONG_VALUES or not any(map(op_traits.quantizes, region.nodes)):
            return t.PROOF_RESIDUE * self._error
        enough = len(region.layers) == 1 or wrong >= t.VALUES_PER_PARAMETER * len(self.nodes())
        return t.NOISY_PROOF_RESIDUE * self._error if enough else 0

    @cached_property
    def _is_below_resolution(self) -> bool:
        return self.mismatch.floor.is_below_format_resolution(self.mismatch.name, self.mismatch.actual)

    @cached_property
    def _error(self) -> float:
        """The energy of the error that is to be explained.

        It is measured from the CPU's value too. If a `reference=` is the one that is off, the unchanged replay gives
        the device's output, and that is not a cause.
        """
        return min(self.distance(self.expected), self.distance(joined(self.values[self.mismatch.name])))

    @cached_property
    def _variation(self) -> float:
        """The energy of a quantized output around its median.

        Many faults make an output nearly constant. Only the variation that is left tells them apart.
        """
        if not self.in_steps or self.actual.size < 2:
            return math.inf
        return self.distance(np.full_like(self.actual, np.median(self.actual.astype(np.int32))))

    def _finite(self, x: np.ndarray) -> np.ndarray:
        masked = self.expected < self.cpu.mask_level(self.mismatch.name, self.expected)
        return np.where(np.isfinite(x) & ~masked, x, 0)

    def _after(self, changes: Mapping[str, Value]) -> np.ndarray | None:
        try:
            after = self.cpu.resume(self.values, changes, [self.mismatch.name], self._nodes)
        except WorkbenchError as error:
            log_ignored(error, "The nodes after a change cannot run, so that cause is skipped")
            return None
        return joined(after[self.mismatch.name]) if after else None


def preparers(graph: Graph, name: str) -> Iterator[NodeProto]:
    """Yield the nodes that make a constant from a stored one by dequantizing, moving or scaling it, the last first."""
    while name in graph.constants and (node := graph.producer.get(name)) and node.op_type in op_traits.NO_ACCUMULATION:
        yield node
        name = next(iter(node.input), "")


def _is_real(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "Oc"


def _like(value: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if is_float(value.dtype) and "int" in dtype.name:
        value = np.clip(np.rint(value), *integer_range(dtype))
    return np.asarray(value).astype(dtype, order="C")
