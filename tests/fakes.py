"""Simulated devices for tests and benchmarks: ONNX Runtime's CPU, made narrow or made wrong on purpose."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from workbench._model.ops import reads

PRODUCTS = ("Conv", "MatMul", "Gemm")
FORMATS = {"float16": TensorProto.FLOAT16, "bfloat16": TensorProto.BFLOAT16}


def plain(model, feed):
    """A right device: ONNX Runtime with no optimization."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = ort.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))


def faulty(damages, device=plain):
    """A device on which each named tensor goes through a function before later layers read it."""

    def run(model, feed):
        feed = dict(feed)
        for node in list(model.graph.node):
            for index, name in enumerate(node.output):
                if name in damages:
                    feed[name] = np.asarray(damages[name](device(_only(model, name), feed)[name].copy()))
                    node.output[index] = f"{name}/unused"
                    kind = helper.np_dtype_to_tensor_dtype(feed[name].dtype)
                    model.graph.input.append(helper.make_tensor_value_info(name, kind, None))
        model.graph.ClearField("value_info")
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        return device(model, feed)

    return run


def storing(precision):
    """What a 16-bit format makes of a float32 tensor. Masks are clamped to its range."""
    dtype = helper.tensor_dtype_to_np_dtype(FORMATS[precision])
    top = np.float32(65504 if precision == "float16" else 3e38)
    return lambda x: np.asarray(x.clip(-top, top).astype(dtype).astype(np.float32)) if x.dtype == np.float32 else x


def narrow(precision):
    """A device that stores its weights and every float tensor in a 16-bit format."""
    store = storing(precision)

    def run(model, feed):
        types = onnx.shape_inference.infer_shapes(model).graph
        floats = {v.name for v in (*types.value_info, *types.output) if v.type.tensor_type.elem_type == 1}
        constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
        for tensor in (*model.graph.initializer, *constants):
            tensor.CopyFrom(numpy_helper.from_array(store(numpy_helper.to_array(tensor)), tensor.name))
        for node in list(model.graph.node):
            if (name := node.output[0]) in floats:
                node.output[0] = f"{name}/wide"
                model.graph.node.extend(_round_trip(f"{name}/wide", name, precision))
        return plain(model, {name: store(value) for name, value in feed.items()})

    return run


def narrow_weights(precision, least_rank=2):
    """A device that computes in float32, and stores its constants from this rank on in a 16-bit format."""
    store = storing(precision)

    def run(model, feed):
        for tensor in model.graph.initializer:
            if len(tensor.dims) >= least_rank:
                tensor.CopyFrom(numpy_helper.from_array(store(numpy_helper.to_array(tensor)), tensor.name))
        return plain(model, feed)

    return run


def narrow_products(precision, only=None):
    """A device whose tensors are float32, and whose products round their operands: float16's fraction is TF32's."""

    def run(model, feed):
        for node in list(model.graph.node):
            if node.op_type in PRODUCTS and (only is None or node.name in only):
                for index in (0, 1):
                    rounded = f"{node.name}/operand{index}"
                    model.graph.node.extend(
                        _round_trip(node.input[index], rounded, precision.replace("tf32", "float16"))
                    )
                    node.input[index] = rounded
        return plain(model, feed)

    return run


def with_kernels(kernels, store=lambda x: x, damages=()):
    """A device that goes node by node. `kernels` has functions of a node's inputs, by node name or operator."""

    def run(model, feed):
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | feed
        values = {name: store(value) for name, value in values.items()}
        for node in model.graph.node:
            if kernel := kernels.get(node.name, kernels.get(node.op_type)):
                results = {node.output[0]: kernel(*(values[name] for name in node.input))}
            else:
                results = _run_alone(model, node, {name: values[name] for name in reads(node)})
            values |= {name: store(damages[name](x) if name in damages else x) for name, x in results.items()}
        return {output.name: values[output.name] for output in model.graph.output}

    return run


def one_element(x):
    """Damage: the middle value that is not a mask moves by half the tensor's largest."""
    flat = x.reshape(-1)
    real = np.flatnonzero(flat > -1e4)
    at = real[real.size // 2]
    if x.dtype.kind == "f":
        flat[at] += np.abs(flat[real]).max() / 2 or 1
    else:
        flat[at] ^= 64
    return x


def scaled(factor):
    """Damage: all but the masks are multiplied."""
    return lambda x: np.where(x > -1e4, x * np.where(x > -1e4, factor, 1).astype(x.dtype), x)


def garbled(x):
    """Damage: the values that are not masks get noise of half their own spread."""
    real = x > -1e4
    noise = np.random.default_rng(0).standard_normal(x.shape) * (np.sqrt(np.mean(x[real] ** 2.0)) / 2 or 1)
    if x.dtype.kind != "f":
        noise = np.random.default_rng(0).standard_normal(x.shape) * max(x.std() / 2, 3)
        return (x + noise).round().clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)
    return np.where(real, x + noise, x).astype(x.dtype)


def _run_alone(model, node, feed):
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    part.graph.node.append(node)
    for name, value in feed.items():
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        part.graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    return plain(part, feed)


def _only(model, name):
    part = onnx.ModelProto()
    part.CopyFrom(model)
    part.graph.ClearField("output")
    part.graph.output.append(onnx.ValueInfoProto(name=name))
    kinds = {v.name: v for v in onnx.shape_inference.infer_shapes(model).graph.value_info}
    if name in kinds:
        part.graph.output[0].type.tensor_type.elem_type = kinds[name].type.tensor_type.elem_type
    needed = {name}
    for node in reversed(list(part.graph.node)):
        if needed.isdisjoint(node.output):
            part.graph.node.remove(node)
        else:
            needed.update(node.input)
    return part


def _round_trip(source, target, precision):
    return [
        helper.make_node("Cast", [source], [f"{target}/narrow"], to=FORMATS[precision]),
        helper.make_node("Cast", [f"{target}/narrow"], [target], to=TensorProto.FLOAT),
    ]
