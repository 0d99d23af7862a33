"""Files of scales, made with ONNX Runtime's calibrator and quantizer."""

import json

import onnx
from onnx import numpy_helper
from onnxruntime import quantization as q


def write_ort_tables(model, feeds, folder, method="MinMax"):
    """Write ONNX Runtime's three tables for TensorRT into the folder, and return the limit of each tensor."""

    class Reader(q.CalibrationDataReader):
        left = iter(feeds)

        def get_next(self):
            return next(self.left, None)

    onnx.save(model, source := folder / "float.onnx")
    options = {"calibrate_method": q.CalibrationMethod[method], "extra_options": {"symmetric": True}}
    calibrator = q.create_calibrator(source, None, str(folder / "augmented.onnx"), **options)
    calibrator.collect_data(Reader())
    q.write_calibration_table(ranges := calibrator.compute_data(), folder)
    return {name: ranges[name].range_value[1].item() for name in ranges.keys()}  # noqa: SIM118


def entries_of(quantized):
    """The scales of a QDQ model, by the float model's names, as entries of AIMET's version 2.0.0."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in quantized.graph.initializer}
    entries = {}
    for node in quantized.graph.node:
        if node.op_type == "QuantizeLinear" or (node.op_type == "DequantizeLinear" and node.input[0] in constants):
            name = node.input[0].removesuffix("_QuantizeLinear_Input").removesuffix("_quantized")
            scale, zero = (constants[part] for part in node.input[1:])
            entries[name] = {"output_dtype": zero.dtype.name, "y_scale": scale.tolist(), "y_zero_point": zero.tolist()}
    return entries


def written(folder, entries):
    rows = [{"name": name, **entry} for name, entry in entries.items()]
    (path := folder / "model.encodings").write_text(json.dumps({"version": "2.0.0", "encodings": rows}))
    return path


def times(entries, name, factor):
    """The entries, with another scale for one tensor."""
    return entries | {name: entries[name] | {"y_scale": entries[name]["y_scale"] * factor}}
