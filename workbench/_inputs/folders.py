"""Finds the samples in a folder: pictures, NumPy files, or ONNX test data."""

from collections import Counter
from pathlib import Path

import numpy as np

from .._core import limits
from .._core.errors import WorkbenchError, listing
from .._io.array_files import read_tensorproto
from .._io.folders import by_number, files_in
from .._model.graph import Graph
from .feeds import is_foreign
from .images import SUFFIXES, is_picture


def samples_in(folder: Path, takes_texts: bool = False, takes_any: bool = False) -> tuple[list[Path], list[str]]:
    """Return the paths of a folder's samples, and a note if it has other files.

    The samples are of the kind of which it has most. Pictures are sorted by name, and others by the numbers in theirs.
    Texts count only with `takes_texts`. With `takes_any`, so do files of any other one kind, unless there are pictures.
    """
    files = sorted(files_in(folder, limits.SAMPLE_FILES, follows_links=True))
    cases = [path.parent for path in files if path.name == "input_0.pb"]
    pictures = [path for path in files if is_picture(path)]
    archives, arrays = (
        sorted((path for path in files if path.suffix.lower() == suffix), key=by_number) for suffix in (".npz", ".npy")
    )
    if pictures and archives and not cases:
        raise WorkbenchError(f"The folder {folder} holds both pictures and .npz files. Pass a list of either.")
    foreign = (path.suffix.lower() for path in files if takes_any and not pictures and is_foreign(path))
    kinds = Counter(suffix for suffix in foreign if suffix not in ("", ".txt"))  # those are mostly lists of files
    suffixes = [suffix for suffix, _ in kinds.most_common(1)] + [".txt"] * takes_texts
    others = [sorted((path for path in files if path.suffix.lower() == suffix), key=by_number) for suffix in suffixes]
    if not (found := sorted(cases, key=by_number) or max(pictures, archives, arrays, *others, key=len)):
        raise WorkbenchError(
            f"The folder {folder} holds no picture, no .npz or .npy file and no test_data_set_N. "
            f"Pictures end in {', '.join(SUFFIXES)}. For other files, pass preprocess=."
        )
    used = set(found)
    left = [str(path.relative_to(folder)) for path in files if path not in used and path.parent not in used]
    return found, [f"Of the files in {folder.name!r}, these are no samples: {listing(left, 3)}."] if left else []


def read_test_data(graph: Graph, folder: Path) -> dict[str, np.ndarray]:
    """Read a folder's input_N.pb files as a feed: by tensor name if the model has those names, and else by position."""
    named = [read_tensorproto(path) for path in sorted(folder.glob("input_*.pb"), key=by_number)]
    if graph.inputs.keys() <= {name for name, _ in named}:
        return {name: array for name, array in named if name in graph.inputs}
    if len(named) != len(graph.inputs):
        raise WorkbenchError(f"It holds {len(named)} input_N.pb file(s), and the model takes {len(graph.inputs)}.")
    return {name: array for name, (_, array) in zip(graph.inputs, named, strict=True)}
