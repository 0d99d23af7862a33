"""ONNX Runtime's quantizer in the part of a vendor's tool, and the changes that a faulty compiler makes."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization as q

from tests.fakes import plain

U8, I8, U16, I16 = q.QuantType.QUInt8, q.QuantType.QInt8, q.QuantType.QUInt16, q.QuantType.QInt16
SCHEMES = {
    "uint8": {"activation_type": U8, "weight_type": U8},
    "by-channel": {"activation_type": I8, "weight_type": I8, "per_channel": True},
    "symmetric": {"activation_type": I8, "weight_type": I8, "extra_options": {"ActivationSymmetric": True}},
    "percentile": {"activation_type": U8, "reduce_range": True, "calibrate_method": q.CalibrationMethod.Percentile},
    "uint16": {"activation_type": U16, "weight_type": I8, "per_channel": True},
    "int16": {"activation_type": I16, "weight_type": I16},
}


def quantize(model, feeds, scheme="by-channel", weight_types=None):
    """`weight_types` gives some layers' weights a type of their own."""
    own = {
        n.input[1]: [{"quant_type": weight_types[n.name]}] for n in model.graph.node if n.name in (weight_types or ())
    }
    settings = dict(SCHEMES[scheme])
    settings["extra_options"] = {**settings.get("extra_options", {}), "TensorQuantOverrides": own}

    class Reader(q.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    logging.disable(logging.WARNING)  # it advises to preprocess each model
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, source := Path(folder, "float.onnx"))
            q.quantize_static(source, target := Path(folder, "quantized.onnx"), Reader(), **settings)
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)


def log_of(quantized, feed, raw=False):
    """The quantized activations by the float model's names. The inputs are left out, as most tools do."""
    model = onnx.ModelProto.FromString(quantized.SerializeToString())
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] not in feed]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
    values, log = plain(model, feed), {}
    for node in nodes:
        integers, (scale, zero) = values[node.output[0]], (constants[name] for name in node.input[1:])
        name = node.input[0].removesuffix("_QuantizeLinear_Input")
        log[name] = integers if raw else (integers.astype(np.float32) - zero) * scale
    return log


def changed(model, layer, change):
    """A copy of the model in which one layer is wrong.

    It has a `lost bias`, `wrong pads`, a `wrong slope` of 0.3, a `shifted slope` of 0.125, a `gain` of 3%, a
    `slight gain` of 1.3%, a `gain in the weights` alone, or `gains` by channel.
    """
    model = onnx.ModelProto.FromString(model.SerializeToString())
    node = next(node for node in model.graph.node if node.name == layer)
    if "gain" in change:
        operands = node.input[:2] if change == "gain in the weights" else node.input
        for tensor in (tensor for tensor in model.graph.initializer if tensor.name in operands):
            gains = np.float32({"gains": np.linspace(0.5, 2, tensor.dims[0]), "slight gain": 1.013}.get(change, 1.03))
            tensor.CopyFrom(numpy_helper.from_array((numpy_helper.to_array(tensor).T * gains).T, tensor.name))
        return model
    if change == "lost bias":
        bias = [tensor for name in node.input for tensor in model.graph.initializer if tensor.name == name][-1]
        bias.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(bias)), bias.name))
        return model
    values = {"wrong pads": ("pads", [2, 2, 0, 0]), "wrong slope": ("alpha", 0.3), "shifted slope": ("alpha", 0.125)}
    name, value = values[change]
    next(found for found in node.attribute if found.name == name).CopyFrom(helper.make_attribute(name, value))
    return model


def escapes(compare, log):
    """The tensors in which noise of twice the stated resolution passes: in all values, in a channel, or in a row."""
    rng, passed, table = np.random.default_rng(0), [], (healthy := compare(log)).layers
    constants = {t.name.replace("/quantized", ""): t for t in healthy.quantized_model.graph.initializer}
    stated = dict(zip(table.output[::-1].str.removesuffix("/quantized"), table.resolution[::-1], strict=True))
    for at, name in enumerate(name for name in log if name != "x" and stated.get(name, np.inf) < np.inf):
        x, noise = log[name], np.zeros(log[name].shape)
        part = (np.s_[...], np.s_[:, 0], np.s_[..., 0, :])[at % 3]
        noise[part] = rng.standard_normal(noise[part].shape)
        zero = 0 if x.dtype.kind == "f" else int(numpy_helper.to_array(constants[f"{name}/zero_point"]))
        wrong = x + noise * 2 * stated[name] * np.linalg.norm(x.astype(float) - zero) / np.linalg.norm(noise)
        wrong = wrong if x.dtype.kind == "f" else np.rint(wrong).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        passed += [name] * compare({**log, name: wrong.astype(x.dtype)}).ok
    return passed


def quantizing_device(feeds, *change):
    """A function device that quantizes each model that it is given, as TensorRT and the vendors' providers can."""
    compiled = {}

    def run(model, feed):
        if (key := len(model.graph.output)) not in compiled:
            compiled[key] = quantize(changed(model, *change) if change else model, feeds)
        return plain(compiled[key], feed)

    return run


def in_blocks(model, bits=4, block=32, symmetric=True, form="QOperator", **options):
    """What ONNX Runtime's quantizer for the weights of MatMul makes of a model."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    try:
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        tool = MatMulNBitsQuantizer(copy, bits, block, symmetric, quant_format=q.QuantFormat[form], **options)
        tool.process()
        return tool.model.model
    finally:
        logging.disable(logging.NOTSET)
