"""Opens a log in any form."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.errors import WorkbenchError
from .._inputs.dataset import Dataset
from .._io.archives import is_archive
from .._io.array_files import refuse_archive
from .._io.container import is_stored
from .._io.paths import PathLike, as_path
from .._model.graph import Graph
from .dumps.read import FileMapping, read_dump
from .dumps.scan import is_dump
from .log import Log
from .read import read, with_sample_doubts


def open_log(
    source: PathLike | Mapping[str, Any], graph: Graph, inputs: Dataset | None, mapping: FileMapping | None = None
) -> Log:
    """Return the log that `source` stands for: a dump, a saved log, a `Log` or a dict of arrays."""
    if isinstance(source, str | os.PathLike) and (is_dump(path := as_path(source)) or _is_packed(path)):
        if inputs is not None:
            inputs.keep()
        return with_sample_doubts(read_dump(path, graph, inputs, mapping), graph)
    if isinstance(source, str | os.PathLike) and not is_stored(path):
        refuse_archive(path)
    if mapping is not None:
        raise WorkbenchError("mapping= is for a dump's path. Leave it out here.")
    return with_sample_doubts(read(source, graph), graph)


def _is_packed(path: Path) -> bool:
    return is_archive(path) and not is_stored(path)
