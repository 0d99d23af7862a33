"""Folders as users really have them: nothing in them is dropped or misread without a word."""

import numpy as np
import pytest
from PIL import Image

import workbench
from tests.build import Net
from workbench import WorkbenchError
from workbench._inputs import random_inputs

net = Net()
MODEL, FEED = net.done(net.Neg("y", net.input("x", net.normal(1, 3, 8, 8))))
GREY = np.arange(0, 256, 4, dtype=np.uint8).reshape(8, 8)


@pytest.mark.parametrize("other", ["preview.png", "more.npz", "notes.txt"])
def test_the_commonest_kind_of_file_gives_the_samples_and_the_rest_are_named(other, tmp_path):
    for index in range(5):
        np.save(tmp_path / f"{index}.npy", FEED["x"])
    (tmp_path / other).touch()
    result = workbench.compare(MODEL, "cpu", tmp_path)
    assert len(result.samples) == 5 and f"no samples: {other!r}" in str(result)


def test_pictures_of_each_suffix_and_in_linked_folders_are_read_once(tmp_path):
    (folder := tmp_path / "photos").mkdir(), (elsewhere := tmp_path / "elsewhere").mkdir()
    for path in folder / "a.gif", folder / "b.jfif", elsewhere / "c.png":
        Image.fromarray(GREY).save(path)
    for link, target in (folder / "more", elsewhere), (folder / "self", folder), (elsewhere / "back", tmp_path):
        link.symlink_to(target)
    result = workbench.compare(MODEL, "cpu", folder)
    assert list(result.samples.label) == ["a.gif", "b.jfif", "more/c.png"] and "no samples" not in str(result)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("wide.pgm", GREY.astype(np.uint16) * 257),
        ("unit.tif", (GREY / 255).astype(np.float32)),
        ("bytes.tif", GREY.astype(np.float32)),
        ("whole.tif", GREY.astype(np.int32)),
    ],
)
def test_a_picture_of_wide_values_is_the_same_picture(name, pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_allclose(workbench.record(MODEL, "cpu", tmp_path / name).inputs["x"][0, 0], GREY / 255, atol=1e-6)


@pytest.mark.parametrize("odd", [-1, 4000, np.nan])
def test_a_picture_whose_white_is_not_known_is_refused(odd, tmp_path):
    Image.fromarray(np.where(GREY > 100, odd, 0.5).astype(np.float32)).save(tmp_path / "depth.tif")
    with pytest.raises(WorkbenchError, match="not known which is white"):
        workbench.compare(MODEL, "cpu", tmp_path / "depth.tif")


def test_a_lack_of_memory_is_named(monkeypatch):
    monkeypatch.setattr(random_inputs, "_tensor", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(WorkbenchError, match=r"not enough memory \(Unable to allocate"):
        workbench.compare(MODEL, "cpu")
