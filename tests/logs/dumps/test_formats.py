import codecs
import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests.build import Net, encoder
from tests.fakes import garbled, narrow, scaled
from tests.judge.verdicts import faults
from tests.logs.dumps import writers as w
from workbench._cli.main import main
from workbench._core import profile

POLYGRAPHY = Path(__file__).parents[2] / "cases/dumps/polygraphy"
MODELS = {"float": (w.float_cnn, "conv2"), "uint8": (w.uint8_cnn, "conv2_QuantizeLinear_Output")}


@cache
def runs(kind):
    build, tensor = MODELS[kind]
    return w.Run(built := build()), w.Run(built, {tensor: garbled})


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(**w.every_format)
def test_a_healthy_dump_is_ok_and_a_fault_is_pinned(write, kind, tmp_path):
    healthy, faulty = runs(kind)
    write(tmp_path / "healthy", healthy)
    write(tmp_path / "faulty", faulty)
    result = healthy.compare(tmp_path / "healthy")
    assert not result.findings and set(result.layers.status) == {"ok"}
    assert [finding.layers for finding in faulty.compare(tmp_path / "faulty").findings] == [("conv2",)]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("write", [w.vsinpu, w.ovxlib], ids=["vsinpu", "ovxlib"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data + b"\n\n\n",
        lambda data: data[:-1],
    ],
    ids=["crlf", "bom", "blank-lines", "no-last-newline"],
)
def test_text_reads_the_same_however_it_was_saved(write, kind, change, tmp_path):
    run = runs(kind)[0]
    write(tmp_path, run)
    before = dict(workbench.read_log(tmp_path, run.model, run.feed))
    for path in w.files(tmp_path):
        path.write_bytes(change(path.read_bytes()))
    np.testing.assert_equal(dict(workbench.read_log(tmp_path, run.model, run.feed)), before)


def test_spaces_may_stand_for_newlines(tmp_path):
    w.vsi_driver(tmp_path, run := runs("float")[1])
    for path in w.files(tmp_path):
        path.write_bytes(path.read_bytes().replace(b"\n", b" "))
    assert [finding.layers for finding in run.compare(tmp_path).findings] == [("conv2",)]


@pytest.mark.parametrize("write", [w.vsinpu, w.vsi_driver, w.qnn, w.trtexec])
def test_printed_digits_and_masks_raise_no_alarm_in_a_transformer(write, tmp_path):
    write(tmp_path, run := w.Run(encoder()))
    result = run.compare(tmp_path)
    assert not result.findings and set(result.layers.status) == {"ok"}


@pytest.mark.parametrize("write", [w.vsinpu, w.vsi_driver])
def test_a_small_fault_still_shows_through_printed_digits(write, tmp_path):
    write(tmp_path, run := w.Run(w.float_cnn(), {"conv3": scaled(1.01)}))
    result = run.compare(tmp_path)
    assert [(f.layers, f.severity, f.cause) for f in result.findings] == [(("conv3",), "fault", "scale")]
    assert "printed with few digits" in str(result)


@pytest.mark.parametrize("damaged", [[], ["conv3"]], ids=["healthy", "faulty"])
@pytest.mark.parametrize("form", ["%.2f", "%.3f", "%.4f", "%.3g", "%.4g", "%.3e"])
def test_the_floor_fits_however_few_digits_were_printed(form, damaged, tmp_path):
    run = w.Run(w.float_cnn(), dict.fromkeys(damaged, scaled(1.5)))
    for name, value in run.tensors.items():
        np.savetxt(tmp_path / f"{name}.txt", value.ravel(), form)
    found = run.compare(tmp_path).findings
    assert [(finding.layers, finding.severity) for finding in found] == [((name,), "fault") for name in damaged]


@pytest.mark.parametrize("write", [w.vsinpu, w.vsi_driver])
def test_float16_is_seen_through_printed_digits(write, tmp_path):
    write(tmp_path, run := w.Run(w.float_cnn(), device=narrow("float16")))
    result = run.compare(tmp_path)
    assert not result.findings and "float16" in str(result)


@pytest.mark.parametrize("down", [False, True], ids=["up", "down"])
@pytest.mark.parametrize("layer", ["conv1", "relu1", "conv2", "conv3"])
def test_ovxlibs_uids_may_count_either_way(layer, down, tmp_path):
    w.ovxlib(tmp_path, run := w.Run(w.float_cnn(), {layer: np.zeros_like}), down=down)
    assert [finding.layers for finding in run.compare(tmp_path).findings] == [(layer,)]


