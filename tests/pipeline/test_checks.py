"""Features combine, and a check or an argument that could not be used is named with its reason."""

import json
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import Fusing, deep
from tests.judge.verdicts import causes, faults
from tests.pipeline.sets import samples
from tests.quantization.recovery.tools import changed, log_of, quantize, quantizing_device
from workbench._cli.main import main
from workbench._core.errors import DeviceCrashed, DeviceLost
from workbench._devices.function import FunctionDevice
from workbench._pipeline.checks import CHECKS

MODEL, FEED = build.segmenter()
FEEDS = [FEED, {"x": -FEED["x"]}, {"x": FEED["x"] / 2}]
GARBLED = fakes.faulty({"conv2": fakes.garbled})


def checks(result, tmp_path):
    """The stored checks by name: whether each ran, and its reason."""
    loaded = workbench.load(result.save(tmp_path / "result"))
    rows = json.loads(loaded.to_json(tmp_path / "result.json").read_text())["checks"]
    assert all(row["reason"] in loaded.details for row in rows)
    assert all(row["ran"] or row["name"] in str(loaded).splitlines()[-1] for row in rows)
    return {row["name"]: (row["ran"], row["reason"]) for row in rows}


def only_outputs(device):
    return lambda model, feed: dict(list(device(model, feed).items())[:1])


def test_the_manual_names_each_check_that_can_be_left_out():
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8").partition("## Checks")[2]
    assert [check.name for check in CHECKS if check.needs and check.name not in manual] == []


def test_a_result_stores_the_checks_that_ran_and_why_others_did_not(tmp_path):
    live = checks(workbench.compare(MODEL, GARBLED, FEED), tmp_path)
    assert live == dict.fromkeys(
        ["untapped run", "repeats", "resolution", "host slips and causes", "accuracy"], (True, "")
    )
    logged = checks(workbench.compare(MODEL, workbench.record(MODEL, GARBLED, FEED, layers=[])), tmp_path)
    assert [name for name, (ran, why) in logged.items() if not ran and "A log" in why] == [
        "untapped run",
        "repeats",
        "cuts",
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"layers": []}, "layers="), ({"max_probes": 0}, "max_probes="), ({"reference": "log"}, "reference=")],
)
def test_cuts_that_an_option_rules_out_are_named(options, reason, tmp_path):
    options |= {"reference": workbench.record(MODEL, "cpu", FEED)} if "reference" in options else {}
    ran, why = checks(workbench.compare(MODEL, only_outputs(GARBLED), FEED, **options), tmp_path)["cuts"]
    assert not ran and reason in why


@pytest.mark.parametrize("reference", ["cpu", "log"])
def test_a_slip_of_the_host_is_named_against_a_reference(reference):
    reference = workbench.record(MODEL, "cpu", FEED) if reference == "log" else reference

    def bgr(model, feed):
        return fakes.plain(model, {"x": feed["x"][:, ::-1].copy()})

    (finding,) = workbench.compare(MODEL, bgr, FEED, reference=reference).findings
    assert (finding.side, finding.cause) == ("host", "input") and "BGR" in finding.evidence
    (finding,) = workbench.compare(MODEL, "cpu", FEED, reference=workbench.record(MODEL, bgr, FEED)).findings
    assert finding.hints == ("matches-cpu",)


def test_a_model_is_cut_against_a_live_reference():
    assert faults(workbench.compare(MODEL, only_outputs(GARBLED), FEED, reference="cpu")) == [("conv2",)]


def test_a_fault_that_the_reference_shares_is_not_found_by_a_cut():
    both = fakes.faulty({"conv2": fakes.garbled, "conv3": fakes.scaled(-1)})
    assert faults(workbench.compare(MODEL, only_outputs(both), FEED, reference=GARBLED)) == [("conv3",)]


def test_weights_that_a_run_changes_are_found_against_a_reference():
    runs = count()

    def device(model, feed):
        return (GARBLED if next(runs) else fakes.plain)(model, feed)

    assert causes(workbench.compare(MODEL, device, FEED, reference="cpu")) == [(("conv2",), "fault", "state")]


def test_a_vendors_quantization_is_recovered_against_a_reference(tmp_path):
    log = log_of(quantize(MODEL, FEEDS, "uint8"), FEED)
    result = workbench.compare(MODEL, log, FEED, reference="cpu")
    assert not result.findings and "the reference cpu" in str(result) and result.quantized_model
    result = workbench.compare(MODEL, log, FEED, reference=workbench.record(MODEL, "cpu", FEED))
    assert not result.findings and "reference= was not used" in str(result)
    for options, reason in ({"reference": log}, "The reference did too"), ({"strict": True}, "strict=True"):
        result = workbench.compare(MODEL, log, FEED, **options)
        assert result.ok == ("reference" in options) and reason in checks(result, tmp_path)["recovery"][1]


def test_a_device_that_quantizes_is_run_again_to_tell_a_race():
    compiled, runs = {}, count()

    def device(model, feed):
        if (outputs := len(model.graph.output)) not in compiled:
            compiled[outputs] = quantize(model, FEEDS)
        is_wrong = outputs > 1 and next(runs) % 3 == 1
        return fakes.plain(changed(compiled[outputs], "conv2", "wrong pads") if is_wrong else compiled[outputs], feed)

    (finding,) = workbench.compare(MODEL, device, FEEDS).findings
    assert (finding.layers[0], finding.cause) == ("conv2", "flaky")


