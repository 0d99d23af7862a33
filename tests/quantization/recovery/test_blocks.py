"""Devices whose weights have a scale for each block, made with ONNX Runtime's real quantizer."""

import json
from dataclasses import replace
from functools import cache
from itertools import pairwise

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import workbench
from tests import zoo
from tests.build import Net, cnn, encoder
from tests.fakes import faulty, garbled, narrow, plain, storing
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed, in_blocks, log_of, quantize
from workbench._core.profile import DeviceProfile, WeightScheme
from workbench._logs.log import Log
from workbench._quantization.recovery.units import UnitFitter


@cache
def layers(count=4, dtype=np.float32):
    """Dense layers whose weights were trained in `dtype`. The first is the smallest."""
    net, widths = Net(opset=17), [136, 72, 200, 264, 96][: count + 1]
    x = net.input("x", net.normal(1, 12, widths[0]))
    for at, shape in enumerate(pairwise(widths)):
        weights = net.normal(*shape, scale=shape[0] ** -0.5).astype(dtype).astype(np.float32)
        x = net.Tanh(f"tanh{at}", net.MatMul(f"product{at}", x, weights))
    return net.done(x)


def compare(built, device=plain, **options):
    model, feed = built
    return workbench.compare(model, lambda model, feed: device(in_blocks(model, **options), feed), feed)


def with_weights(model, change):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in (tensor for tensor in model.graph.initializer if len(tensor.dims) > 1):
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
    return model


def by_rows(block, steps, axis=0):
    """Returns a symmetric quantizer for each `block` indices of an axis. It gives the weights and their scales."""

    def run(x):
        parts = np.split(x, range(block, x.shape[axis], block), axis)
        scales = [abs(part).max((axis, *range(2, x.ndim)), keepdims=True) / np.float32(steps) for part in parts]
        rounded = [np.rint(part / scale) * scale for part, scale in zip(parts, scales, strict=True)]
        return np.concatenate(rounded, axis), np.concatenate(scales, axis)

    return run


def recorded(built, quantizer, *schemes):
    model, feed = built
    log = workbench.record(model, lambda model, feed: plain(with_weights(model, lambda x: quantizer(x)[0]), feed), feed)
    return Log(log.samples, replace(log.origin, profile=DeviceProfile(weights=schemes)))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 64), (4, 128), (8, 32), (8, 128)])
def test_a_right_device_passes_and_its_model_is_recovered(bits, block, symmetric):
    (model, feed), form = layers(), "signed scale" if symmetric else "asymmetric"
    result = compare(layers(), bits=bits, block=block, symmetric=symmetric)
    assert set(result.layers.status) == {"ok"} and not result.findings
    assert f"weights in blocks of {block} ({bits} bits, {form})" in str(result) and "weaker" not in str(result)
    onnx.checker.check_model(result.quantized_model, full_check=True)
    theirs = plain(in_blocks(model, bits, block, symmetric), feed)["tanh3"]
    np.testing.assert_allclose(plain(result.quantized_model, feed)["tanh3"], theirs, atol=1e-5)


@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_weights_with_many_ties_pass_however_those_are_rounded(form):
    result = compare(layers(dtype=ml_dtypes.bfloat16), form=form)
    assert not result.findings and "in blocks of 32" in str(result)


@pytest.mark.parametrize("layer", range(4))
@pytest.mark.parametrize(("damage", "cause"), [(garbled, "unknown"), (lambda x: x * np.float32(0.96), "scale")])
def test_a_fault_is_pinned_even_if_it_is_smaller_than_the_rounding(layer, damage, cause):
    name = f"product{layer}"
    assert causes(compare(layers(), faulty({name: damage}))) == [((name,), "fault", cause)]


def test_a_fault_in_every_product_is_not_taken_for_rounding():
    names = [f"product{layer}" for layer in range(4)]
    result = compare(layers(), faulty(dict.fromkeys(names, lambda x: x * np.float32(0.975))))
    assert sorted(name for found in faults(result) for name in found) == names


@pytest.mark.parametrize("change", [(), ("/0/up/Add", "lost bias")], ids=["healthy", "faulty"])
def test_a_transformer_keeps_its_convolution_and_its_gemm_in_float(change):
    model, feeds = zoo.vit()
    result = workbench.compare(
        model, lambda m, feed: plain(in_blocks(changed(m, *change) if change else m), feed), feeds
    )
    assert causes(result) == ([(change[:1], "fault", "missing-bias")] if change else [])
    assert sum(node.op_type == "DequantizeLinear" for node in result.quantized_model.graph.node) == 12


def test_a_mask_that_fits_float16_does_not_lower_the_precision():
    result = compare(encoder())
    assert not result.findings and "float16" not in str(result)


