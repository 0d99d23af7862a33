"""Opens a log in any form."""

import os
from collections.abc import Mapping
from typing import Any

from .._arrays import refuse_archive
from .._errors import WorkbenchError
from .._graph.graph import Graph
from .._graph.samples import Samples
from .._logs.log import Log
from .._logs.read import read
from .._storage import PathLike, as_path, is_stored
from .read import FileMapping, read_dump
from .scan import is_dump


def open_log(
    source: PathLike | Mapping[str, Any], graph: Graph, inputs: Samples | None, mapping: FileMapping | None = None
) -> Log:
    if isinstance(source, str | os.PathLike) and is_dump(path := as_path(source)):
        if inputs is not None:
            inputs.keep()
        return read_dump(path, graph, inputs, mapping)
    if isinstance(source, str | os.PathLike) and not is_stored(path):
        refuse_archive(path)
    if mapping is not None:
        raise WorkbenchError("mapping= is for a dump's path. Leave it out here.")
    return read(source, graph)
