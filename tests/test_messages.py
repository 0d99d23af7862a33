"""A message names the mistake that was made, and a way out that fits it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench
from tests import build
from tests.fakes import faulty, garbled, plain
from tests.logs.dumps import writers as w
from tests.model.models import chain
from workbench._logs.dumps.formats import FORMATS, SUFFIXES
from workbench._model.load import bundled


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dump").mkdir()


@pytest.fixture(scope="module")
def run():
    return w.Run(w.float_cnn())


def dump(run, pattern, encode=w.lines):
    for index, (name, array) in enumerate(run.tensors.items()):
        Path("dump", pattern.format(index=index, name=name)).write_bytes(encode(array))


def refusal(*arguments):
    with pytest.raises(workbench.WorkbenchError) as caught:
        workbench.compare(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("pattern", ["{name}.txt", "layer{index}.txt", "npu_res{index}.txt"])
def test_an_empty_text_beside_a_whole_dump_is_left_out_and_listed(run, pattern):
    dump(run, pattern)
    Path("dump/stderr.txt").touch()
    result = run.compare(Path("dump"))
    assert result.ok and "Left out of the dump: 'stderr.txt'" in str(result)


@pytest.mark.parametrize("pattern", ["{name}.txt", "{name}_out.txt", "layer{index}.txt", "npu_res{index}.txt"])
def test_a_tensors_empty_file_is_refused(run, pattern):
    dump(run, pattern)
    (path := min(Path("dump").iterdir())).write_bytes(b"")
    assert f"{path.name} is truncated" in refusal(run.model, "dump/", run.feed)


@pytest.mark.parametrize(
    ("pattern", "encode", "words"),
    [
        ("{name}.bin", lambda array: array.tobytes() + bytes(64), "too long"),
        ("{name}.txt", lambda array: w.lines(array) + b"0\n", "too long"),
        ("{name}.npy", lambda array: w.npy_bytes(array) + bytes(64), "too long"),
        ("op_uid_{index}_t_0_s_2_2.txt", w.lines, "too long"),
        ("{name}.txt", lambda array: b"# values\n" + w.lines(array), "no header"),
        ("{name}.txt", lambda array: w.lines(array).strip().replace(b"\n", b","), "no commas"),
    ],
)
def test_a_file_that_was_not_cut_is_not_called_truncated(run, pattern, encode, words):
    dump(run, pattern, encode)
    message = refusal(run.model, "dump/", run.feed)
    assert words in message and "truncated" not in message


@pytest.mark.parametrize("end", [b"-", b"1e-", b"\0\0\0\0"])
def test_a_text_that_ends_in_half_a_number_is_truncated(run, end):
    dump(run, "{name}.txt", lambda array: w.lines(array) + end)
    assert "truncated" in refusal(run.model, "dump/", run.feed)


@pytest.mark.parametrize(
    ("pattern", "encode"),
    [("l{index}.bin", bytes), ("{name}.bin", bytes), ("{name}.txt", w.lines), ("{name}.npy", w.npy_bytes)],
)
def test_an_integer_dump_asks_for_the_quantized_model(run, pattern, encode):
    dump(run, pattern, lambda array: encode(np.interp(array, (array.min(), array.max()), (0, 255)).astype(np.uint8)))
    try:
        message = str(run.compare(Path("dump")))
    except workbench.WorkbenchError as error:
        message = str(error)
    assert "Pass the quantized model" in message


def test_a_float_dump_of_bytes_does_not_ask_for_it(run):
    dump(run, "{name}.bin", bytes)
    assert "quantized" not in str(run.compare(Path("dump")))


@pytest.mark.parametrize("name", ["dump.7z", "dump.tar.zst", "conv1.txt.gz"])
def test_an_archive_of_another_kind_must_be_unpacked(run, name):
    Path(name).write_bytes(bytes(64))
    assert "Unpack it" in refusal(run.model, name, run.feed)


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_of_inputs_must_be_unpacked(run, form):
    assert "Unpack it" in refusal(run.model, "cpu", shutil.make_archive("packed", form, "dump"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "pattern", ["{name}.txt", "layer{index}.txt", "npu_res{index}.txt", "a_NodeID_{index}.txt", "out{index}.json"]
)
def test_utf16_must_be_saved_as_utf8(run, pattern, encoding):
    dump(run, pattern, lambda array: ("\ufeff" + w.lines(array).decode()).encode(encoding))
    message = refusal(run.model, "dump/", run.feed)
    assert "Save it as UTF-8" in message and "truncated" not in message


def test_a_utf16_log_beside_a_dump_is_left_out(run):
    dump(run, "{name}.txt")
    Path("dump/stdout.txt").write_text("done", "utf-16")
    assert run.compare(Path("dump")).ok


def test_a_folder_of_unknown_files_lists_the_known_suffixes(run):
    dump(run, "{name}.csv")
    assert ".npy, .npz, .safetensors" in refusal(run.model, "dump/", run.feed)
    assert all(any(suffix[1:] in pattern for suffix in SUFFIXES) for pattern in FORMATS if "np[yz]" not in pattern)


@pytest.mark.parametrize(("name", "encode"), [("x.raw", bytes), ("x.bin", bytes), ("x.bin", w.npy_bytes)])
def test_a_raw_input_that_fits_is_read(run, name, encode):
    Path(name).write_bytes(encode(run.feed["x"]))
    np.testing.assert_array_equal(workbench.record(run.model, "cpu", name).inputs["x"], run.feed["x"], strict=True)


def test_other_input_files_are_told_the_forms_that_inputs_take(run):
    Path("x.raw").write_bytes(bytes(256))
    Path("x.csv").write_text("1,2")
    for model, name, words in (run.model, "x.raw", "256 bytes"), (chain(), "x.raw", "no type"), (chain(), "x.csv", ""):
        message = refusal(model, "cpu", name)
        assert words in message and "Inputs are .npy, .npz" in message


@pytest.mark.parametrize(("name", "meant"), [("gpu", "'cuda', 'tensorrt', 'openvino'"), ("NPU", "'qnn'")])
def test_a_kind_of_hardware_is_offered_its_devices(name, meant):
    message = refusal(chain(), name)
    assert meant in message and "'cpu'" not in message


def test_untouched_buffers_send_the_user_to_the_drivers_log(run):
    summary = str(run.compare(lambda model, feed: {name: 0 * value for name, value in plain(model, feed).items()}))
    assert "What to do: Check that the device ran" in summary and "vendor" not in summary


def test_a_dump_of_another_input_sends_the_user_to_the_inputs(run):
    dump(run, "{name}.npy", w.npy_bytes)
    summary = str(workbench.compare(run.model, "dump/", np.flip(run.feed["x"])))
    assert "What to do: First check that inputs=" in summary and "vendor" not in summary


def test_the_inputs_are_blamed_for_nan_only_if_the_cpu_has_it_too(run):
    summary = str(run.compare(lambda model, feed: {name: np.nan * value for name, value in plain(model, feed).items()}))
    assert "The outputs hold NaN" in summary and "Check the inputs" not in summary
    assert "Check the inputs" in str(workbench.compare(run.model, "cpu", np.nan * run.feed["x"]))


def test_one_layer_is_singular_and_two_taps_are_plural():
    assert "1 layer ran on the CPU, and says" in str(workbench.compare("digits", "dpu-sim", bundled("digits.npz")))
    remedy = workbench.compare(chain(), faulty({"b": np.negative})).remedy()
    assert "Make 'a', 'b' graph outputs" in repr(replace(remedy, taps=("a", "b")))


def test_in_says_whether_a_layer_can_be_opened():
    result = workbench.compare(chain(), "cpu")
    assert all(key in result for key in ("dense", "b", 0, -1))
    assert not any(key in result for key in ("absent", 99, None, []))


def test_a_layer_that_ran_on_the_cpu_is_not_sent_there():
    model, feed = build.cnn()
    log = workbench.record(model, faulty({"sigmoid": garbled}), feed)
    origin = replace(log.origin, placement={"sigmoid": "cpu", "relu1": "cpu"})
    summary = str(workbench.compare(model, workbench.Log(log.samples, origin)))
    assert "This ran on the CPU" in summary and "What to do: Look at the layer before it" in summary
    assert "Keep this layer" not in summary and "says nothing of the device: 'relu1'." in summary


@pytest.mark.parametrize(
    ("providers", "call"),
    [
        (["CUDAExecutionProvider", "CPUExecutionProvider"], "Pass 'CUDAExecutionProvider'."),
        ([("QNNExecutionProvider", {"soc_model": 57}), "CPUExecutionProvider"], "Provider', options={'soc_model': 57}"),
        (("CUDAExecutionProvider", {"device_id": 1}), "Provider', options={'device_id': 1}"),
    ],
)
def test_a_list_of_providers_is_told_the_call_that_it_means(providers, call):
    assert call in refusal(chain(), providers)


def test_each_missing_provider_is_named_in_its_own_reason():
    table = workbench.devices().query("kind == 'provider' and not available")
    assert len(table) > 1 and all(reason.startswith(repr(name)) for name, reason in table[["name", "reason"]].values)


@pytest.mark.parametrize("function", [workbench.compare, workbench.record])
def test_stop_during_the_first_sample_is_one_line(function):
    def stopped(model, feed):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="stopped before it had a result") as caught:
        function(chain(), stopped)
    assert len(caught.value._render_traceback_()) == 1 and len(caught.traceback) < 6
    assert caught.value.__suppress_context__
