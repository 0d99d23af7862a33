"""Passes large arrays to and from a child on this machine as files, which the other side maps and need not copy."""

import mmap
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from .agent import OUTPUTS_FILE, write_arrays


class SharedFolder:
    """A temporary folder. Each weight is written there once, as external data for all variants of the model."""

    def __init__(self, path: Path) -> None:
        self.path, self._tensors = path, dict[str, TensorProto]()
        self._numbers = count()

    def add_weights(self, weights: Mapping[str, np.ndarray]) -> bool:
        """Write the weights that are new. Return False if there is no room for them."""
        new = {name: weight for name, weight in weights.items() if name not in self._tensors}
        location = f"weights-{next(self._numbers)}"
        offsets = write_arrays(str(self.path / location), new) if new else {}
        for name, offset in offsets.items():
            kind = helper.np_dtype_to_tensor_dtype(new[name].dtype)
            tensor = TensorProto(name=name, data_type=kind, dims=new[name].shape, data_location=TensorProto.EXTERNAL)
            for key, value in ("location", location), ("offset", offset), ("length", new[name].nbytes):
                tensor.external_data.add(key=key, value=str(value))
            self._tensors[name] = tensor
        return len(offsets) == len(new)

    def remove_weights(self) -> None:
        self._tensors.clear()
        for path in self.path.glob("weights-*"):
            with suppress(OSError):  # Windows removes no mapped file
                path.unlink()

    def save_model(self, skeleton: ModelProto, weights: Mapping[str, np.ndarray]) -> Path:
        """Save a model beside these weights, which were added before, and return its path."""
        references = ModelProto()
        references.graph.initializer.extend(self._tensors[name] for name in weights)
        path = self.path / "model.onnx"
        path.write_bytes(skeleton.SerializeToString() + references.SerializeToString())  # joined messages merge
        return path

    def take_outputs(self, places: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Map the outputs that the child wrote. Their file loses its name, and is freed with the last of them."""
        with (self.path / OUTPUTS_FILE).open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        (self.path / OUTPUTS_FILE).unlink()
        return {name: np.ndarray(shape, dtype, data, offset) for name, (shape, dtype, offset) in places.items()}
