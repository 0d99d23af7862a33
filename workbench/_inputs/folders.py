"""Finds the samples in a folder: pictures, NumPy files, or ONNX test data."""

from pathlib import Path

import numpy as np

from .._core import limits
from .._core.errors import WorkbenchError
from .._io.array_files import read_tensorproto
from .._io.folders import by_number, files_in
from .._model.graph import Graph
from .images import SUFFIXES, is_picture


def samples_in(folder: Path) -> list[Path]:
    """Return the paths of a folder's samples. Pictures are sorted by name, and others by the numbers in their names."""
    files = sorted(files_in(folder, limits.SAMPLE_FILES))
    cases = [path.parent for path in files if path.name == "input_0.pb"]
    pictures = [path for path in files if is_picture(path)]
    archives, arrays = ([path for path in files if path.suffix.lower() == suffix] for suffix in (".npz", ".npy"))
    if pictures and archives and not cases:
        raise WorkbenchError(f"The folder {folder} holds both pictures and .npz files. Pass a list of either.")
    if not (found := sorted(cases, key=by_number) or pictures or sorted(archives or arrays, key=by_number)):
        raise WorkbenchError(
            f"The folder {folder} holds no picture, no .npz or .npy file and no test_data_set_N. "
            f"Pictures end in {', '.join(SUFFIXES)}."
        )
    return found


def read_test_data(graph: Graph, folder: Path) -> dict[str, np.ndarray]:
    """Read a folder's input_N.pb files as a feed: by tensor name if the model has those names, and else by position."""
    named = [read_tensorproto(path) for path in sorted(folder.glob("input_*.pb"), key=by_number)]
    if graph.inputs.keys() <= {name for name, _ in named}:
        return {name: array for name, array in named if name in graph.inputs}
    if len(named) != len(graph.inputs):
        raise WorkbenchError(f"It holds {len(named)} input_N.pb file(s), and the model takes {len(graph.inputs)}.")
    return {name: array for name, (_, array) in zip(graph.inputs, named, strict=True)}
