"""Which files of an RKNN snapshot are read, and under which names."""

import shutil

import numpy as np
import pytest

import workbench
from tests.build import Net
from tests.judge.verdicts import faults
from tests.logs.dumps import writers as w
from workbench._core.profile import ROCKCHIP, DeviceProfile
from workbench._logs.dumps.scan import scan

OFFSETS = {"runtime": 0.0, "simulator": 2.0**-10, "golden": 2.0**-9}


@pytest.fixture(scope="module")
def run():
    net = Net()
    return w.Run(net.done(net.Relu("/a/relu:0", net.conv("/a/conv:0", net.input("x", net.normal(1, 3, 4, 4)), 3, 5))))


def snapshot(folder, run, runs=("simulator", "golden")):
    for name, array in run.tensors.items():
        for kind in runs:
            w.put(folder / f"{kind}/npy/{w.mangled(name)}.npy", w.npy_bytes(array + OFFSETS[kind]))
            w.put(folder / f"{kind}/{w.mangled(name)}.txt", w.lines(array + OFFSETS[kind], "%.9g"))
    rows = "".join(f"{name:30}{w.mangled(name)}.txt    \n" for name in run.tensors)
    w.put(folder / "map_name_to_file.txt", f"layer_name     file_name\n{'-' * 50}\n{rows}".encode())
    w.put(folder / "error_analysis.txt", b"# simulator_error: ...\n")


def read(path, run, kind, **options):
    log = workbench.read_log(path, run.model, run.feed, **options)
    np.testing.assert_equal(dict(log), {name: array + OFFSETS[kind] for name, array in run.tensors.items()})
    assert log.origin.simulator == (kind == "simulator")
    return " ".join(log.origin.notes)


@pytest.mark.parametrize("runs", [("simulator", "golden"), ("runtime", "simulator", "golden")])
@pytest.mark.parametrize("part", ["", "snapshot"])
def test_only_the_npy_files_of_the_foremost_run_are_opened(runs, part, run, tmp_path):
    snapshot(tmp_path / "snapshot", run, runs)
    for path in tmp_path.glob("snapshot/*/**/*.*"):
        if path.parts[-3:-1] != (runs[0], "npy"):
            path.write_bytes(b"\xff")
    notes = read(tmp_path / part, run, runs[0])
    assert "Left out" not in notes and "golden" not in notes


def test_text_is_read_where_there_is_no_npy_even_if_golden_has_some(run, tmp_path):
    snapshot(tmp_path, run)
    shutil.rmtree(tmp_path / "simulator/npy")
    read(tmp_path, run, "simulator")


def test_mapping_may_leave_a_run_out_and_never_brings_golden_in(run, tmp_path):
    snapshot(tmp_path, run, tuple(OFFSETS))
    read(tmp_path, run, "simulator", mapping={"runtime/*": None, "*conv*": "/a/conv:0"})


@pytest.mark.parametrize("part", ["golden", "golden/npy"])
def test_golden_alone_is_called_the_toolkits_reference(part, run, tmp_path):
    snapshot(tmp_path, run)
    read(tmp_path / part, run, "golden")
    [concern] = workbench.read_log(tmp_path / part, run.model, run.feed).origin.concerns
    assert concern.severity == "doubt" and "RKNN's own float reference" in concern.text


@pytest.mark.parametrize("part", ["", "simulator/npy"])
def test_the_index_gives_the_true_names(part, run, tmp_path):
    snapshot(tmp_path, run)
    entries = [(e.name, e.verbatim, e.profile.dumps, e.order) for e in scan(tmp_path / part) if e.size]
    assert entries == [("/a/conv:0", True, True, None), ("/a/relu:0", True, True, None)]


@pytest.mark.parametrize("folder", ["board", "runtime", "simulator", "golden", "runtime/npy"])
@pytest.mark.parametrize("name", ["relu1", "conv2"])
def test_one_halved_file_is_a_fault_in_a_folder_of_any_name(name, folder, tmp_path):
    healthy = w.Run(w.float_cnn())
    for tensor, value in healthy.tensors.items():
        w.put(tmp_path / folder / f"{tensor}.npy", w.npy_bytes(value / 2 if tensor == name else value))
    assert faults(healthy.compare(tmp_path / folder)) == [(name,)]


@pytest.mark.parametrize("folder", OFFSETS)
def test_a_folders_name_alone_makes_no_snapshot(folder, run, tmp_path):
    w.npy(tmp_path / folder, run)
    origin = workbench.read_log(tmp_path / folder, run.model, run.feed).origin
    assert (origin.profile, origin.simulator) == (DeviceProfile(), False) and "RKNN" not in str(origin.notes)


@pytest.mark.parametrize("lost", ["simulator/npy", "map_name_to_file.txt error_analysis.txt"])
def test_an_index_or_a_folder_of_npy_files_makes_a_snapshot(lost, run, tmp_path):
    snapshot(tmp_path, run)
    for path in map(tmp_path.joinpath, lost.split()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert workbench.read_log(tmp_path / "simulator", run.model, run.feed).origin.profile == ROCKCHIP
