"""The summary leads with what decides, shows each note that limits the verdict, and keeps the rest in `details`."""

import tarfile

import numpy as np
import pytest

import workbench
from tests import build, fakes
from tests.model.models import chain
from tests.vendors.make_data import DATA


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    with tarfile.open(DATA / "aimet.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("dumps"), filter="data")
    return workbench.compare(DATA / "model.onnx", folder / "healthy", DATA / "inputs.npz")


def test_a_healthy_dump_leads_with_the_verdict_the_accuracy_its_limit_and_the_next_step(dump):
    lines = str(dump).splitlines()
    assert [line[:10] for line in lines[:4]] == ["OK: vendor", "Usable: ag", "The pass r", "What to do"]
    assert len(lines) <= 7 and "Not checked: untapped run." in lines[-1]


def test_details_has_every_note_and_survives_a_save(dump, tmp_path):
    loaded = workbench.load(dump.save(tmp_path / "result"))
    assert "Matched" in dump.details and "Matched" not in str(dump) and "result.details" not in dump.details
    assert (str(loaded), loaded.details) == (str(dump), dump.details)


def test_an_assumption_is_never_left_out():
    assert "Note: No inputs were given" in str(workbench.compare(chain(), "cpu"))


def test_a_dequantized_log_is_said_to_be_in_int8_everywhere(dump, tmp_path):
    assert " in int8: " in str(dump) and workbench.summary([dump]).precision.tolist() == ["int8"]
    assert "<dt>Precision</dt><dd>int8<" in dump.to_html(tmp_path / "report.html").read_text("utf-8")


def test_a_score_comes_with_the_score_that_would_be_too_much():
    net = build.Net()
    model, feed = net.done(net.Add("sum", net.input("x", net.normal(16, 16)), net.input("y", net.normal(16, 16))))
    result = workbench.compare(
        model, fakes.faulty({"sum": lambda x: x * (1 + np.float32(1e-5) * np.sign(np.roll(x, 1)))}), feed
    )
    assert result.layers[["status", "ok_ratio", "fault_ratio"]].values.tolist() == [["imprecise", 16, 1024]]
    assert "(rounding explains up to 16 times)" in str(result)
    assert "up to 16 is rounding, and above 1,024 is a fault" in result["sum"]._repr_html_()
