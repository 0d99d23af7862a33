"""`rknn-sim`, on Rockchip's real toolkit."""

from importlib.util import find_spec

import numpy as np
import pytest

import workbench
from tests import rknn, zoo
from tests.judge.verdicts import faults
from tests.quantization.recovery.tools import changed, quantize
from workbench._cli.main import main

MODEL, FEEDS = zoo.mobile()


@rknn.toolkit
def test_it_quantizes_on_the_inputs_and_is_called_a_simulator():
    result = workbench.compare(MODEL, "rknn-sim", FEEDS, python=rknn.PYTHON, target="rk3566", quantized_method="layer")
    assert not result.findings and len(result.samples) == len(FEEDS)
    assert "rknn-sim (simulator)" in str(result) and "int8, weights by tensor" in str(result)
    assert result.quantization.sqnr_db.min() < 40
    with pytest.raises(workbench.WorkbenchError, match="quantizes each model anew"):
        result.remedy()


@rknn.toolkit
def test_without_quantization_it_needs_no_inputs_and_computes_in_float16():
    result = workbench.compare(MODEL, workbench.device("rknn-sim", python=rknn.PYTHON, do_quantization=False))
    assert not result.findings and "at float16" in str(result) and result.quantized_model is None


@rknn.toolkit
def test_raw_pixels_and_a_calibration_set_of_their_own():
    raw = [{"x": np.rint(feed["x"] * 50 + 128).clip(0, 255)} for feed in FEEDS]
    settings = {"mean_values": [[128] * 3], "std_values": [[50] * 3]}
    result = workbench.compare(MODEL, "rknn-sim", raw[:2], calibration=raw, python=rknn.PYTHON, **settings)
    assert not result.findings and "normalized the inputs" in str(result) and len(result.samples) == 2


@rknn.toolkit
def test_its_log_can_be_stored_and_judged_later(tmp_path):
    log = workbench.record(changed(MODEL, "b_leaky", "wrong slope"), "rknn-sim", FEEDS[:2], python=rknn.PYTHON)
    assert "rknn-toolkit2" in log.origin.runtime and log.origin.simulator
    assert faults(workbench.compare(MODEL, log.save(tmp_path / "run.log"))) == [("b_leaky",)]


@rknn.toolkit
def test_the_command_line_spells_its_settings(capsys):
    options = ["--python", rknn.PYTHON, "--option", "do_quantization=False", "--option", "optimization_level=2"]
    assert main(["compare", "digits", "rknn-sim", *options]) == 0
    assert "at float16" in capsys.readouterr().out


@rknn.toolkit
@pytest.mark.parametrize(
    ("options", "words"),
    [({"quantised_method": "layer"}, "no setting 'quantised_method'.*quantized_method"), ({"target": "rk1"}, "'rk1'")],
)
def test_a_wrong_setting_is_named(options, words):
    with pytest.raises(workbench.WorkbenchError, match=words) as caught:
        workbench.compare(MODEL, "rknn-sim", FEEDS, python=rknn.PYTHON, **options)
    assert "Traceback" not in str(caught.value).splitlines()[0]


@rknn.toolkit
def test_the_toolkit_says_that_its_simulator_analyses_no_quantized_model():
    with pytest.raises(workbench.WorkbenchError, match="QAT model need set 'target'"):
        workbench.compare(quantize(MODEL, FEEDS), "rknn-sim", FEEDS, python=rknn.PYTHON)


def test_quantizing_needs_real_inputs():
    with pytest.raises(workbench.WorkbenchError, match="must be calibrated"):
        workbench.compare(MODEL, "rknn-sim")


def test_without_the_toolkit_the_error_says_how_to_get_it():
    assert not find_spec("rknn"), "the toolkit cannot be installed beside Workbench"
    with pytest.raises(workbench.WorkbenchError, match=r"not available.*a Python of its own"):
        workbench.compare(MODEL, "rknn-sim", FEEDS)
