"""Reads the CSV files in which Canaan's nncase estimates each tensor of the quantized model."""

import io
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._core.profile import NNCASE
from ..._io.array_files import decoding, read_bytes, read_head
from ..._io.text_files import utf8
from ..._model.graph import Graph
from .entry import DumpArray
from .match.by_name import Names

COLUMN = "simulate_output"  # the other one, `ground_truth`, is the tool's float run
AMBIGUOUS = "it may hold the Gemm's product without its bias. Give the node another name than its output"


def is_table(path: Path) -> bool:
    """Tell whether the file has nncase's header."""
    return COLUMN.encode() in read_head(path).partition(b"\n")[0]


def without_ambiguous(entries: Iterable[DumpArray], graph: Graph, names: Names) -> list[DumpArray]:
    """Mark the file of a Gemm that has its output's name as unread. The tool writes two tensors to that one file."""
    shared = [names.exact(node.name) for node in graph.nodes if node.op_type == "Gemm" and node.name in node.output]
    return [
        replace(entry, unread=AMBIGUOUS)
        if shared and entry.profile == NNCASE and names.name_match(entry) in shared
        else entry
        for entry in entries
    ]


def read_table(path: Path, entry: DumpArray) -> DumpArray:
    """Return the entry with the estimate as its values. They are printed with all the digits of float32."""
    import pandas as pd

    data = utf8(read_bytes(path), path)
    with decoding(path, f"CSV file of nncase, with commas and a column {COLUMN}", "Pass it as the tool wrote it"):
        table = pd.read_csv(
            io.BytesIO(data), skipinitialspace=True, dtype=np.float32, keep_default_na=False, na_values=["NaN"]
        )
        if not isinstance(table.index, pd.RangeIndex):
            raise ValueError("its rows have more columns than its header")
        values = table[COLUMN].to_numpy()
    return replace(entry, values=values, is_unended=bool(data[-1:].strip()), profile=NNCASE, simulated=True)
