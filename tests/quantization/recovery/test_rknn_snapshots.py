"""Snapshots that Rockchip's real toolkit makes on its simulator, judged against the float model."""

import shutil
from functools import cache

import numpy as np
import onnx
import pytest

import workbench
from tests import rknn, zoo
from tests.build import Net
from tests.fakes import garbled
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed, escapes
from workbench._logs.log import Log, Sample

pytestmark = rknn.toolkit

MEAN, DEVIATION = np.float32([124, 116, 104]), np.float32([58, 57, 56])
FAULTS = [
    ("mobile", "head", "lost bias", "missing-bias"),
    ("mobile", "a_depthwise", "wrong pads", "padding"),
    ("mobile", "b_leaky", "wrong slope", "attribute"),
    ("yolo", "/down2/Conv", "lost bias", "missing-bias"),
    ("yolo", "/b1.m/Conv", "wrong pads", "padding"),
    ("vit", "/0/up/Add", "lost bias", "missing-bias"),
]
HEALTHY = [
    *((name, setting) for name in ("mobile", "yolo", "vit") for setting in list(rknn.SETTINGS)[:6]),
    *(("mobile", setting) for setting in ("4-bit-weights", "hybrid")),
    ("dense", "blocks"),
    *(("masked", setting) for setting in ("float16", "int8")),
]
FOUND = {
    "float16": "at float16",
    "int8": "int8, weights by channel",
    "by-tensor": "int8, weights by tensor",
    "kl": "int8, weights by channel",
    "mmse": "the check is weaker",
    "int16": "int16",
    "4-bit-weights": "float16, weights by channel (4 bits",
    "blocks": "float16, weights in blocks of 32 (4 bits",
    "hybrid": "int8, weights by channel",
}


@cache
def built(name):
    if name == "dense":
        net = Net(opset=17)
        x = net.Tanh("tanh", net.dense("up", net.input("x", net.normal(1, 16, 128)), 128, 256))
        model, feed = net.done(net.dense("down", x, 256, 128))
        return model, [feed]
    return zoo.vit(masked=True) if name == "masked" else getattr(zoo, name)()


