import numpy as np
import pytest
from PIL import Image

import workbench
from tests.build import Net

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)


def seen(inputs, shape=(1, 3, 4, 6), dtype=np.float32, **options):
    """The arrays that a device is fed."""
    net, fed = Net(), []
    model, _ = net.done(net.Identity("y", net.input("x", np.zeros(shape, dtype))))
    workbench.record(model, lambda _, feed: fed.append(feed["x"]) or {"y": feed["x"]}, inputs, **options)
    return np.concatenate(fed)


@pytest.mark.filterwarnings("error")
def test_a_folder_gives_its_pictures_in_name_order_and_nothing_else(tmp_path):
    (tmp_path / "g.png").mkdir()
    (tmp_path / ".thumbnails").mkdir()
    colour = Image.new("RGB", (9, 9), (10, 10, 10))
    colour.save(tmp_path / "a.JPG")
    colour.save(tmp_path / ".thumbnails/a.png")
    Image.new("L", (3, 20), 20).save(tmp_path / "b.jpeg")
    Image.new("RGBA", (6, 4), (30, 30, 30, 255)).save(tmp_path / "c.PNG")
    Image.new("RGB", (6, 4), (40, 40, 40)).quantize().save(tmp_path / "d.png", transparency=b"\xfe")
    Image.new("I;16", (6, 4), 50 * 257).save(tmp_path / "e.png")
    Image.new("CMYK", (6, 4), (0, 0, 0, 195)).save(tmp_path / "f.jpg")
    Image.new("L", (6, 4), 70).save(tmp_path / "g.png/inside.bmp")
    for stray in "labels.txt", "._a.JPG", ".DS_Store":
        (tmp_path / stray).write_text("no picture")
    assert 255 * seen(tmp_path).mean((1, 2, 3)) == pytest.approx(range(10, 80, 10), abs=1)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.rotate(90, expand=True).save(tmp_path / "photo.png", exif=exif)
    assert (seen(tmp_path, (1, 4, 6, 3), np.uint8) == PIXELS).all()


def test_a_picture_takes_the_layout_that_the_model_has():
    assert seen(PICTURE)[0] == pytest.approx(PIXELS.transpose(2, 0, 1) / 255)
    assert seen([PICTURE], (1, 1, 4, 6))[0, 0] == pytest.approx(np.asarray(PICTURE.convert("L")) / 255)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x[None], lambda x: {"x": x}])
def test_preprocess_gets_rgb_and_need_not_mind_the_batch_or_the_float_type(wrap):
    fed = seen(PICTURE.convert("RGBA"), preprocess=lambda image: wrap(np.asarray(image).transpose(2, 0, 1) - 0.5))
    assert (fed == PIXELS.transpose(2, 0, 1) - 0.5).all()


@pytest.mark.parametrize("device", ["vsi-sim", "dpu-sim"])
def test_pictures_calibrate_and_the_summary_owns_up_to_a_guessed_scaling(device, tmp_path):
    net = Net()
    model, _ = net.done(net.conv("conv", net.input("x", net.normal(1, 3, 4, 6)), 3, 4))
    PICTURE.save(tmp_path / "a.jpg")
    for inputs in tmp_path, str(tmp_path), tmp_path.glob("*.jpg"):
        assert "No preprocess=" in str(workbench.compare(model, device, inputs))
    result = workbench.compare(model, device, tmp_path, preprocess=lambda x: np.moveaxis(np.asarray(x) / 9, 2, 0))
    assert result.ok and "preprocess" not in str(result)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_corrupt_picture_is_named(suffix, kept, tmp_path):
    path = tmp_path / f"broken.{suffix}"
    PICTURE.resize((99, 99)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(workbench.WorkbenchError, match=path.name):
        seen(tmp_path)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(workbench.WorkbenchError, match="holds no picture"):
        seen(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1, 72)}, "Pass preprocess="),
        ({"preprocess": "imagenet"}, "is a function"),
        ({"preprocess": lambda image: image / 255}, "raised TypeError"),
        ({"preprocess": lambda image: np.asarray(image) / 255}, "transpose"),
        ({"preprocess": lambda image: None}, "'x'"),
    ],
)
def test_a_missing_or_wrong_preprocess_is_explained(options, message):
    with pytest.raises(workbench.WorkbenchError, match=message):
        seen(PICTURE, **options)
