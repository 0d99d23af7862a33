"""Writes a device's tensors as each vendor's tool would."""

import base64
import io
import json
import re

import numpy as np
import onnx
from onnx import numpy_helper

import workbench
from tests.build import cnn, quantized
from tests.fakes import faulty, plain


class Run:
    """A model's run on a device: its tensors in order, and the grids of those that are quantized."""

    def __init__(self, built, damages=None, device=plain, keep=None):
        self.model, self.feed = built
        log = workbench.record(self.model, faulty(damages, device) if damages else device, self.feed)
        self.tensors = {name: log[name] for name in log if keep is None or name in keep}
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}
        quantizers = [node for node in self.model.graph.node if node.op_type == "QuantizeLinear"]
        self.grids = {node.output[0]: [constants[name] for name in node.input[1:]] for node in quantizers}

    def real(self, name):
        scale, zero = self.grids.get(name, (None, None))
        return self.tensors[name] if scale is None else (self.tensors[name].astype(np.float32) - zero) * scale

    def compare(self, path, **options):
        return workbench.compare(self.model, path, self.feed, **options)


def float_cnn():
    return cnn(width=8, size=8)


def uint8_cnn():
    return quantized(float_cnn())


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def lines(array, form="%g"):
    return "".join(f"{form % value}\n" for value in array.ravel().tolist()).encode()


def last(array):
    return np.moveaxis(array, 1, -1) if array.ndim == 4 else array


def mangled(name):
    return re.sub(r"\W", "_", name)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def vsinpu(folder, run, side="npu"):
    for index, name in enumerate(np.random.default_rng(0).permutation(list(run.tensors))):
        array = run.tensors[name]
        stream = b"".join(bytes([code]) + b"\n" for code in array.tobytes()) if array.itemsize == 1 else lines(array)
        put(folder / f"{side}_res{index}.txt", stream)


def vsinpu_pairs(folder, run):
    vsinpu(folder, run)
    vsinpu(folder, Run((run.model, run.feed), keep=run.tensors), "expected")


def ovxlib(folder, run, raw=True, down=False):
    for uid, (name, array) in enumerate(run.tensors.items()):
        dims = "_".join(map(str, array.shape[::-1]))
        text = lines(array, "%d") if raw and name in run.grids else lines(run.real(name), "%f")
        put(folder / f"net_CONV2D_uid_{len(run.tensors) - uid if down else uid + 3}_t_0_s_{dims}.txt", text)


def ovxlib_dequantized(folder, run):
    ovxlib(folder, run, raw=False)


def ovxlib_from_onnx(folder, run):
    ovxlib(folder, run, down=True)


def vsi_driver(folder, run):
    for node, name in enumerate(run.tensors):
        put(folder / f"LayerDump/layerOut_0_uid_-1_NodeID_{node}_ConvolutionLayer2.txt", lines(run.real(name), "%f"))


def vitis(folder, run):
    for name, array in run.tensors.items():
        signed = (array ^ 0x80).view(np.int8) if array.dtype == np.uint8 else array
        unit = name.removesuffix("_QuantizeLinear_Output")
        put(folder / f"dump/subgraph_0/internal/0.{mangled(unit)}_fix.bin", last(signed).tobytes())


def qnn(folder, run):
    for name in run.tensors:
        put(folder / f"Result_0/{mangled(name)}.raw", last(run.real(name)).tobytes())


def qnn_native(folder, run):
    for name, array in run.tensors.items():
        put(folder / f"Result_0/{mangled(name)}_native.raw", last(array).tobytes())


def rknn(folder, run):
    for name in run.tensors:
        put(folder / f"snapshot/simulator/npy/{mangled(name)}_sw.npy", npy_bytes(run.real(name)))
        put(folder / f"snapshot/golden/npy/{mangled(name)}.npy", npy_bytes(run.real(name) * 2))


def ort_debug(folder, run):
    for name, array in run.tensors.items():
        put(folder / f"{mangled(name)}.tensorproto", numpy_helper.from_array(array, name).SerializeToString())


def onnx_test_data(folder, run):
    """The outputs of the tapped model, which have their names."""
    for side, arrays in ("input", run.feed), ("output", run.tensors):
        for index, (name, array) in enumerate(arrays.items()):
            put(folder / f"test_data_set_0/{side}_{index}.pb", numpy_helper.from_array(array, name).SerializeToString())


def polygraphy(folder, run):
    arrays = {name: {"array": base64.b64encode(npy_bytes(array)).decode()} for name, array in run.tensors.items()}
    result = {"outputs": {name: {"values": array} for name, array in arrays.items()}}
    put(folder / "out.json", json.dumps({"lst": [["trt-runner", [result]]], "polygraphy_class": "RunResults"}).encode())


def trtexec(folder, run):
    items = [
        f'{{ "name" : "{name}"\n  , "dimensions" : "{"x".join(map(str, array.shape))}"\n'
        f'  , "values" : [ {", ".join(lines(array).decode().split())} ]\n  }}\n'
        for name, array in run.tensors.items()
    ]
    put(folder / "output.json", f"[\n  {', '.join(items)}]\n".encode())


def npy(folder, run):
    for name, array in run.tensors.items():
        put(folder / f"{mangled(name)}.npy", npy_bytes(array))


def npy_unnamed(folder, run):
    for index, array in enumerate(reversed(run.tensors.values())):
        put(folder / f"blob{index}.npy", npy_bytes(last(array)))


def npz(folder, run):
    np.savez_compressed(buffer := io.BytesIO(), **run.tensors)
    put(folder / "tensors.npz", buffer.getvalue())


def safetensors(folder, run):
    header, body = {"__metadata__": {"format": "np"}}, b""
    for name, array in run.tensors.items():
        kind, offsets = f"{array.dtype.kind.upper()}{8 * array.itemsize}", [len(body), len(body) + array.nbytes]
        header[name], body = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}, body + array.tobytes()
    text = json.dumps(header).encode()
    put(folder / "tensors.safetensors", len(text).to_bytes(8, "little") + text + body)


def text(folder, run):
    for name in run.tensors:
        put(folder / f"{mangled(name)}.txt", lines(run.real(name), "%.5e"))


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def saved(model, path):
    onnx.save(model, path)
    return str(path)


TEXT = [vsinpu, vsinpu_pairs, ovxlib, ovxlib_dequantized, ovxlib_from_onnx, vsi_driver, trtexec, text]
BINARY = [vitis, qnn, qnn_native, rknn, ort_debug, onnx_test_data, polygraphy, npy, npy_unnamed, npz, safetensors]
every_format = {"argnames": "write", "argvalues": TEXT + BINARY, "ids": lambda write: write.__name__}
