"""A second reference for suspect layers, which is more precise than ONNX Runtime's usual kernels."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from .._core.values import Value, Values
from .._model import ops
from .interpreter import Interpreter
from .ort_kernels import widen
from .reference import evaluate

# In float32, ONNX Runtime loses digits in long sums and in the tails of functions. It has float64 kernels for these.
IN_FLOAT64 = {"Sigmoid", "Tanh", "Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization"}
IN_FLOAT64 |= {"ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "CumSum"}
# It has none for these, so onnx.reference computes them.
IN_NUMPY = {"InstanceNormalization", "GlobalAveragePool"}
IMPROVED = IN_FLOAT64 | IN_NUMPY


class PreciseInterpreter(Interpreter):
    """Passes float32 between nodes where the model says float16, and computes the `IMPROVED` operators in float64.

    Runtimes without float16 kernels do the first, and kernels that sum in blocks come near the second.
    """

    def __init__(self, cpu: Interpreter) -> None:
        super().__init__(cpu.graph, budget=cpu.budget)
        self._kernels = cpu._kernels

    def run_node(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        if node.op_type == "Cast" and ops.attribute(node, "to") == TensorProto.FLOAT16:
            node = helper.make_node("Cast", node.input, node.output, node.name, to=TensorProto.FLOAT)
        wide = widen(arguments)
        if node.op_type not in IMPROVED or node.domain or np.asarray(wide[node.input[0]]).dtype != np.float32:
            return super().run_node(node, wide)
        doubles = {name: _retyped(value, np.float32, np.float64) for name, value in wide.items()}
        outputs = self._in_numpy(node, doubles) if node.op_type in IN_NUMPY else super().run_node(node, doubles)
        return {name: _retyped(value, np.float64, np.float32) for name, value in outputs.items()}

    def _in_numpy(self, node: NodeProto, arguments: Values) -> dict[str, Value]:
        model = ModelProto(opset_import=self.graph.program.skeleton.opset_import)
        model.graph.node.append(node)
        model.graph.output.add(name=node.output[0])
        return evaluate(model, arguments)


def _retyped(value: Value, old: type, new: type) -> Value:
    return value.astype(new) if isinstance(value, np.ndarray) and value.dtype == old else value
