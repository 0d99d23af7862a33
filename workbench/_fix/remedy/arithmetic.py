"""Counts the arithmetic of a model's nodes, to say how much of it a remedy takes off the NPU."""

from collections.abc import Collection

from onnx import NodeProto

from ..._core.values import Value, Values, joined
from ..._golden.interpreter import Interpreter
from ..._model import op_traits, ops


def arithmetic_share(cpu: Interpreter, feed: Values, nodes: Collection[str]) -> float:
    """Return the share of the model's arithmetic that these nodes do: a multiply-add or any other step counts as 1."""
    counts: dict[str, float] = {}

    def counting(node: NodeProto, arguments: Values) -> dict[str, Value]:
        outputs = cpu.run_node(node, arguments)
        counts[node.name] = _steps(node, {**arguments, **outputs})
        return outputs

    if nodes:
        cpu.run(
            [node for node in cpu.graph.nodes if not cpu.graph.constants.issuperset(node.output)], feed, (), counting
        )
    return sum(count for name, count in counts.items() if name in nodes) / (sum(counts.values()) or 1)


def _steps(node: NodeProto, values: Values) -> float:
    if node.op_type in op_traits.MOVEMENT | op_traits.QUANTIZERS or not (node.input and node.output[0]):
        return 0
    output = joined(values[node.output[0]])
    if node.op_type in op_traits.COMPUTE_BOUND - op_traits.CONTRACTIONS and output.size and output.ndim:
        weights = max(joined(values[name]).size for name in node.input[1:] if name)
        return output.size * weights / output.shape[1 if "Conv" in node.op_type else -1]
    is_sum = node.op_type in op_traits.CONTRACTIONS | op_traits.SUMS
    return output.size * (ops.terms(node, lambda name: joined(values[name]).shape) if is_sum else 1)