def pixels(feed):
    return {"x": np.rint(feed["x"] * DEVIATION[:, None, None] + MEAN[:, None, None]).clip(0, 255)}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Returns the snapshot folder of a job."""
    mobile, feeds = built("mobile")
    jobs = {(name, setting): (*built(name), rknn.SETTINGS[setting]) for name, setting in HEALTHY}
    for name, layer, change, _ in FAULTS:
        for setting in "float16", "int8":
            jobs[layer, setting] = changed(built(name)[0], layer, change), built(name)[1], rknn.SETTINGS[setting]
    normalizing = {"mean_values": [MEAN.tolist()], "std_values": [DEVIATION.tolist()]}
    jobs["pixels",] = mobile, [pixels(feed) for feed in feeds], normalizing
    root = tmp_path_factory.mktemp("rknn")
    folders = {key: rknn.write_job(root / str(at), *job) for at, (key, job) in enumerate(jobs.items())}
    rknn.run_jobs(folders.values())
    return lambda *key: folders[key] / "snapshot"


def compare(name, path, **options):
    model, feeds = built(name)
    return workbench.compare(model, path, feeds[0], **options)


@pytest.mark.parametrize(("name", "setting"), HEALTHY)
def test_a_healthy_snapshot_passes_and_says_what_the_tool_did(snapshot, name, setting):
    result = compare(name, snapshot(name, setting))
    # Scores that are quantized together with their mask leave no trace in the next tensor.
    unseen = result.layers.name[result.layers.status != "ok"].str.split("/").str[-1]
    is_masked = (name, setting) == ("masked", "int8")
    assert not result.findings and set(unseen) == ({"mask", "Transpose", "scores", "Div"} if is_masked else set())
    assert str(result).startswith("INCONCLUSIVE" if setting == "mmse" else "OK")
    assert FOUND[setting] in str(result) and "(simulator)" in str(result)
    assert (result.quantized_model is None) == (setting == "float16")


@pytest.mark.parametrize("setting", ["float16", "int8"])
@pytest.mark.parametrize(("name", "layer", "change", "cause"), FAULTS)
def test_a_changed_layer_is_pinned_to_its_unit_with_its_cause(snapshot, name, layer, change, cause, setting):
    ((layers, severity, found),) = causes(compare(name, snapshot(layer, setting)))
    assert layer in layers and (severity, found) == ("fault", cause)


def test_raw_pixels_are_normalized_as_the_tool_did(snapshot):
    model, feeds = built("mobile")
    result = workbench.compare(model, snapshot("pixels"), pixels(feeds[0]))
    assert not result.findings and "normalized the inputs" in str(result)
    assert workbench.read_log(snapshot("pixels"), model, pixels(feeds[0])).origin.inputs_normalized


def test_a_snapshot_holds_its_own_inputs(snapshot):
    assert faults(workbench.compare(built("mobile")[0], snapshot("b_leaky", "int8"))) == [("b_leaky",)]


@pytest.mark.parametrize("part", ["simulator", "simulator/npy"])
def test_a_part_of_a_snapshot_gives_the_same_verdict(snapshot, part):
    assert faults(compare("mobile", snapshot("b_leaky", "int8") / part)) == [("b_leaky",)]


@pytest.mark.parametrize("name", ["mobile", "vit"])
def test_the_text_files_alone_are_enough(snapshot, name, tmp_path):
    copy = shutil.copytree(snapshot(name, "int8"), tmp_path / "copy", ignore=shutil.ignore_patterns("npy"))
    result = compare(name, copy)
    assert not result.findings and "int8, weights by channel" in str(result)


def test_the_files_need_not_lie_in_a_snapshot(snapshot, tmp_path):
    for key, expected in (("yolo", "int8"), []), (("/b1.m/Conv", "int8"), ["/b1.m/Conv"]):
        copy = shutil.copytree(snapshot(*key) / "simulator/npy", tmp_path / str(len(expected)))
        assert [layers[0] for layers in faults(compare("yolo", copy))] == expected


@pytest.mark.parametrize("setting", ["float16", "int8"])
@pytest.mark.parametrize("damage", [garbled, lambda x: x / 2], ids=["garbled", "halved"])
def test_one_wrong_file_is_a_fault_of_its_layer(snapshot, damage, setting, tmp_path):
    copy = shutil.copytree(snapshot("mobile", setting), tmp_path / "copy")
    np.save(file := copy / "simulator/npy/a_add.npy", damage(np.load(file)))
    assert "a_add" in [found.tensor for found in compare("mobile", copy).findings if found.fails]


@pytest.mark.parametrize("name", ["mobile", "yolo"])
def test_no_halved_file_passes_even_inside_a_fused_unit(snapshot, name, tmp_path):
    copy = shutil.copytree(snapshot(name, "int8"), tmp_path / "copy")
    matches = workbench.read_log(copy, built(name)[0], built(name)[1][0]).matches
    for file in matches.file[(matches.tensor != "") & (matches.tensor != "x")]:
        np.save(copy / file, (right := np.load(copy / file)) / 2)
        assert not str(compare(name, copy)).startswith("OK"), file
        np.save(copy / file, right)


@pytest.mark.parametrize("name", ["mobile", "yolo", "vit"])
def test_an_error_of_twice_the_resolution_fails(snapshot, name):
    log = workbench.read_log(snapshot(name, "int8"), built(name)[0], built(name)[1][0])
    assert not escapes(lambda tensors: compare(name, Log([Sample(log.inputs, tensors)], log.origin)), dict(log))


def test_a_convolution_that_the_tool_computes_in_steps_is_known_by_its_extra_file(snapshot):
    log = workbench.read_log(snapshot("vit", "int8"), built("vit")[0], built("vit")[1][0])
    assert "x" in log.origin.in_parts and "They are 'patches'." in str(compare("vit", log))


def test_the_hybrid_configuration_gives_the_scales(snapshot):
    folder = snapshot("mobile", "hybrid")
    result = compare("mobile", folder, encodings=folder.parent / "model.quantization.cfg")
    assert not result.findings and "are those of the tool's file" in str(result)


@pytest.mark.parametrize("name", ["mobile", "yolo"])
def test_the_recovered_model_computes_what_the_simulator_did(snapshot, name):
    model, feeds = built(name)
    recovered = compare(name, folder := snapshot(name, "int8")).quantized_model
    onnx.checker.check_model(recovered, full_check=True)
    logged = workbench.read_log(folder, model, feeds[0])
    ours, floats = (workbench.record(m, "cpu", feeds[0], layers=[]) for m in (recovered, model))
    errors = [sum(np.abs(run[n] - logged[n]).mean() / logged[n].std() for n in floats) for run in (ours, floats)]
    assert errors[0] < errors[1]