@pytest.mark.parametrize("write", [w.vsinpu_pairs, w.ovxlib, w.vitis, w.qnn_native, w.rknn, w.onnx_test_data, w.npy])
def test_a_dump_in_upper_case_reads_the_same(write, tmp_path):
    write(lower := tmp_path / "lower", run := runs("float")[1])
    for path in w.files(lower):
        w.put(tmp_path / "upper" / str(path.relative_to(lower)).upper(), path.read_bytes())
    before, after = (workbench.read_log(tmp_path / case, run.model, run.feed) for case in ("lower", "upper"))
    np.testing.assert_equal(dict(after), dict(before))
    assert sorted(after.matches.by) == sorted(before.matches.by)


def test_a_name_in_its_own_case_wins(tmp_path):
    net = Net()
    run = w.Run(net.done(net.Neg("act", net.Sigmoid("ACT", net.input("x", net.normal(1, 8))))))
    np.savez(tmp_path / "swapped.npz", **{"act_": run.tensors["ACT"], "ACT_": run.tensors["act"]})
    log = workbench.read_log(tmp_path, run.model, run.feed)
    np.testing.assert_equal(dict(log), {"act": run.tensors["ACT"], "ACT": run.tensors["act"]})


def test_trtexecs_nan_and_infinity_are_read_and_a_lost_value_is_refused(tmp_path):
    net = Net()
    run = w.Run(net.done(net.Neg("nan:0", net.input("x", net.normal(1, 6)))))
    text = '[ { "name" : "nan:0", "dimensions" : "1x6", "values" : [ nan, -nan, -nan(ind), inf, -inf, 1e-05 ] } ]'
    (path := tmp_path / "out.json").write_text(text)
    expected = np.float32([[np.nan, np.nan, np.nan, np.inf, -np.inf, 1e-5]])
    np.testing.assert_equal(dict(workbench.read_log(path, run.model, run.feed)), {"nan:0": expected})
    for damaged, words in (text.replace(" inf,", ""), "holds 5 values"), (text[:-9], "truncated"):
        path.write_text(damaged)
        with pytest.raises(workbench.WorkbenchError, match=words):
            run.compare(path)


def test_polygraphys_own_files_are_read():
    model = POLYGRAPHY / "tiny.onnx"
    for dump, inputs in (POLYGRAPHY, None), (POLYGRAPHY / "out.json", POLYGRAPHY / "in.json"):
        assert list(workbench.compare(model, dump, inputs).layers.status) == ["ok"] * 3
    assert list(workbench.read_log(POLYGRAPHY / "out.json", model)) == ["h", "a", "y"]


def test_of_polygraphys_runners_the_one_that_is_not_the_reference_counts(tmp_path):
    runners = []
    for name, run in zip(("onnxrt-runner", "trt-runner"), runs("float"), strict=True):
        w.polygraphy(tmp_path, run)
        runners.append([name, json.loads((tmp_path / "out.json").read_text())["lst"][0][1]])
    (tmp_path / "out.json").write_text(json.dumps({"lst": runners}))
    assert faults(run.compare(tmp_path / "out.json")) == [("conv2",)]


def test_test_data_without_names_goes_by_position_and_brings_its_inputs(tmp_path):
    for index, run in enumerate(runs("float")):
        for name, array in ("input_0", run.feed["x"]), ("output_0", run.tensors["softmax"]):
            w.put(tmp_path / f"test_data_set_{index}/{name}.pb", numpy_helper.from_array(array).SerializeToString())
    [finding] = workbench.compare(run.model, tmp_path).findings
    assert "conv2" in finding.layers and finding.sample == 1


def test_a_dpus_files_for_each_batch_item_are_joined(tmp_path):
    net = Net()
    run = w.Run(net.done(net.conv("conv", net.input("x", net.normal(2, 3, 4, 4)), 3, 5)))
    for item, array in enumerate(w.last(run.tensors["conv"])):
        w.put(tmp_path / f"dump/subgraph/output/{item}.conv.bin", array.tobytes())
    np.testing.assert_equal(dict(workbench.read_log(tmp_path, run.model, run.feed)), run.tensors)


