"""What the first release offered. Later releases may add to these names and fields, and may not change them."""

import inspect
import json
import struct

import numpy as np
import pytest

import workbench
from tests import build, fakes

SIGNATURES = {
    "assert_matches": "model device inputs=None **options",
    "compare": (
        "model device inputs=None *layers=None *precision=None *strict=False *reference=None *accept=None "
        "*metric=None *executor=None *memory=None *max_probes=40 *mapping=None *golden=None *calibration=None "
        "*preprocess=None **options"
    ),
    "device": "name **options",
    "devices": "*via=None *python=None *timeout=None",
    "diff": "folder",
    "get_include": "",
    "load": "path",
    "quantize": "model device inputs *preprocess=None",
    "read_log": "path model inputs=None mapping=None",
    "record": "model device inputs=None *layers=None *calibration=None *preprocess=None **options",
    "summary": "results column=None",
    "tap": "model layers=None",
    "Comparison.plot": "self ax=None *kind=None",
    "Comparison.remedy": "self sqnr_db=None",
    "Comparison.save": "self path *arrays=True",
    "Comparison.to_csv": "self path",
    "Comparison.to_html": "self path",
    "Comparison.to_json": "self path",
    "Finding.export": "self folder",
    "LayerResult.plot": "self ax=None *kind=None",
    "Log.save": "self path",
}
CHILD, PROVIDER, BACKEND = "timeout via", "timeout via python options library", "timeout via options compiler"
DEVICE_OPTIONS = {
    "cpu": f"{CHILD} python",
    **dict.fromkeys(("cuda", "tensorrt", "qnn", "vsinpu", "DmlExecutionProvider"), PROVIDER),
    "vitisai": f"{PROVIDER} config_file target cache_dir cache_key",
    "openvino": f"{CHILD} python target precision",
    "vsi-sim": "chip",
    "dpu-sim": "",
    "native": f"{BACKEND} library flags machine vlen emulator",
    "rvv": f"{BACKEND} vlen",
    "shl": f"{BACKEND} cpu",
}
OPTION_VALUES = {"timeout": 5, "options": {}, "precision": "float16", "chip": "imx8mp", "vlen": 256, "cpu": "c910v"}

RESULT = (
    "model device runtime simulator precision samples rows findings notes reference losses loss_remarks sample_rows "
    "partial model_hash inputs outputs versions edges exhibits"
)
FINDING = "layers severity cause evidence sample tensor cost accepted tap"
LAYER = (
    "name op output placement status max_abs mean_abs cosine sqnr_db local_max_abs local_sqnr_db local_ratio "
    "off_by_one nonfinite reason note"
)
SAMPLE = "sample status layer local_ratio max_abs cosine sqnr_db top1 top5 metrics label"
LOSS = (
    "name op tensor sqnr_db local_sqnr_db weight_share activation_share clipped range_use channels worst_channel "
    "worst_channel_sqnr_db collapsed_channels"
)
LOG = "device runtime simulator precision placement reasons printed inputs_assumed notes matches"
MATCH = "file tensor by layout coding note"


@pytest.fixture(scope="module")
def result():
    original, feed = build.cnn()
    model, _ = build.quantized((original, feed), weights="QUInt8")
    return workbench.compare(model, fakes.faulty({"conv2": fakes.garbled}), feed, golden=original)


def stored_content(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data, 24)
    return json.loads(data[32 : 32 + length])["content"]


def lacking(names, found):
    return [name for name in names.split() if name not in found]


def spelled(parameter):
    stars = {parameter.KEYWORD_ONLY: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
    return stars + parameter.name + ("" if parameter.default is parameter.empty else f"={parameter.default}")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_arguments(name):
    owner, _, method = name.partition(".")
    function = getattr(getattr(workbench, owner), method) if method else getattr(workbench, owner)
    now = [spelled(parameter) for parameter in inspect.signature(function).parameters.values()]
    positional = [word for word in SIGNATURES[name].split() if not word.startswith("*")]
    assert owner in workbench.__all__ and now[: len(positional)] == positional and not lacking(SIGNATURES[name], now)


@pytest.mark.parametrize("name", DEVICE_OPTIONS)
def test_a_device_keeps_its_options(name):
    options = {option: OPTION_VALUES.get(option, "x") for option in DEVICE_OPTIONS[name].split()}
    assert workbench.device(name, **options).name == name


def test_the_classes_keep_their_members(result):
    log, remedy = workbench.record("digits", "cpu"), workbench.compare("digits", "cpu").remedy()
    members = [
        (result, "ok partial findings layers samples quantization quantized_model top5"),
        (result.findings[0], f"{FINDING} fails"),
        (result["conv2"], "name op status tensor sample golden device replayed wrong"),
        (log, "inputs samples matches origin"),
        (log.samples[0], "inputs tensors"),
        (remedy, "layers model comparison device nodes taps sqnr_db"),
        (workbench.WorkbenchError(), "partial"),
    ]
    assert [name for value, names in members for name in lacking(names, dir(value))] == []


def test_the_tables_keep_their_columns_in_order(result):
    for table, names in (result.layers, LAYER), (result.quantization, LOSS):
        assert list(table)[: len(names.split())] == names.split()
    assert lacking(SAMPLE, result.samples) == ["metrics"]  # each metric has a column of its own


def test_a_stored_result_keeps_its_field_names(result, tmp_path):
    content = stored_content(result.save(tmp_path / "result"))
    assert not lacking(RESULT, content)
    for key, names in ("findings", FINDING), ("rows", LAYER), ("sample_rows", SAMPLE), ("losses", LOSS):
        assert not lacking(names, content[key][0])
    assert not lacking("sample scale zero arrays", content["exhibits"][result.findings[0].tensor])


def test_the_json_export_keeps_its_field_names(result, tmp_path):
    content = json.loads(result.to_json(tmp_path / "result.json").read_text())
    assert lacking(RESULT, content) == ["rows", "losses", "edges", "exhibits"] and content["ok"] is False
    for key, names in ("findings", FINDING), ("layers", LAYER), ("sample_rows", SAMPLE), ("quantization", LOSS):
        assert not lacking(names, content[key][0])


def test_a_stored_log_keeps_its_field_names_and_the_order_of_a_match(tmp_path):
    model, feed = build.cnn()
    np.save(tmp_path / "conv1.npy", workbench.record(model, "cpu", feed)["conv1"])
    log = workbench.read_log(tmp_path / "conv1.npy", model, feed)
    content = stored_content(log.save(tmp_path / "log"))
    assert not lacking(LOG, content) and list(log.matches)[:6] == MATCH.split()
    assert content["matches"][0][:6] == ["conv1.npy", "conv1", "name", "model", "", ""]
