"""A remedy's settings, fed to the real tools. TensorRT needs a GPU, so its settings are not."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as q
from onnxruntime.transformers.float16 import convert_float_to_float16

import workbench
from tests import build, fakes, rknn
from tests.accuracy.models import halved, in_own_types, rms_norm, sqnr_db
from workbench._model.load import load_graph


def outliers(kind, shape, has_bias=False):
    """Four products, of which the first has one channel that 8 bits cannot hold beside the others."""
    net = build.Net(opset=17)
    x, weights = net.input("x", net.normal(*shape)), net.normal(4, 32, 32, scale=32**-0.5)
    weights[0, :, 0] *= 300
    weights[1, 0] /= 300
    for at, w in enumerate(weights):
        x = getattr(net, kind)(f"p{at}", x, w.T.reshape(32, 32, 1, 1) if kind == "Conv" else w)
        x = net.Add(f"b{at}", x, net.normal(32, scale=0.1)) if has_bias else x
        x = net.Relu(f"r{at}", x) if at < 3 else x
    model, feed = net.done(x)
    model.ir_version = 8
    for node in model.graph.node:
        node.name = f"/{node.name}/{node.op_type}"
    outlier = (np.moveaxis(feed["x"], 1, -1) if kind == "Conv" else feed["x"]) @ weights[0, :, 0]
    feed["x"] *= np.sign(outlier).flat[0]  # so that the Relu keeps it, even in a single row
    return model, feed


def remedy_of(model, feed):
    return workbench.compare(model, "vsi-sim", feed).remedy(sqnr_db=25, allow=["float"])


def error_db(actual, model, feed):
    [right] = fakes.plain(model, feed).values()
    return sqnr_db(actual.reshape(right.shape), right)


def run_toolkit(jobs):
    lines = "".join(json.dumps([str(folder), *rest]) + "\n" for folder, *rest in jobs)
    command = [rknn.PYTHON, "-I", Path(__file__).with_name("rknn_settings_tool.py")]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]


MODELS = {
    "tokens": outliers("MatMul", (1, 16, 32)),
    "biased": outliers("MatMul", (8, 32), has_bias=True),
    "one row": outliers("MatMul", (1, 32), has_bias=True),
    "gemm": outliers("Gemm", (1, 32)),
    "conv": outliers("Conv", (1, 32, 4, 4)),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each model, after the first step of hybrid quantization."""
    root, (norm, x) = tmp_path_factory.mktemp("rknn"), rms_norm()
    norm.ir_version = 8
    models = MODELS | {"norm": (norm, {"x": x})}
    made = {name: rknn.write_job(root / name.replace(" ", "_"), m, [feed], {}) for name, (m, feed) in models.items()}
    run_toolkit((folder, "", None) for folder in made.values())
    return made


@rknn.toolkit
def test_rockchips_toolkit_takes_the_settings_and_wins_the_accuracy_back(folders):
    jobs = []
    for name, built in MODELS.items():
        remedy, folder = remedy_of(*built), folders[name]
        jobs += [(folder, "int8", {}), (folder, "usual", remedy.settings("rknn"))]
        jobs += [(folder, "exact", remedy.settings("rknn", folder / "model.model"))]
    run_toolkit(jobs)
    for name, built in MODELS.items():
        int8, *mended = (error_db(np.load(folders[name] / f"{run}.npy"), *built) for run in ("int8", "usual", "exact"))
        assert min(mended) > max(25, int8 + 10), name


@rknn.toolkit
def test_rockchips_toolkit_takes_the_layers_for_its_cpu(folders):
    model, x = rms_norm()
    remedy = workbench.compare(halved(model), in_own_types, x, golden=model).remedy()
    jobs = [(folders["norm"], "cpu", remedy.settings("rknn", folders["norm"] / "model.quantization.cfg"))]
    for name, layer in ("tokens", "p1"), ("conv", "p3"):
        remedy = workbench.compare(MODELS[name][0], fakes.faulty({layer: fakes.garbled}), MODELS[name][1]).remedy()
        assert remedy.settings("rknn") == remedy.settings("rknn", folders[name] / "model.model")
        jobs.append((folders[name], "cpu", remedy.settings("rknn")))
    run_toolkit(jobs)
    assert all(settings["op_target"] and (folder / "cpu.npy").exists() for folder, _, settings in jobs)


@rknn.toolkit
def test_the_toolkits_graph_of_another_model_is_refused(folders):
    with pytest.raises(workbench.WorkbenchError, match="has no node for '/p0/MatMul'"):
        remedy_of(*MODELS["tokens"]).settings("rknn", folders["norm"] / "model.model")


def test_a_name_that_only_the_toolkit_knows_is_not_guessed():
    remedy = replace(remedy_of(*MODELS["tokens"]), nodes=["q", "norm2"], _graph=load_graph(build.encoder()[0]))
    with pytest.raises(workbench.WorkbenchError, match=r"renames 'norm2'.*hybrid_quantization_step1"):
        remedy.settings("rknn")


def test_onnx_runtimes_quantizer_leaves_the_layers_in_float(tmp_path):
    model, feed = MODELS["tokens"]

    class Reader(q.CalibrationDataReader):
        left = iter([feed])

        def get_next(self):
            return next(self.left, None)

    onnx.save(model, source := tmp_path / "float.onnx")
    q.quantize_static(source, tmp_path / "int8.onnx", Reader(), **remedy_of(model, feed).settings("onnxruntime"))
    [actual] = fakes.plain(onnx.load(tmp_path / "int8.onnx"), feed).values()
    assert error_db(actual, model, feed) > 25


def test_onnx_runtimes_converter_leaves_the_layers_in_float32():
    model, x = rms_norm()
    remedy = workbench.compare(halved(model), in_own_types, x, golden=model).remedy()
    mixed = convert_float_to_float16(rms_norm()[0], keep_io_types=True, **remedy.settings("onnxruntime"))
    types = {info.name: info.type.tensor_type.elem_type for info in mixed.graph.value_info}
    [square] = (node for node in mixed.graph.node if node.name == "square")
    assert types[square.input[0]] == types[square.output[0]] == onnx.TensorProto.FLOAT


def test_settings_that_do_not_exist_are_refused():
    model, feed = build.cnn()
    remedy = workbench.compare(model, fakes.faulty({"conv2": fakes.garbled}), feed).remedy()
    for arguments, words in [
        (["tensorrt"], "'conv2' on the CPU"),
        (["tensorrt10"], "Did you mean 'tensorrt-10'"),
        (["onnxruntime", "model.model"], "Only 'rknn'"),
        (["rknn", __file__], "graph of Rockchip's toolkit"),
    ]:
        with pytest.raises(workbench.WorkbenchError, match=words):
            remedy.settings(*arguments)
