"""Changes one operator of a converted model, which is an ONNX model or the bytes of a .tflite file."""

import copy

import numpy as np
from onnx import helper, numpy_helper

from tests import tflite

# Their weights get this factor.
PRODUCTS, FACTOR = (
    ("Conv", "Gemm", "MatMul", "Attention", "CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"),
    np.float32(1.05),
)
# Their operands are swapped.
ORDERED = ("Sub", "Div", "SUB", "DIV")
REPLACED = {"MaxPool": "AveragePool", "Softmax": "LogSoftmax", "Relu": "Abs", "Sigmoid": "Tanh", "Erf": "Tanh"}
REPLACED |= {"MAX_POOL_2D": "AVERAGE_POOL_2D", "SOFTMAX": "LOGISTIC", "LOGISTIC": "TANH", "GELU": "RELU"}


def operators(model):
    """The operator of each node that `changed` takes, by the node's name. A product has its weights too."""
    if isinstance(model, bytes):
        model = tflite.unpack(model)
        tensors, found = model.subgraphs[0].tensors, []
        for operator in (found for found in model.subgraphs[0].operators if len(found.outputs)):
            op = tflite.op_name(model, operator)
            weights = tflite.values(model, tensors[operator.inputs[1]]) if op in PRODUCTS else None
            found.append((tensors[operator.outputs[0]].name.decode(), op, weights))
    else:
        stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        found = [
            (n.name, n.op_type, stored.get(n.input[1]) if n.op_type in PRODUCTS else None) for n in model.graph.node
        ]
    return {name: (op, x) for name, op, x in found if x is not None or op in (*ORDERED, *REPLACED)}


def changed(model, name):
    """A copy of the model in which that node has larger weights, swapped operands or another operator."""
    return _changed_tflite(model, name) if isinstance(model, bytes) else _changed_onnx(copy.deepcopy(model), name)


def _changed_onnx(model, name):
    node = next(node for node in model.graph.node if node.name == name)
    if node.op_type in ORDERED:
        node.input.reverse()
    elif node.op_type in REPLACED:
        node.op_type = REPLACED[node.op_type]
        kept = [(a.name, helper.get_attribute_value(a)) for a in node.attribute]
        node.ClearField("attribute")
        node.attribute.extend(helper.make_attribute(*a) for a in kept if a[0] not in ("dilations", "storage_order"))
    else:
        weights = numpy_helper.to_array(next(x for x in model.graph.initializer if x.name == node.input[1]))
        node.input[1] += "/changed"
        model.graph.initializer.append(numpy_helper.from_array(weights * FACTOR.astype(weights.dtype), node.input[1]))
    return model


def _changed_tflite(content, name):
    model = tflite.unpack(content)
    graph = model.subgraphs[0]
    index = [tensor.name.decode() for tensor in graph.tensors].index(name)
    operator = next(found for found in graph.operators if index in found.outputs)
    if (op := tflite.op_name(model, operator)) in PRODUCTS:
        return tflite.changed(content, name, 1, lambda weights: weights * FACTOR)
    if op in ORDERED:
        operator.inputs = list(operator.inputs)[::-1]
    else:
        operator.opcodeIndex = tflite.add_code(model, REPLACED[op])
    return tflite.pack(model)
