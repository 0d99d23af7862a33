"""Small pictures of samples, for the table of samples."""

import base64
import heapq
import io
from typing import Any

import numpy as np
from PIL import Image

from .._core.values import Value, Values

SIDE, SMALLEST_SIDE = 48, 4
PICTURES = 500


class Album:
    """The pictures of the first samples that it is offered, and of the worst later ones."""

    def __init__(self) -> None:
        self._first: dict[int, str] = {}
        self._worst: list[tuple[Any, int, str]] = []  # a heap

    def add(self, index: int, feed: Values, badness: Any) -> None:
        """Offer a sample. `badness` orders the samples, and is None for one that is fine."""
        if len(self._first) < PICTURES or index in self._first:
            self._first[index] = thumbnail(feed)
        elif badness is not None and len(self._worst) < PICTURES:
            heapq.heappush(self._worst, (badness, index, thumbnail(feed)))
        elif badness is not None and badness > self._worst[0][0]:
            heapq.heapreplace(self._worst, (badness, index, thumbnail(feed)))

    @property
    def pictures(self) -> dict[str, str]:
        """Each JPEG in base64, by its sample's index."""
        held = self._first | {index: picture for _, index, picture in self._worst}
        return {str(index): held[index] for index in sorted(held) if held[index]}


def thumbnail(feed: Values) -> str:
    """Return the first picture among a sample's inputs as a JPEG in base64, or "" if no input is a picture."""
    picture = next((found for value in feed.values() if (found := _as_picture(value)) is not None), None)
    if picture is None:
        return ""
    stride = max(1, max(picture.shape[:2]) // (2 * SIDE))
    pixels = np.nan_to_num(picture[::stride, ::stride].astype(np.float64), posinf=0, neginf=0)
    pixels = (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    image, file = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(file, "JPEG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def _as_picture(value: Value) -> np.ndarray | None:
    """Return the first item of a batch of pictures, with its channels last."""
    if isinstance(value, list) or value.ndim != 4 or not value.size or value.dtype.kind not in "fiu":
        return None
    layouts = np.moveaxis(value[0], 0, -1), value[0]
    return next((x for x in layouts if x.shape[2] in (1, 3) and min(x.shape[:2]) >= SMALLEST_SIDE), None)
