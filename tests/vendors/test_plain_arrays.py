"""Verdicts on the saved tensors of real tools that have no format and no profile. make_data.py made them."""

import tarfile

import pytest

import workbench
from tests.judge.verdicts import faults
from tests.vendors.make_data import DATA, PLAIN
from tests.vendors.models import FAULTS


@pytest.fixture
def compare(name, tmp_path):
    with tarfile.open(DATA / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model, inputs = tmp_path / "model.onnx", tmp_path / "inputs.npz"
    return lambda case: workbench.compare(model, next(tmp_path.glob(f"{case}*")), inputs)


@pytest.mark.parametrize("name", PLAIN)
def test_a_healthy_run_has_no_finding_but_for_its_ranges(compare):
    result = compare("healthy")
    assert result.ok and {finding.cause for finding in result.findings} <= {"saturation"}


@pytest.mark.parametrize("name", PLAIN)
def test_a_lost_bias_is_pinned(name, compare):
    [layers] = faults(compare("bias"))
    assert FAULTS[name.partition("-")[2]]["bias"][0] in layers and len(layers) <= 2
