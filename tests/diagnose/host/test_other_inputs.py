"""The device had another input than the given one, or its output is read in another format."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import workbench
from tests import build, fakes
from tests.diagnose.host.other_inputs import MISREAD_OUTPUTS, NEAR_THE_HOST, OTHER_INPUTS, host
from tests.diagnose.places.moves import padded_rows

MODEL, FEED, MADE = OTHER_INPUTS["stretched"][1](0)


def sides(result):
    return [(finding.side, finding.cause) for finding in result.findings if finding.fails]


@pytest.mark.parametrize("is_logged", [True, False], ids=["logged", "recovered"])
@pytest.mark.parametrize("name", OTHER_INPUTS)
def test_the_difference_is_named(name, is_logged):
    words, case = OTHER_INPUTS[name]
    model, feed, made = case(0)
    log = fakes.plain(model, made) | made if is_logged else workbench.record(model, host(made), feed)
    result = workbench.compare(model, log, feed)
    assert sides(result) == [("host", "input")] and words in result.findings[0].evidence, result


def test_the_input_is_recovered_through_a_relu_a_quantizer_and_float16():
    merged = {name: x for name, x in workbench.record(MODEL, host(MADE), FEED).items() if name != "conv1"}
    quantized, narrow = build.quantized((MODEL, FEED))[0], host(MADE, fakes.narrow("float16"))
    for model, device in (MODEL, merged), (quantized, host(MADE)), (MODEL, narrow):
        assert sides(workbench.compare(model, device, FEED)) == [("host", "input")]


def test_both_pictures_are_shown_and_stored(tmp_path):
    result = workbench.compare(MODEL, host(MADE), FEED)
    (finding,) = workbench.load(result.save(tmp_path / "result")).findings
    for text, x in zip(finding.pictures, (FEED["x"], MADE["x"]), strict=True):
        shown = Image.open(io.BytesIO(base64.b64decode(text))).resize(x.shape[2:])
        assert np.corrcoef(np.ravel(shown), np.moveaxis(x[0], 0, -1).ravel())[0, 1] > 0.95
        assert text in finding._repr_html_()


@pytest.mark.parametrize("name", ["stretched", "nearest"])
def test_from_the_outputs_alone_another_input_is_only_a_hint(name):
    model, feed, made = OTHER_INPUTS[name][1](0)
    (finding,) = workbench.compare(model, fakes.plain(model, made), feed).findings
    assert (finding.side, finding.hints) == ("device", ("other-input",))


def test_a_first_layer_that_no_input_explains_gets_no_hint():
    (finding,) = workbench.compare(MODEL, fakes.faulty({"conv1": fakes.garbled}), FEED).findings
    assert (finding.side, finding.hints, finding.pictures) == ("device", (), ())


@pytest.mark.parametrize("name", NEAR_THE_HOST)
def test_a_fault_of_the_first_or_the_last_kernel_stays_the_devices(name):
    result = workbench.compare(MODEL, workbench.record(MODEL, NEAR_THE_HOST[name](FEED), FEED))
    assert {finding.side for finding in result.findings} == {"device"}


def test_the_device_is_judged_on_the_logs_own_input():
    log = workbench.record(MODEL, fakes.faulty({"conv1": fakes.scaled(2)}), MADE)
    assert sorted(sides(workbench.compare(MODEL, log, FEED))) == [("device", "scale"), ("host", "input")]


@pytest.mark.parametrize("function", [workbench.compare, workbench.evaluate])
def test_the_accuracy_is_that_of_the_given_input(function):
    name, logs = MODEL.graph.output[0].name, [fakes.plain(MODEL, feed) for feed in (FEED, MADE)]
    result = function(MODEL, workbench.record(MODEL, "cpu", [FEED] + [MADE] * 7), [FEED] * 8)
    expected = 10 * np.log10(np.sum(logs[0][name] ** 2) / np.sum((logs[1][name] - logs[0][name]) ** 2))
    assert list(result.samples["sqnr_db"][1:]) == pytest.approx([expected] * 7, abs=0.01)


def test_a_file_of_arrays_may_hold_the_hosts_input(tmp_path):
    np.savez(tmp_path / "log.npz", **fakes.plain(MODEL, MADE), **MADE)
    assert sides(workbench.compare(MODEL, tmp_path / "log.npz", FEED)) == [("host", "input")]
    assert workbench.compare(MODEL, tmp_path / "log.npz", MADE).ok


def test_an_input_that_is_one_level_off_is_only_imprecise():
    near = {"x": FEED["x"] + np.random.default_rng(0).uniform(-1e-3, 1e-3, FEED["x"].shape).astype("f")}
    result = workbench.compare(MODEL, fakes.plain(MODEL, near) | near, FEED)
    assert result.ok and [(finding.severity, finding.cause) for finding in result.findings] == [("imprecise", "input")]
    wide = {"x": FEED["x"].astype(np.float64)}
    assert not workbench.compare(MODEL, fakes.plain(MODEL, FEED) | wide, FEED).findings


def test_only_a_later_sample_differs():
    (finding,) = workbench.compare(MODEL, workbench.record(MODEL, "cpu", [FEED, MADE]), [FEED, FEED]).findings[:1]
    assert (finding.side, finding.sample, finding.fails) == ("host", 1, True)


def test_samples_in_another_order():
    result = workbench.compare(MODEL, workbench.record(MODEL, "cpu", [FEED, MADE]), [MADE, FEED])
    assert sides(result) == [("host", "input")] and "another order" in result.findings[0].evidence


def test_other_tokens_are_counted():
    model, feed = build.encoder()
    other = feed | {"ids": np.where(np.arange(8) == 3, feed["ids"] ^ 1, feed["ids"])}
    result = workbench.compare(model, workbench.record(model, "cpu", other), feed)
    assert sides(result) == [("host", "input")] and "'ids' differs in 1 of 8" in result.findings[0].evidence


@pytest.mark.parametrize("name", MISREAD_OUTPUTS)
def test_an_output_in_the_devices_format_is_the_hosts_to_convert(name):
    words, case = MISREAD_OUTPUTS[name]
    model, feed, device = case(0)
    result = workbench.compare(model, device, feed)
    assert sides(result) == [("host", "output")] and words in result.findings[0].evidence, result


def test_padded_rows_that_a_later_layer_reads_are_the_devices():
    net = build.Net()
    first = net.conv("first", net.input("x", net.normal(1, 3, 10, 10)), 3, 8)
    model, feed = net.done(first, net.Tanh("second", first))
    assert sides(workbench.compare(model, fakes.faulty({"first": padded_rows}), feed)) == [("device", "layout")]