@pytest.mark.parametrize("write", [w.qnn, w.vsi_driver, w.npy])
def test_a_dump_is_read_without_inputs(write, tmp_path):
    write(tmp_path, run := runs("float")[1])
    assert faults(run.compare(workbench.read_log(tmp_path, run.model))) == [("conv2",)]


@pytest.mark.parametrize("kind", MODELS)
def test_vsinpus_pairs_are_diffed_with_no_model(kind, tmp_path, capsys):
    healthy, faulty = runs(kind)
    w.vsinpu_pairs(tmp_path, faulty)
    table = workbench.diff(tmp_path)
    changed = [np.count_nonzero(faulty.tensors[name] != value) > 0 for name, value in healthy.tensors.items()]
    assert len(table) == len(changed) and (table.differing > 0).sum() == sum(changed)
    assert np.allclose(table.cosine[table.differing == 0], 1) and table.cosine.min() < 0.999
    assert main(["diff", str(tmp_path)]) == 0 and "npu_res11.txt" in capsys.readouterr().out
    (tmp_path / "npu_res0.txt").write_bytes(b"")
    with pytest.raises(workbench.WorkbenchError, match=r"npu_res0\.txt"):
        workbench.diff(tmp_path)


def test_tap_writes_what_a_vendors_runner_needs_and_its_dump_comes_back(tmp_path):
    net = Net()
    model, feed = net.done(net.Relu("relu", net.conv("conv", net.input("../x", net.normal(1, 3, 4, 4)), 3, 5)))
    np.save(tmp_path / "x.npy", feed["../x"])
    kit = tmp_path / "kit"
    assert main(["tap", w.saved(model, tmp_path / "m.onnx"), "--inputs", str(tmp_path / "x.npy"), "-o", str(kit)]) == 0
    name, raw = (kit / "input_list.txt").read_text().strip().split(":=")
    assert name == "../x" and (kit / raw).resolve().parent == kit / "raw_0"
    assert (kit / raw).read_bytes() == feed["../x"].tobytes()
    last = (kit / "input_list_channels_last.txt").read_text().strip().removeprefix("../x:=")
    assert (kit / last).read_bytes() == feed["../x"].transpose(0, 2, 3, 1).tobytes()
    tapped = onnx.load(kit / "model.onnx")
    given = {name: numpy_helper.to_array(onnx.load_tensor(kit / "test_data_set_0/input_0.pb"))}
    for index, (name, array) in enumerate(w.plain(tapped, given).items()):
        w.put(kit / f"test_data_set_0/output_{index}.pb", numpy_helper.from_array(array, name).SerializeToString())
    assert list(workbench.compare(model, kit).layers.status) == ["ok", "ok"]


@pytest.mark.parametrize("write", [w.ort_debug, w.qnn_native, w.text, w.trtexec])
@pytest.mark.parametrize(
    "case", ["bool_and_ints", "empty_and_scalar", "float16", "mask_flt_max", "decisions_knife_edge"]
)
def test_dumps_of_awkward_tensors_raise_no_alarm(case, write, tmp_path):
    folder = POLYGRAPHY.parents[1] / "healthy" / case
    write(tmp_path, run := w.Run((onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz")))))
    assert not run.compare(tmp_path).findings


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        *((write, profile.VERISILICON) for write in (w.vsinpu, w.ovxlib, w.vsi_driver)),
        *((write, profile.DeviceProfile()) for write in (w.npy, w.npz, w.text, w.safetensors)),
        (w.qnn, profile.QUALCOMM),
        (w.vitis, profile.VITIS_DPU),
        (w.rknn, profile.ROCKCHIP),
        (w.trtexec, profile.TENSORRT),
    ],
)
def test_a_log_has_the_profile_of_its_format(write, expected, tmp_path):
    write(tmp_path, run := runs("float")[0])
    np.save(tmp_path / "x.npy", run.feed["x"])
    assert workbench.read_log(tmp_path, run.model, run.feed).origin.profile == expected


def test_a_mix_of_formats_has_no_profile(tmp_path):
    w.npy(tmp_path, run := runs("float")[0])
    (tmp_path / "softmax.npy").unlink()
    run.tensors["softmax"].tofile(tmp_path / "softmax.raw")
    assert workbench.read_log(tmp_path, run.model, run.feed).origin.profile == profile.DeviceProfile()