def test_a_device_that_quantizes_gets_a_remedy():
    compiled = {}

    def device(model, feed):
        for node in (node for node in model.graph.node if node.name == "conv3"):
            del node.input[2]
        key = model.graph.node[0].name, len(model.graph.output)
        return fakes.plain(compiled.setdefault(key, quantize(model, [feed], "uint8")), feed)

    result = workbench.compare(MODEL, device, FEED)
    assert [layers[0] for layers in faults(result)] == ["conv3"] and result.quantized_model
    remedy = result.remedy()
    assert "conv3" in remedy.layers and remedy.comparison.ok


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, function, *arguments):
        self.tasks += function.__name__ == "_run_sample"
        return super().submit(function, *arguments)


@pytest.mark.parametrize("road", ["log", "quantizing"])
def test_workers_judge_a_log_and_a_device_that_quantizes(road):
    device = quantizing_device(FEEDS, "conv2", "lost bias")
    device = workbench.record(MODEL, GARBLED, FEEDS) if road == "log" else device
    serial = workbench.compare(MODEL, device, FEEDS)
    with Counting(1) as threads, ProcessPoolExecutor(1) as processes:
        for pool in threads, processes:
            spread = workbench.compare(MODEL, device, FEEDS, executor=pool)
            pd.testing.assert_frame_equal(spread.layers, serial.layers)
            assert str(spread) == str(serial)
    assert threads.tasks == 2 and not serial.ok


def test_an_argument_that_had_no_use_is_named():
    log = workbench.record(MODEL, "cpu", FEED)
    with ThreadPoolExecutor(1) as pool:
        for name, value in {"executor": pool, "max_probes": 3, "preprocess": np.asarray}.items():
            assert f"{name}= was not used" in str(workbench.compare(MODEL, log, **{name: value}))
    assert "advance= was not used" in str(workbench.compare(MODEL, log, steps=1, advance=dict))
    assert "preprocess= was not used" in str(workbench.compare(MODEL, "cpu", FEED, preprocess=np.asarray))
    assert "not used" not in str(workbench.compare(MODEL, log))


@pytest.mark.parametrize("death", [DeviceCrashed, DeviceLost])
def test_a_device_that_dies_during_a_bisection_is_mentioned(death, tmp_path):
    model, feed = deep(16)
    fusing, probes = Fusing(("dense7", "tanh7")), []

    class Dying(FunctionDevice):
        def _run(self, program, feed):
            probes.extend([program] if program.label == "with some taps" else [])
            if probes:
                raise death("'npu' is gone.")
            return super()._run(program, feed)

    result = workbench.compare(model, Dying("npu", fusing), feed)
    assert not result.ok and "'npu' is gone" in checks(result, tmp_path)["bisection"][1]
    assert (len(probes) == 1) == (death is DeviceLost)  # each hang costs a timeout


@pytest.mark.parametrize("shape", [(-1,), (6, 14, 14)], ids=["flat", "no batch axis"])
def test_a_dict_may_hold_buffers_as_they_were_read_back(shape):
    y = fakes.plain(MODEL, FEED)["softmax"].reshape(shape)
    result = workbench.compare(MODEL, {"softmax": y}, FEED)
    assert not result.findings and "shapes were not checked" in str(result)
    assert workbench.compare(MODEL, "cpu", FEED, reference={"softmax": y}).ok
    assert not workbench.compare(MODEL, {"softmax": y[::-1]}, FEED).ok
    assert [f.cause for f in workbench.compare(MODEL, {"softmax": y.reshape(14, 6, 14)}, FEED).findings] != []


def stopping_at(index, stop):
    runs = count()

    def device(model, feed):
        if next(runs) >= index:
            stop()
        return fakes.plain(model, feed)

    return device


def test_record_keeps_the_samples_before_an_error(tmp_path):
    model, _ = build.cnn(size=6)
    with pytest.raises(workbench.WorkbenchError, match=r"(?s)Sample 4: .*4 sample\(s\) before it") as caught:
        workbench.record(model, stopping_at(4, lambda: 1 / 0), samples(9))
    log = workbench.read_log(caught.value.partial.save(tmp_path / "log"), model)
    assert log.partial and len(log.samples) == 4
    with pytest.raises(AssertionError, match=r"(?s)OK \(partial\).*The log is partial. Stopped after 4"):
        workbench.assert_matches(model, log)


def test_record_keeps_the_samples_before_ctrl_c(caplog):
    model, _ = build.cnn(size=6)
    log = workbench.record(model, stopping_at(4, lambda: signal.raise_signal(signal.SIGINT)), samples(9))
    assert log.partial and len(log.samples) == 4 and "Stopped after 4" in caplog.text


def test_the_command_saves_a_partial_log_and_exits_with_2(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    np.save(tmp_path / "0.npy", FEED["x"])
    (tmp_path / "1.npy").write_bytes(b"cut")
    files = [os.fspath(tmp_path / name) for name in ("model.onnx", "0.npy", "1.npy", "log")]
    assert main(["record", files[0], "cpu", "--inputs", *files[1:3], "-o", files[3]]) == 2
    assert len(workbench.read_log(files[3], MODEL).samples) == 1
