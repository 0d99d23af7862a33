"""What real converters make of a residual network, a detector and a transformer passes, unless an operator changes."""

import importlib.util
import os

import onnx
import pytest

import workbench
from tests.lineage import changes, converters
from tests.tflite import needs_litert

torch = pytest.importorskip("torch", reason="needs the extra 'torch'")
networks = importlib.import_module("tests.lineage.networks")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:ONNX Pre")
# For each network: the kinds of its operator that is changed, which is the last of them; its node; and its module.
CHANGED = {
    "residual": (("MaxPool", "MAX_POOL_2D"), "/pool/MaxPool", "pool"),
    "detector": (("Softmax", "SOFTMAX"), "/Softmax", ""),
    "transformer": (("Softmax", "SOFTMAX"), "/softmax/Softmax", "softmax"),
}


def needed(tool):
    if tool in converters.PYTHONS:
        variable = converters.PYTHONS[tool]
        return [needs_litert, pytest.mark.skipif(variable not in os.environ, reason=f"{variable} is not set")]
    package = "onnxruntime" if tool == "ort_optimizer" else tool
    return [pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} is missing")]


@pytest.fixture(scope="module", params=[pytest.param(tool, marks=needed(tool)) for tool in converters.TOOLS])
def made(request, tmp_path_factory):
    """By the network's name: the converted file, its inputs, and all that it was made from."""
    tool, folder, files, found = request.param, tmp_path_factory.mktemp("converted"), {}, {}
    for name in CHANGED:
        module, feed = networks.small(name)
        if tool == "litert_torch":
            torch.export.save(torch.export.export(module, (*feed.values(),)), source := folder / f"{name}.pt2")
        else:
            source = folder / f"{name}.onnx"
            torch.onnx.export(module, (*feed.values(),), source, dynamo=False, opset_version=17, input_names=[*feed])
        files[source] = folder / f"{name}-{tool}.{'tflite' if tool in converters.PYTHONS else 'onnx'}"
        golden = [module] if tool == "litert_torch" else [module, source]
        found[name] = files[source], {key: x.numpy() for key, x in feed.items()}, golden
    converters.convert(tool, files)
    return found


def loaded(file):
    return (file.read_bytes(), "litert") if file.suffix == ".tflite" else (onnx.load(file), "cpu")


@pytest.mark.parametrize("name", CHANGED)
def test_a_right_conversion_passes_at_each_step(made, name):
    file, feed, golden = made[name]
    for model, device in map(loaded, file.parent.glob(f"{file.stem}.*")):  # onnx2tf writes a float16 model too
        result = workbench.compare(model, device, converters.feed_for(model, feed), golden=golden)
        said = str(result).count(" is right.") + str(result).count("The export computes what")
        assert str(result).startswith("OK") and not result.findings and said == len(golden), str(result)


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_operator_is_pinned_to_its_step_and_to_its_node_in_both_models(made, name):
    (file, feed, golden), (kinds, theirs, path) = made[name], CHANGED[name]
    model, device = loaded(file)
    *_, node = (node for node, (op, _) in changes.operators(model).items() if op in kinds)
    result = workbench.compare(changes.changed(model, node), device, converters.feed_for(model, feed), golden=golden)
    (finding,) = result.findings
    assert (finding.side, finding.layers[0], finding.module) == ("model", node, theirs if golden[1:] else path)
    assert not golden[1:] or finding.step.source == f"{name}.onnx"
