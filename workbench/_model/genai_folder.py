"""Reads the settings beside a language model, as onnxruntime-genai and Hugging Face write them."""

import json
from pathlib import Path
from typing import Any

from .._core.errors import WorkbenchError
from .._io.array_files import read_bytes

CONFIG, CONFIG_BYTES = "genai_config.json", 1 << 24


def setting(path: Path, *keys: str) -> Any:
    """Return the value under these nested keys of a JSON file, or None if it has none."""
    try:
        value = json.loads(read_bytes(path, CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{path} is not valid JSON: {error}. Copy it again.") from error
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def model_in(path: Path) -> Path:
    """Return the decoder of a folder that onnxruntime-genai's builder wrote, and any other path as it is."""
    if not (path / CONFIG).is_file():
        return path
    name = setting(path / CONFIG, "model", "decoder", "filename")
    if not isinstance(name, str) or not name or "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        raise WorkbenchError(f"{path / CONFIG} names no decoder inside its folder. Pass the .onnx file itself.")
    return path / name
