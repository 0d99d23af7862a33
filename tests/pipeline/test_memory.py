"""A memory budget changes where tensors are kept, and no verdict."""

import gc
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import workbench
from tests import build, fakes
from tests.diagnose.fusing import Fusing, deep
from tests.pipeline.sets import rare_fault, samples
from workbench._cli.main import main

FAULTY = fakes.faulty({"conv2": fakes.garbled, "gemm": fakes.scaled(0.5)})


def assert_same(model, device, inputs, memory, **options):
    roomy = workbench.compare(model, device, inputs, **options)
    tight = workbench.compare(model, device, inputs, memory=memory, **options)
    pd.testing.assert_frame_equal(tight.layers, roomy.layers, check_exact=True)
    pd.testing.assert_frame_equal(tight.samples, roomy.samples, check_exact=True)
    assert list(map(facts, tight.findings)) == list(map(facts, roomy.findings))
    return tight


def facts(finding):
    return finding.layers, finding.severity, finding.cause, finding.evidence, finding.sample


def open_files(folder):
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return [path for path in found if path.startswith(str(folder))]


@pytest.mark.parametrize("memory", [0, "100kB"])
@pytest.mark.parametrize("device", [fakes.plain, FAULTY], ids=["healthy", "faulty"])
def test_a_live_device_gets_the_same_verdict(device, memory):
    model, feed = build.cnn()
    assert assert_same(model, device, feed, memory).ok == (device is not FAULTY)


@pytest.mark.parametrize("device", ["cpu", FAULTY], ids=["healthy", "faulty"])
def test_a_stored_log_gets_the_same_verdict(device, tmp_path):
    model, feed = build.cnn()
    path = workbench.record(model, device, feed).save(tmp_path / "board.log")
    assert assert_same(model, path, None, 1).ok == (device is not FAULTY)


@pytest.mark.parametrize(
    ("built", "device"),
    [
        (build.encoder, "cpu"),
        (build.lstm, "cpu"),
        (lambda: build.quantized(build.cnn()), "vsi-sim"),
        (lambda: deep(6), Fusing(("dense3", "tanh3"))),
    ],
    ids=["encoder", "lstm", "quantized", "fusion"],
)
def test_other_models_get_the_same_verdict(built, device):
    model, feed = built()
    assert_same(model, device, feed, "1KiB")


@pytest.mark.parametrize(("dtype", "device"), [(np.float32, "cpu"), (np.float16, FAULTY)], ids=["cpu", "float16"])
def test_a_device_that_picks_other_kernels_at_a_cut_gets_the_same_statuses(dtype, device):
    model, feed = build.cnn(dtype=dtype)
    roomy, tight = (workbench.compare(model, device, feed, memory=memory) for memory in (None, 0))
    assert list(tight.layers.status) == list(roomy.layers.status)
    assert [facts(finding)[:3] for finding in tight.findings] == [facts(finding)[:3] for finding in roomy.findings]


def test_a_data_set_and_some_taps_get_the_same_verdict():
    model, _ = build.cnn(size=6)
    result = assert_same(model, rare_fault, list(samples(4, odd=2)), 4000, layers=["conv2", "add", "flatten"])
    assert [finding.sample for finding in result.findings] == [2]


def test_no_run_of_the_device_gives_more_than_a_quarter_of_the_budget():
    model, feed = build.cnn()
    sizes = []

    def device(given, feed):
        outputs = fakes.plain(given, feed)
        sizes.append(sum(value.nbytes for value in outputs.values()))
        return outputs

    assert "ran in parts" in str(workbench.compare(model, device, feed, memory=80_000))
    assert 10_000 < max(sizes) <= 20_000


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_spilled_files_have_no_name_and_go_with_the_result(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, feed = build.cnn()
    result = workbench.compare(model, FAULTY, feed, memory=0)
    assert open_files(tmp_path)
    assert not list(tmp_path.iterdir())
    del result
    gc.collect()
    assert not open_files(tmp_path)


def test_a_folder_that_takes_no_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(workbench.WorkbenchError, match=r"Cannot spill tensors to .*gone"):
        workbench.compare("digits", "cpu", memory=0)


@pytest.mark.parametrize("memory", ["lots", "4 GB of it", -1, True, [4]])
def test_a_budget_that_is_no_size_is_refused(memory):
    with pytest.raises(workbench.WorkbenchError, match="memory= is a number of bytes"):
        workbench.compare("digits", "cpu", memory=memory)


def test_the_command_takes_a_budget(capsys):
    assert main(["compare", "digits", "cpu", "--memory", "1kB"]) == 0
    assert "ran in parts" in capsys.readouterr().out
