"""Models of random sizes whose host prepares an input otherwise, or misreads an output. The labels are model-labelled.

A case takes a seed, and returns the model, the right feed, and the feed that the host makes. Pillow does the resizing.
"""

import numpy as np
from PIL import Image

from tests import build, fakes
from tests.diagnose.places.moves import FORMATS

BILINEAR, NEAREST = Image.Resampling.BILINEAR, Image.Resampling.NEAREST


def photo(rng):
    """A picture with detail at each scale, and wider than it is high."""
    size = int(rng.integers(190, 260)), int(rng.integers(110, 150))
    layers = (Image.fromarray(rng.integers(256, size=(n, n, 3), dtype=np.uint8)) for n in (3, 6, 14, 40, 110))
    mixed = np.average([layer.resize(size, Image.Resampling.BICUBIC) for layer in layers], 0, [4, 4, 3, 1.5, 1])
    return Image.fromarray((128 + 2 * (mixed - 128)).clip(0, 255).astype(np.uint8))


def stretched(image, side, resampling=BILINEAR):
    return image.resize((side, side), resampling)


def letterboxed(image, side, colour=114, is_centred=True):
    boxed, height = Image.new("RGB", (side, side), (colour,) * 3), side * image.height // image.width
    boxed.paste(image.resize((side, height), BILINEAR), (0, (side - height) // 2 * is_centred))
    return boxed


def cropped(image, side):
    margin = (image.width - image.height) // 2
    return stretched(image.crop((margin, 0, margin + image.height, image.height)), side)


def detector(seed, x):
    net = build.Net(seed)
    stride, kernel = (int(net.rng.choice(options)) for options in ([1, 2], [3, 5]))
    width = int(net.rng.choice([8, 12])) * stride**2
    y = net.Relu("relu1", net.conv("conv1", net.input("x", x), 3, width, kernel, strides=[stride] * 2))
    y = net.Relu("relu2", net.conv("conv2", y, width, 12, strides=[2, 2]))
    return net.done(net.conv("boxes", y, 12, 10, 1))


def picture_case(right, wrong):
    def case(seed):
        rng = np.random.default_rng(seed)
        image, side = photo(rng), int(rng.choice([36, 44, 52, 60]))
        given, made = (np.moveaxis(np.float32(f(image, side)) / 255, -1, 0)[None].copy() for f in (right, wrong))
        return *detector(seed, given), {"x": made}

    return case


def sound_case(right, wrong):
    def case(seed):
        net = build.Net(seed)
        count, tones = int(net.rng.choice([800, 1200])), net.rng.uniform(0.02, 0.2, (5, 1))
        given, made = (
            np.float32(np.sin(tones * np.arange(count) * f[1]).mean(0) * f[0])[None, None] for f in (right, wrong)
        )
        bands = net.Conv("conv1", net.input("x", given), net.normal(24, 1, 32, scale=0.2), strides=[8])
        logs = net.Log("logs", net.Add("floored", net.Mul("power", bands, bands), 1e-3))
        return *net.done(net.Conv("out", logs, net.normal(6, 24, 3, scale=0.1))), {"x": made}

    return case


# By name: some words of the evidence, and the case.
OTHER_INPUTS = {
    "stretched": ("stretched, and not letterboxed", picture_case(letterboxed, stretched)),
    "letterboxed": ("letterboxed, and not stretched", picture_case(stretched, letterboxed)),
    "cropped": ("is cropped", picture_case(stretched, cropped)),
    "not cropped": ("cropped less", picture_case(cropped, stretched)),
    "in the corner": ("border", picture_case(letterboxed, lambda *given: letterboxed(*given, is_centred=False))),
    "white border": ("border of", picture_case(letterboxed, lambda *given: letterboxed(*given, colour=255))),
    "nearest": ("resampling", picture_case(stretched, lambda *given: stretched(*given, NEAREST))),
    "bicubic": ("resampling", picture_case(stretched, lambda *given: stretched(*given, Image.Resampling.BICUBIC))),
    "upside down": (
        "upside",
        picture_case(stretched, lambda *given: stretched(*given).transpose(Image.FLIP_TOP_BOTTOM)),
    ),
    "too loud": ("16-bit PCM", sound_case((1, 1), (32768, 1))),
    "too quiet": ("16-bit PCM", sound_case((32768, 1), (1, 1))),
    "sample rate": ("sample rate", sound_case((1, 1), (1, 1 / 2))),
}


def host(made, device=fakes.plain):
    """A right device, behind a host that feeds it `made`."""
    return lambda model, _: device(model, made)


def read_as(change):
    """A case in which the device keeps its output in another format, and the host reads it as dense."""

    def case(seed):
        model, feed, _ = OTHER_INPUTS["stretched"][1](seed)
        return model, feed, lambda *given: {n: change(x) if n == "boxes" else x for n, x in fakes.plain(*given).items()}

    return case


MISREAD_OUTPUTS = {name: (words, read_as(change)) for name, (words, change) in FORMATS.items()}


def on_input(change):
    """The first kernel reads its input through `change`, which no host would do."""
    return lambda feed: host({"x": np.float32(change(feed["x"]))})


def on_output(name, change):
    return lambda _: fakes.faulty({name: lambda x: np.ascontiguousarray(change(x), x.dtype)})


def without_a_row(x):
    return x * (np.arange(x.shape[2]) != x.shape[2] // 2)[:, None]


DAMAGES = {
    "noise": fakes.garbled,
    "one value": fakes.one_element,
    "shifted": lambda x: np.roll(x, 1, 3),
    "mirrored": lambda x: x[..., ::-1],
    "blurred": lambda x: (x + np.roll(x, 1, 2)) / 2,
    "two channels": lambda x: x[:, [1, 0, *range(2, x.shape[1])]],
    "a lost row": without_a_row,
    "an offset": lambda x: x + 0.3,
    "in steps": lambda x: np.round(x * 8) / 8,
}
# Faults of the first and the last kernel. Each takes the right feed, and returns the device.
NEAR_THE_HOST = {
    **{f"{layer}: {name}": on_output(layer, f) for layer in ("conv1", "boxes") for name, f in DAMAGES.items()},
    "reads 4 bits": on_input(lambda x: np.round(x * 15) / 15),
    "reads clamped": on_input(lambda x: x.clip(max=0.6)),
    "loses a row": on_input(without_a_row),
    "reads shifted": on_input(lambda x: np.roll(x, 1, 3)),
}
