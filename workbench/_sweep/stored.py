"""Writes a sweep to a file, and reads it. See docs/formats.md."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from .._io import container
from .._io.paths import PathLike
from .._io.records import read_record
from .schema import SweepData

KIND, VERSION = "sweep", 1


def save_sweep(path: PathLike, data: SweepData) -> Path:
    """Write the sweep. The files of each finding's export are one table of bytes."""
    tables = [{name: np.frombuffer(x, np.uint8) for name, x in finding.files.items()} for finding in data.findings]
    bare = replace(data, findings=tuple(replace(finding, files={}) for finding in data.findings))
    return container.save(path, KIND, VERSION, asdict(bare), tables)


def load_sweep(path: PathLike) -> SweepData:
    content, tables, _ = container.load(path, KIND, VERSION)
    with container.reading(path):
        data, notes = read_record(SweepData, content)
        files = ({name: np.asarray(x).tobytes() for name, x in table.items()} for table in tables)
        findings = tuple(replace(finding, files=own) for finding, own in zip(data.findings, files, strict=True))
    return replace(data, findings=findings, notes=(*data.notes, *notes))
