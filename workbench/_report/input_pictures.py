"""Pictures of the given input, and of the one that the device had."""

import base64
import io

import numpy as np
from PIL import Image

SIDE, WAVE_HEIGHT, MIN_WAVE = 192, 96, 64


def input_pictures(given: np.ndarray, other: np.ndarray) -> tuple[str, ...]:
    """Return both inputs as JPEGs in base64, each over its own range, or nothing if they cannot be drawn."""
    images = [_image(x) for x in (given, other) if x.dtype.kind not in "Oc" and x.size >= MIN_WAVE]
    return tuple(map(_encoded, images)) if len(images) == 2 else ()


def _image(x: np.ndarray) -> Image.Image:
    """Draw the first item of a batch: in colour, as a grey map or, if it has one long axis, as a wave."""
    x = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0).squeeze()
    levels = (x - x.min()) / (np.ptp(x) or 1)
    while levels.ndim > 3 or (levels.ndim == 3 and {3, 4}.isdisjoint(levels.shape[::2])):
        levels = levels[0]
    if levels.ndim == 3:
        levels = (np.moveaxis(levels, 0, -1) if len(levels) in (3, 4) else levels)[..., :3]
    if levels.ndim == 1:
        starts, heights = np.arange(SIDE) * levels.size // SIDE, np.linspace(1, 0, WAVE_HEIGHT)[:, None]
        low, high = (end.reduceat(levels, starts) for end in (np.minimum, np.maximum))
        levels = (heights < low - 1 / WAVE_HEIGHT) | (heights > high + 1 / WAVE_HEIGHT)
    image = Image.fromarray((255 * levels).astype(np.uint8))
    width, height = (max(side * SIDE // max(image.size), 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.BOX)


def _encoded(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
