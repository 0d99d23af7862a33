"""Turns pictures into samples."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import helper
from PIL import Image, ImageOps

from .._core.errors import WorkbenchError
from .._core.values import is_float
from .._io.paths import as_path
from .._model.graph import Graph
from .._model.types import dimensions

Preprocess: TypeAlias = Callable[[Any], Any]

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


def is_picture(sample: Any) -> bool:
    """Tell whether the sample is a PIL image, or a path with a picture's suffix."""
    if isinstance(sample, str | os.PathLike):
        return Path(sample).suffix.lower() in SUFFIXES
    return isinstance(sample, Image.Image)


def as_sample(graph: Graph, picture: Any, preprocess: Preprocess | None) -> Any:
    """Return the picture as an input of the model, with a batch axis and the model's float type.

    `preprocess` gets the upright RGB picture. Without it, the picture is stretched to the model's size.
    """
    try:
        with nullcontext(picture) if isinstance(picture, Image.Image) else Image.open(as_path(picture)) as opened:
            image = _rgb(ImageOps.exif_transpose(opened), opened.format)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise WorkbenchError(f"Cannot read the picture {picture}: {error}. Remove it, or copy it again.") from error
    if preprocess is None:
        return _stretched(graph, image)
    return preprocessed(graph, preprocess, image, f"{picture}. It gets a PIL image in RGB")


def preprocessed(graph: Graph, preprocess: Preprocess, given: Any, subject: str) -> Any:
    """Return what the user's function makes of a picture, a path or a text. `subject` names that for an error."""
    try:
        sample = preprocess(given)
    except Exception as error:
        raise WorkbenchError(f"preprocess= raised {error!r} on {subject}, and returns an array or a dict.") from error
    if isinstance(sample, Mapping):
        return {name: _fitted(graph, name, value) if name in graph.inputs else value for name, value in sample.items()}
    return _fitted(graph, next(iter(graph.inputs)), sample) if graph.inputs else sample


def _rgb(image: Image.Image, file_format: str | None) -> Image.Image:
    """Return the picture with 8 bits for each colour. Pillow would clip wider values at 255, and cut off fractions."""
    if image.mode.startswith("I;16") or (image.mode, file_format) == ("I", "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        low, high = (pixels := np.asarray(image)).min(), pixels.max()
        if not 0 <= low <= high <= 255:
            raise WorkbenchError(
                f"The picture's values go from {low:g} to {high:g}, so it is not known which is white. "
                "Pass it as an array."
            )
        image = Image.fromarray(np.rint(pixels * (255 if image.mode == "F" and high <= 1 else 1)).astype(np.uint8))
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")  # a palette may hold alpha


def _fitted(graph: Graph, name: str, value: Any) -> np.ndarray:
    array, kind = np.asarray(value), graph.inputs[name].type
    if kind.tensor_type.elem_type and is_float(dtype := helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)):
        array = array.astype(dtype) if is_float(array.dtype) else array
    return array[None] if len(dimensions(kind) or ()) == array.ndim + 1 else array


def _stretched(graph: Graph, image: Image.Image) -> np.ndarray:
    kinds = [info.type for info in graph.inputs.values()]
    dims = (dimensions(kinds[0]) or []) if len(kinds) == 1 else []
    first = len(dims) == 4 and dims[1] in (1, 3)
    if not first and (len(dims) != 4 or dims[3] not in (1, 3)):
        raise WorkbenchError("The model does not take just one picture of 1 or 3 channels. Pass preprocess=.")
    channels, height, width = dims[1:] if first else (dims[3], *dims[1:3])
    if not isinstance(height, int) or not isinstance(width, int):
        width, height = image.size
    pixels = np.asarray(image.convert("L" if channels == 1 else "RGB").resize((width, height)))
    pixels = pixels.reshape(1, height, width, -1).transpose((0, 3, 1, 2) if first else (0, 1, 2, 3))
    dtype = helper.tensor_dtype_to_np_dtype(kinds[0].tensor_type.elem_type)
    if dtype == np.int8:  # the lowest code stands for black
        return np.asarray(pixels ^ np.uint8(128)).view(np.int8)
    return (pixels / 255).astype(dtype) if is_float(dtype) else pixels
