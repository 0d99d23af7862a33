"""Files that fit no tensor may be left out, but a dump that is left out from some layer on cannot pass."""

from functools import cache

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.fakes import garbled
from tests.judge.verdicts import causes, faults
from tests.quantization.recovery.tools import changed, log_of, quantize

LAYERS = 8


@cache
def built():
    """Convolutions whose names have slashes, as PyTorch's exporter writes them."""
    net = Net()
    x = net.input("x", net.normal(1, 8, 12, 12))
    for at in range(LAYERS):
        x = net.conv(f"/block{at}/Conv", x, 8, 8)
    return net.done(x)


@cache
def tensors(*change):
    model, feed = built()
    return log_of(quantize(changed(model, *change) if change else model, [feed]), feed)


def nameless(arrays):
    return {f"blob{at}": x for at, x in enumerate(arrays)}


def compare(folder, arrays):
    np.savez(folder / "dump.npz", **arrays)
    return workbench.compare(built()[0], folder / "dump.npz", built()[1])


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize("change", [(), ("/block3/Conv", "wrong pads")], ids=["healthy", "faulty"])
def test_a_wrong_array_and_those_after_it_are_matched(change, has_names, tmp_path):
    named = {f"{name}_Conv": x for name, x in tensors(*change).items()}
    result = compare(tmp_path, named if has_names else nameless(named.values()))
    assert causes(result) == ([(change[:1], "fault", "padding")] if change else []) and "Left out" not in str(result)


@pytest.mark.parametrize("damage", [garbled, np.zeros_like])
@pytest.mark.parametrize("end", [LAYERS - 1, LAYERS])
def test_arrays_that_fit_nothing_from_some_layer_on_are_a_fault_there(damage, end, tmp_path):
    right = list(tensors().values())
    last = [x[:, ::-1] * np.float32(0.15) + x for x in right[end:]]
    result = compare(tmp_path, nameless([*right[:3], *map(damage, right[3:end]), *last]))
    assert "/block3/Conv" in faults(result)[0]


def test_the_fault_is_stored_with_the_log(tmp_path):
    right = list(tensors().values())
    np.savez(tmp_path / "dump.npz", **nameless([*right[:3], *map(garbled, right[3:])]))
    path = workbench.read_log(tmp_path / "dump.npz", *built()).save(tmp_path / "log")
    result = workbench.compare(built()[0], path)
    assert faults(result) == [("/block3/Conv",)] and "does not follow the model from '/block3/Conv' on" in str(result)


def test_many_arrays_that_fit_nothing_are_a_doubt(tmp_path):
    result = compare(
        tmp_path, nameless(garbled(x) if at in (1, 3, 5) else x for at, x in enumerate(tensors().values()))
    )
    assert str(result).startswith("INCONCLUSIVE") and "3 files have the sizes of tensors that are missing" in str(
        result
    )


def test_a_tensor_with_another_scale_is_a_doubt(tmp_path):
    result = compare(tmp_path, nameless(x / 2 if at == 4 else x for at, x in enumerate(tensors().values())))
    assert str(result).startswith("INCONCLUSIVE") and "holds '/block4/Conv' with another scale" in str(result)


def test_copies_are_no_doubt(tmp_path):
    result = compare(tmp_path, nameless([*tensors().values(), *tensors().values()]))
    assert str(result).startswith("OK")


def test_the_first_layer_is_replayed_on_the_quantized_input_of_the_dump(tmp_path):
    model, feed = built()
    quantized = quantize(model, [{"x": feed["x"].clip(-2.8, 2.8)}])
    own = workbench.record(quantized, "cpu", feed)["x_QuantizeLinear_Output"].astype(np.float32)
    zero = own[np.unravel_index(abs(feed["x"]).argmin(), own.shape)]
    result = compare(tmp_path, {"input_si8": (own - zero) * np.float32(5.6 / 255), **log_of(quantized, feed)})
    assert not result.findings and "weaker" not in str(result)


def test_a_text_file_that_stops_in_its_last_number_is_truncated(tmp_path):
    for at, x in enumerate(tensors().values()):
        np.savetxt(tmp_path / f"{at}.txt", x.ravel())
    (file := tmp_path / "4.txt").write_text(file.read_text()[:-6])
    with pytest.raises(workbench.WorkbenchError, match=r"4\.txt is truncated"):
        workbench.compare(built()[0], tmp_path, built()[1])


def test_a_dequantized_tensor_with_a_scale_for_each_channel_is_left_out(tmp_path):
    net, scale, zero = Net(), np.float32([0.02, 0.03, 0.04]), np.zeros(3, np.int8)
    codes = net.QuantizeLinear("codes", net.input("x", net.normal(1, 3, 8, 8)), scale, zero)
    model, feed = net.done(net.conv("conv", net.DequantizeLinear("real", codes, scale, zero), 3, 4))
    log = workbench.record(model, "cpu", feed)
    np.save(tmp_path / "codes.npy", log["codes"] * scale[:, None, None])
    np.save(tmp_path / "conv.npy", log["conv"])
    result = workbench.compare(model, tmp_path, feed)
    assert result.ok and "Left out of the dump: 'codes.npy'" in str(result)
