"""A slip of the host program is one finding on the host's side, and a fault of the device never is."""

import numpy as np
import pytest
from onnx import numpy_helper

import workbench
from tests import build, fakes
from tests.diagnose.host.slips import SLIPS, feeding, reading, swapping_outputs, two_heads
from workbench._devices import cpu

MODEL, FEED = two_heads()


def sides(result):
    return [(finding.side, finding.cause) for finding in result.findings if finding.fails]


@pytest.mark.parametrize("layers", [None, []], ids=["full", "outputs"])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_one_finding(slip, layers):
    cause, words, device = SLIPS[slip]
    result = workbench.compare(MODEL, workbench.record(MODEL, device, FEED, layers=layers))
    assert sides(result) == [("host", cause)] and words in result.findings[0].evidence, result
    assert "host program" in str(result) and "vendor" not in str(result)


@pytest.mark.parametrize("layers", [None, []], ids=["full", "outputs"])
@pytest.mark.parametrize("slip", ["BGR", "normalized twice", "row stride", "swapped inputs", "swapped outputs"])
def test_a_slip_shows_in_a_quantized_model(slip, layers):
    model, feed = two_heads(quantize=True)
    assert sides(workbench.compare(model, SLIPS[slip][2], feed, layers=layers)) == [("host", SLIPS[slip][0])]


@pytest.mark.parametrize("layers", [None, []], ids=["full", "outputs"])
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_slip_shows_on_a_narrow_device(precision, layers):
    device = feeding(lambda x: x[:, ::-1], fakes.narrow(precision))
    assert sides(workbench.compare(MODEL, device, FEED, layers=layers)) == [("host", "input")]


@pytest.mark.parametrize(("words", "dequantize"), [("wrong sign", True), ("not dequantized", False)])
def test_codes_that_are_read_as_signed(words, dequantize):
    model, feed = two_heads(quantize=True)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    scale, zero = stored["boxes_scale"], stored["boxes_zero_point"].astype(np.float32)

    def misread(x):
        codes = np.rint(x / scale + zero).astype(np.uint8).view(np.int8).astype(np.float32)
        return (codes - zero) * scale if dequantize else codes

    result = workbench.compare(model, reading(misread), feed)
    assert sides(result) == [("host", "output")] and words in result.findings[0].evidence


def test_an_int8_output_that_is_read_as_uint8_is_an_error_that_says_so():
    net = build.Net()
    model, feed = net.done(net.QuantizeLinear("boxes", net.input("x", net.normal(64)), 0.04, np.int8(0)))
    with pytest.raises(workbench.WorkbenchError, match="wrong sign: the host program reads int8 as uint8"):
        workbench.compare(model, reading(lambda x: x.view(np.uint8)), feed)


def test_a_float_models_only_output_is_not_dequantized():
    model, feed = build.segmenter()
    codes = {name: np.rint(x * 255) - 128 for name, x in fakes.plain(model, feed).items()}
    assert sides(workbench.compare(model, codes, feed)) == [("host", "output")]


def test_outputs_that_change_places_only_without_taps():
    def by_position(model, feed):
        return (swapping_outputs if len(model.graph.output) == 2 else fakes.plain)(model, feed)

    assert sides(workbench.compare(MODEL, by_position, FEED)) == [("host", "output")]


@pytest.mark.parametrize(
    "damage",
    [
        fakes.garbled,
        fakes.scaled(2),
        lambda x: x[:, ::-1],
        lambda x: x + 1,
        lambda x: np.concatenate([x[:1], 0 * x[1:]]),
    ],
)
@pytest.mark.parametrize("layer", ["conv1", "boxes"])
def test_a_fault_of_the_first_or_the_last_layer_stays_the_devices(layer, damage):
    assert {side for side, _ in sides(workbench.compare(MODEL, fakes.faulty({layer: damage}), FEED))} == {"device"}


def test_a_slip_needs_every_reader_of_the_input():
    net = build.Net()
    x = net.input("x", net.normal(1, 3, 8, 8))
    model, feed = net.done(net.Add("y", net.conv("left", x, 3, 8), net.conv("right", x, 3, 8)))
    swapped = workbench.record(model, feeding(lambda x: x[:, ::-1]), feed)
    assert sides(workbench.compare(model, swapped)) == [("host", "input")]
    assert sides(workbench.compare(model, fakes.faulty({"left": lambda _: swapped["left"]}), feed)) == [
        ("device", "unknown")
    ]


