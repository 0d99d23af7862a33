"""`preprocess=` gets the path of any file that Workbench does not read itself."""

import wave

import numpy as np
import pytest

import workbench
from tests import build


def read(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(64), "<i2") / 32768


@pytest.fixture
def model(tmp_path):
    for number in 2, 10:
        with wave.open(str(tmp_path / f"clip{number}.WAV"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(np.full(64, number * 1024, "<i2").tobytes())
    (tmp_path / "labels.txt").write_text("0\n1\n")
    net = build.Net()
    return net.done(net.Neg("y", net.input("x", net.normal(1, 64))))[0]


def test_sound_files_are_samples_in_a_folder_or_a_list(model, tmp_path):
    for inputs in tmp_path, [tmp_path / "clip2.WAV", str(tmp_path / "clip10.WAV")]:
        log = workbench.record(model, "cpu", inputs, preprocess=read)
        assert [sample.tensors["y"][0, 0] for sample in log.samples] == [-2 / 32, -10 / 32]


def test_the_errors_name_the_file_and_the_way_out(model, tmp_path):
    with pytest.raises(workbench.WorkbenchError, match="pass preprocess="):
        workbench.compare(model, "cpu", tmp_path)
    (tmp_path / "clip3.wav").write_text("no sound")
    with pytest.raises(workbench.WorkbenchError, match=r"clip3\.wav.*gets the file's path"):
        workbench.compare(model, "cpu", tmp_path, preprocess=read)
