"""Vendors' parameter files, alone and beside a dump."""

import codecs
import json
from pathlib import Path

import pytest
import yaml

import workbench
from tests import build
from tests.logs.dumps import writers as w
from tests.logs.dumps.test_damage import mutants, refusals
from tests.model.models import accused, chain
from tests.quantization.scale_files import write_ort_tables
from workbench._cli.main import main
from workbench._logs.encodings import Encoding, holds_encodings, read_encodings, read_scales

TESTS = Path(__file__).parents[1]
RKNN = (TESTS / "cases/dumps/rknn/model.quantization.cfg").read_text()
UINT8 = Encoding((0.5,), (3,), 0, 255)
CHANNELS = Encoding((0.25, 0.125), (0, 0), -128, 127)
UNSIGNED_CHANNELS = Encoding((0.25, 0.125), (128, 128), 0, 255)


def qnn_tensor(data_type, kind=3, **params):
    return {"type": kind, "data_type": data_type, "quant_params": params}


AIMET_0 = {
    "activation_encodings": {
        "a": [{"bitwidth": 8, "dtype": "int", "is_symmetric": "False", "min": -1.5, "offset": -3.0, "scale": 0.5}],
        "half": [{"bitwidth": 16, "dtype": "float"}],
        "bits only": [{"bitwidth": 16, "dtype": "int"}],
        "signed": [{"bitwidth": 8, "is_symmetric": "True", "min": -64, "offset": 0, "scale": 0.5}],
    },
    "param_encodings": {"w": [{"bitwidth": 8, "offset": -128, "scale": scale} for scale in CHANNELS.scale]},
    "version": "0.6.1",
}
AIMET_1 = {
    "activation_encodings": [
        {"name": "a", "bw": 8, "dtype": "INT", "enc_type": "PER_TENSOR", "offset": [-3], "scale": [0.5]},
        {"name": "half", "bw": 16, "dtype": "FLOAT", "enc_type": "PER_TENSOR"},
    ],
    "param_encodings": [{"name": "w", "bw": 8, "dtype": "INT", "offset": [-128, -128], "scale": CHANNELS.scale}],
    "version": "1.0.0",
}
AIMET_2 = {
    "version": "2.0.0",
    "encodings": [
        {"name": "a", "output_dtype": "uint8", "y_scale": 0.5, "y_zero_point": 3},
        {"name": "w", "output_dtype": "int8", "y_scale": CHANNELS.scale, "axis": 0},
        {"name": "f", "output_dtype": "float8e4m3fn", "y_scale": 2.0},
    ],
}
QNN_CHANNELS = {"axis": 3, "scale_offsets": [{"bitwidth": 8, "scale": s, "offset": -128} for s in CHANNELS.scale]}
QNN = {
    "a": qnn_tensor(0x408, scale_offset={"bitwidth": 8, "scale": 0.5, "offset": -3}),
    "wide": qnn_tensor(0x416, scale_offset={"scale": 0.5, "offset": -300}),
    "w": qnn_tensor(0x308, 4, axis_scale_offset=QNN_CHANNELS),
    "float": qnn_tensor(0x232, scale_offset={"scale": 0.0, "offset": 0}),
    "index": qnn_tensor(0x032, scale_offset={"scale": 0.0, "offset": 0}),
}
ACUITY = """%YAML 1.2
---
quantize_parameters:
  '@a_3:out0': {qtype: u8, quantizer: asymmetric_affine, scale: 5e-1, zero_point: 3}
  '@a_3:weight': {qtype: i8, quantizer: perchannel_symmetric_affine, scale: [0.25, 0.125]}
  '@b_2:out0': {qtype: i16, dtype: dynamic_fixed_point, fl: [10]}
  '@b_2:bias':
    zero_point:
    scale:
    qtype: i32
  '@c_1:out0': {qtype: float16, quantizer: float16}
"""
FILES = {
    "v0.encodings": (
        json.dumps(AIMET_0),
        {"a": UINT8, "signed": Encoding((0.5,), (0,), -128, 127), "w": UNSIGNED_CHANNELS},
    ),
    "overrides.json": (json.dumps(AIMET_1), {"a": UINT8, "w": UNSIGNED_CHANNELS}),
    "V2.ENCODINGS": (json.dumps(AIMET_2), {"a": UINT8, "w": CHANNELS}),
    "model_net.json": (
        json.dumps({"graph": {"tensors": QNN}}),
        {"a": UINT8, "wide": Encoding((0.5,), (300,), 0, 65535), "w": CHANNELS},
    ),
    "model.quantize": (
        ACUITY,
        {"@a_3:out0": UINT8, "@a_3:weight": CHANNELS, "@b_2:out0": Encoding((2**-10,), (0,), -32768, 32767)},
    ),
    "calibration.txt": (
        "TRT-8601-EntropyCalibration2\n(Unnamed Layer* 4) [Shuffle]: 0\nmask: 7f800000\nconv:0: 3e800000\n",
        {"conv:0": Encoding((0.25,), (0,), -128, 127)},
    ),
    "calibration.cache": (
        "a b 63.5\n12 3.175e1\ndead 0.0\n",
        {"a b": Encoding((0.5,), (0,), -128, 127), "12": Encoding((0.25,), (0,), -128, 127)},
    ),
    "cali_table": (
        "# sample number: 8\n###\n# op_name    threshold    min    max\nx 63.5 -70.1 3.0\nr_Relu 127.5 -0.0 130\n",
        {"x": Encoding((0.5,), (0,), -128, 127), "r_Relu": Encoding((0.5,), (0,), 0, 255)},
    ),
    "model.quantization.cfg": (
        RKNN,
        {
            "t0": Encoding((0.033032039567535997,), (-37,), -128, 127),
            "t32_mm": Encoding((0.017032577944736855,), (36,), -128, 127),
            "x_int8": Encoding((0.031155145869535557,), (-11,), -128, 127),
        },
    ),
}