def test_a_slip_does_not_hide_a_fault_of_the_device():
    device = feeding(lambda x: x[:, ::-1], fakes.faulty({"conv3": fakes.scaled(2)}))
    assert sorted(sides(workbench.compare(MODEL, device, FEED))) == [("device", "scale"), ("host", "input")]


@pytest.mark.parametrize("slip", ["BGR", "swapped outputs", "other weights"])
def test_no_remedy_hides_a_slip(slip):
    with pytest.raises(workbench.WorkbenchError, match="would only hide this"):
        workbench.compare(MODEL, SLIPS[slip][2], FEED).remedy()


def test_the_side_is_stored(tmp_path):
    result = workbench.compare(MODEL, SLIPS["BGR"][2], FEED)
    assert sides(workbench.load(result.save(tmp_path / "result"))) == [("host", "input")]


@pytest.mark.parametrize("order", [("boxes", "scores"), ("scores", "boxes")])
def test_numbered_files_in_another_order_get_a_note(order, tmp_path):
    outputs = fakes.plain(MODEL, FEED)
    for number, name in enumerate(order):
        outputs[name].tofile(tmp_path / f"output_{number}.bin")
    result = workbench.compare(MODEL, tmp_path, FEED)
    assert result.ok and ("output_0.bin is output 1, 'scores'" in str(result)) == (order[0] == "scores")


def blamed(result):
    return {finding.side for finding in result.findings}


def test_an_operand_that_is_left_out_is_no_division_by_255():
    net = build.Net()
    total = net.Add("total", net.input("a", net.normal(1, 3, 6, 6)), net.input("b", net.normal(1, 3, 6, 6)))
    model, feed = net.done(total)
    for store in np.asarray, fakes.storing("bfloat16"):
        assert blamed(workbench.compare(model, {"total": store(feed["a"])}, feed)) == {"device"}


def test_audio_that_is_far_too_quiet_is_not_called_normalized():
    net = build.Net()
    x = net.input("wave", net.normal(1, 1, 400, scale=9000))
    model, feed = net.done(net.Conv("bands", x, net.normal(8, 1, 40, scale=0.1), net.normal(8), strides=[20]))
    result = workbench.compare(model, lambda m, given: fakes.plain(m, {"wave": given["wave"] / 32768}), feed)
    assert not result.ok and "127.5" not in str(result)


def test_an_overflow_is_not_put_down_to_the_host():
    net = build.Net()
    model, feed = net.done(net.conv("conv", net.input("x", abs(net.normal(1, 3, 8, 8, scale=5e4))), 3, 8))
    with np.errstate(over="ignore"):
        y = fakes.plain(model, feed)["conv"].astype(np.float16).astype(np.float32)
    (finding,) = workbench.compare(model, {"conv": y}, feed, precision="float16").findings
    assert (finding.side, finding.cause) == ("device", "overflow")


def test_a_slip_must_fit_every_output():
    net = build.Net()
    first = net.conv("first", net.input("x", net.normal(1, 3, 8, 8)), 3, 8)
    model, feed = net.done(first, net.Tanh("second", first))
    right, spoiled = fakes.plain(model, feed), fakes.plain(model, {"x": feed["x"][:, ::-1].copy()})
    assert blamed(workbench.compare(model, spoiled, feed)) == {"host"}
    assert blamed(workbench.compare(model, right | {"first": spoiled["first"]}, feed)) == {"device"}


def test_no_host_is_blamed_where_workbench_fed_the_runtime(monkeypatch, tmp_path):
    model, feed = build.cnn()
    run = cpu.CpuSession.run
    monkeypatch.setattr(cpu.CpuSession, "run", lambda self, given: run(self, {"x": given["x"][:, ::-1].copy()}))
    assert blamed(workbench.compare(model, "cpu", feed)) == {"device"}
    assert blamed(workbench.compare(model, workbench.record(model, "cpu", feed).save(tmp_path / "log"))) == {"device"}