def test_inputs_that_are_rounded_to_int8_too_are_only_imprecise():
    result = compare(layers(), accuracy_level=4)
    assert result.ok and {found[1:] for found in causes(result)} == {("imprecise", "precision")}


def test_blocks_are_found_between_quantized_tensors():
    model, feed = layers()
    log = log_of(quantize(with_weights(model, lambda x: by_rows(32, 7)(x)[0]), [feed], "int16"), feed)
    result = workbench.compare(model, log, feed)
    assert not result.findings and "int16, weights in blocks of 32 (4 bits, symmetric)" in str(result)


@pytest.mark.parametrize(("count", "bits"), [(4, 3), (1, 5), (4, 12)])
def test_a_declared_scheme_is_recovered_though_the_table_lacks_it(count, bits):
    (model, feed), quantizer = layers(count), by_rows(24, 2 ** (bits - 1) - 1)
    assert workbench.compare(model, recorded(layers(count), quantizer), feed).findings
    result = workbench.compare(model, recorded(layers(count), quantizer, WeightScheme(bits, block=24)), feed)
    assert not result.findings and f"weights in blocks of 24 ({bits} bits, symmetric)" in str(result)


def test_the_block_of_a_convolution_includes_its_whole_kernel():
    model, feed = built = cnn()
    result = workbench.compare(model, recorded(built, by_rows(8, 7, axis=1), WeightScheme(4, block=8)), feed)
    assert not result.findings and "in blocks of 8" in str(result) and "weaker" not in str(result)


def test_a_declared_scheme_excuses_no_device_that_keeps_float_weights():
    model, feed = layers()
    log = workbench.record(model, faulty({"product0": lambda x: x * np.float32(0.96)}), feed)
    log = Log(log.samples, replace(log.origin, profile=DeviceProfile(weights=(WeightScheme(4, block=32),))))
    result = workbench.compare(model, log, feed)
    assert faults(result) == [("product0",)] and result.quantized_model is None


def test_aimets_file_gives_the_scales_of_blocks(tmp_path):
    (model, feed), quantizer = layers(), by_rows(24, 5)
    rows = [
        {"name": tensor.name, "output_dtype": "int4", "axis": 0, "block_size": 24}
        | {"y_scale": quantizer(numpy_helper.to_array(tensor))[1].tolist()}
        for tensor in model.graph.initializer
    ]
    quantized = quantize(with_weights(model, lambda x: quantizer(x)[0]), [feed], "int16")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in quantized.graph.initializer}
    for name in (log := log_of(quantized, feed)):
        scale, zero = (constants[f"{name}_{part}"].item() for part in ("scale", "zero_point"))
        rows.append({"name": name, "output_dtype": "int16", "y_scale": scale, "y_zero_point": zero})
    (file := tmp_path / "model.encodings").write_text(json.dumps({"version": "2.0.0", "encodings": rows}))
    result = workbench.compare(model, log, feed, encodings=file)
    assert not result.findings and "weights in blocks of 24 (4 bits, from the tool's file)" in str(result)


@pytest.mark.parametrize("device", [plain, narrow("float16"), narrow("bfloat16")], ids=["32", "16", "bfloat16"])
def test_no_scheme_is_searched_for_on_a_float_device(device, monkeypatch):
    monkeypatch.delattr(UnitFitter, "fit")
    model, feed = layers()
    assert workbench.compare(model, device, feed).quantized_model is None


@pytest.mark.parametrize("fields", [{"bits": 1}, {"bits": 4, "block": -1}, {"bits": 4, "form": "symetric"}])
def test_a_scheme_that_makes_no_sense_is_refused(fields):
    with pytest.raises(workbench.WorkbenchError, match=r"2 to 16 bits|Did you mean 'symmetric'"):
        WeightScheme(**fields)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_one_tie_that_the_first_sample_hides_raises_no_alarm(precision):
    """The device rounds ties to even. Its outputs hide that in float16, and a zero in the first input does so too."""
    net, quantizer = Net(opset=17), by_rows(32, 7)
    weights = net.normal(256, 512, scale=1 / 16)
    weights[:2, 0] = 7 / 32, 0.5 / 32
    x = net.Tanh("tanh", net.MatMul("first", net.input("x", net.normal(4, 256)), weights))
    model, feed = net.done(net.dense("second", x, 512, 64))
    feeds = [{"x": feed["x"] * (np.arange(256) != 1 if precision == "float32" else 1)}, {"x": net.normal(4, 256)}]
    run = plain if precision == "float32" else faulty(dict.fromkeys(["first", "tanh", "second"], storing(precision)))
    result = workbench.compare(model, lambda m, feed: run(with_weights(m, lambda x: quantizer(x)[0]), feed), feeds)
    assert not result.findings and "in blocks of 32" in str(result) and "weaker" not in str(result)