@pytest.fixture(scope="module")
def run():
    return w.Run(w.float_cnn())


def read(text, folder):
    (folder / "file").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_encodings(folder / "file")


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_its_scales_and_zero_points(name, tmp_path):
    text, expected = FILES[name]
    assert read(text, tmp_path) == expected
    assert read(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(), tmp_path) == expected


@pytest.mark.parametrize("name", FILES)
def test_a_file_beside_a_dump_is_in_its_log_and_is_saved_with_it(name, run, tmp_path):
    w.npy(tmp_path, run)
    (tmp_path / name).write_text(FILES[name][0])
    log = workbench.read_log(tmp_path, run.model, run.feed)
    assert log.origin.encodings == FILES[name][1] and "Left out" not in str(log.origin.notes)
    assert workbench.read_log(log.save(tmp_path / "log"), run.model).origin == log.origin


def test_several_files_are_merged_where_they_agree(run, tmp_path):
    w.npy(tmp_path, run)
    for name in "overrides.json", "model_net.json":
        (tmp_path / name).write_text(FILES[name][0])
    origin = workbench.read_log(tmp_path, run.model, run.feed).origin
    assert origin.encodings.keys() == {"a", "wide"} and "disagree on 'w'" in origin.notes[-1]


UNREADABLE = {
    "m.encodings": (json.dumps(AIMET_1)[:-9], "is truncated"),
    "m_torch.encodings": (json.dumps({"activation_encodings": {"fc": {"output": {"0": {}}}}}), "has no _torch"),
    "calibration.cache": ("", "no quantization parameters"),
    "x.quantize": (ACUITY.replace("u8", "q8"), "no known type"),  # it has the name of a tensor
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_a_note_beside_a_dump_and_an_error_as_an_argument(name, run, tmp_path):
    w.npy(tmp_path, run)
    text, words = UNREADABLE[name]
    (tmp_path / name).write_text(text)
    result = run.compare(tmp_path)
    assert result.ok and "A file of scales was not used" in str(result) and words in str(result)
    assert "file of scales" not in str(run.compare(tmp_path, mapping={name: None}))
    with pytest.raises(workbench.WorkbenchError, match=words):
        run.compare(tmp_path, encodings=tmp_path / name)


def test_entries_with_no_scale_are_named(tmp_path):
    (path := tmp_path / "cache").write_text(FILES["calibration.txt"][0])
    assert read_scales(path).notes == ("cache has no usable scale for '(Unnamed Layer* 4) [Shuffle]', 'mask'.",)


def test_aimets_yaml_holds_the_same_as_its_json(tmp_path):
    assert read(yaml.safe_dump(AIMET_0), tmp_path) == FILES["v0.encodings"][1]


@pytest.mark.parametrize("name", ["calibration.cache", "calibration.flatbuffers", "calibration.json"])
@pytest.mark.parametrize("method", ["MinMax", "Entropy", "Percentile"])
def test_each_table_that_onnx_runtime_writes_gives_its_limits(name, method, tmp_path):
    model, feed = build.cnn()
    limits = write_ort_tables(model, [feed], tmp_path, method)
    found = read_encodings(path := tmp_path / name)
    assert {name: own.scale[0] * 127 for name, own in found.items()} == pytest.approx(limits)
    assert holds_encodings(path) and {(own.zero, own.low, own.high) for own in found.values()} == {((0,), -128, 127)}


def test_a_mutated_flatbuffer_is_read_or_refused(tmp_path):
    write_ort_tables(build.cnn()[0], [build.cnn()[1]], tmp_path)
    path = tmp_path / "calibration.flatbuffers"
    assert refusals(path, mutants(path.read_bytes(), 100), lambda: read_encodings(path))


def test_the_cache_of_quantize_static_and_old_ranges_are_read(tmp_path):
    ends = {end: {"data": [value], "CLS": "numpy.array"} for end, value in (("lowest", -25.5), ("highest", 102))}
    cache = {"CLS": "TensorsData", "data": {"a": ends}, "smooth_quant": False}
    assert read(json.dumps(cache), tmp_path) == {"a": Encoding((0.5,), (-77,), -128, 127)}
    assert read('{"graph": [-63.5, 2]}', tmp_path) == {"graph": Encoding((0.5,), (0,), -128, 127)}


def test_outputs_that_are_named_like_qnns_file_are_still_outputs(run, tmp_path):
    w.polygraphy(tmp_path, run)
    assert run.compare((tmp_path / "out.json").rename(tmp_path / "res_net.json")).ok


def test_a_command_does_not_write_over_a_parameter_file(run, tmp_path, capsys):
    w.npy(dump := tmp_path / "dump", run)
    (path := dump / "m.quantize").write_text(ACUITY)
    assert main(["compare", w.saved(run.model, tmp_path / "m.onnx"), str(dump), "--save", str(path)]) == 2
    assert "would write over it" in capsys.readouterr().err and path.read_text() == ACUITY


def test_a_layer_that_the_user_moved_to_float16_is_skipped(tmp_path):
    assert read(RKNN.replace("{}", "{t0: float16}", 1), tmp_path).keys() == {"t32_mm", "x_int8"}


@pytest.mark.parametrize("name", ["459", "12:0", "no", "010"])
def test_a_name_that_looks_like_a_yaml_value_is_kept(name, tmp_path):
    assert name in read(RKNN.replace("t0:", f"{name}:"), tmp_path)


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))
BAD = {
    "aliases for more values": BOMB + "quantize_parameters: {a: {dtype: int8, scale: *a60, zero_point: 0}}",
    "levels of nesting": "quantize_parameters: " + "[" * 100 + "]" * 100,
    "known format": "name,scale\na,0.5\n",
    "UTF-8": ACUITY.encode("utf-16"),
    "has no 'zero_point'": ACUITY.replace(", zero_point: 3", ""),
    "zero point from 0 to 255": ACUITY.replace("zero_point: 3", "zero_point: 300"),
    "not a positive number": ACUITY.replace("5e-1", "nan"),
    "no known type": ACUITY.replace("u8", "q8"),
    "eight hexadecimal digits": "TRT-8601-EntropyCalibration2\na: 3e80",
    "a name and a number": "a 1.5\nb\n",
    "three numbers": "a 1.5 -1 2\nb 1.5 -1\n",
    "'#int4_th' is not read": "a 1.5 -1 2\n#int4_th\na 0.5 -1 2\n",
    "in blocks": json.dumps({"param_encodings": [AIMET_1["param_encodings"][0] | {"block_size": 32}]}),
    "negative block": json.dumps({"encodings": [AIMET_2["encodings"][1] | {"block_size": -1}]}),
}


@pytest.mark.parametrize("words", BAD)
def test_anything_else_is_refused_with_its_cause(words, tmp_path):
    with pytest.raises(workbench.WorkbenchError, match=words):
        read(BAD[words], tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_is_read_or_refused(name, tmp_path):
    assert refusals(path := tmp_path / name, mutants(FILES[name][0].encode(), 100), lambda: read_encodings(path))


@pytest.mark.parametrize(("version", "encodings"), [(1, {}), (2, {"a": UINT8, "w": CHANNELS})])
def test_a_log_of_each_format_version_opens(version, encodings):
    log = workbench.read_log(TESTS / f"data/v{version}.log", chain())
    assert log.origin.encodings == encodings and accused(workbench.compare(chain(), log)) == [("squash",)]
