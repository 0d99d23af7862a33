"""Writes a result to a file, and reads results of every released format. See docs/formats.md."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from .._io import container
from .._io.paths import PathLike
from .._io.records import read_record
from .._report.layer_tensors import LayerTensors, StoredTensors, packed
from .._report.schema import OTHER_INPUT, RAN_ON_CPU, UNWRITTEN_OUTPUT, FindingData, ResultData

VERSION = 3
# Format 1 has no hints. These are the words with which its evidence gave them.
HINTS_IN_FORMAT_1 = {
    ", as if the buffer had been left untouched": UNWRITTEN_OUTPUT,
    "The device returned without an error, but left its output buffers untouched": UNWRITTEN_OUTPUT,
    "The dump may have been made from another input": OTHER_INPUT,
    "This ran on the CPU, so either": RAN_ON_CPU,
}


def save_result(path: PathLike, verdict: ResultData, tensors: Mapping[str, LayerTensors]) -> Path:
    """Write the verdict and the tensors to a file in the current format, and return its path."""
    facts, tables = packed(tensors)
    content = asdict(verdict) | {"exhibits": facts}
    del content["actions"]
    return container.save(path, "result", VERSION, content, tables)


def load_result(path: PathLike) -> tuple[ResultData, StoredTensors]:
    """Return the verdict and the tensors of a stored result of any released format."""
    content, tables, version = container.load(path, "result", VERSION)
    with container.reading(path):
        content = dict(content)
        tensors = StoredTensors(content.pop("exhibits", {}), tables)
        verdict, notes = read_record(ResultData, content)
    if version == 1:
        verdict = replace(verdict, findings=tuple(map(_with_hints, verdict.findings)))
    if version < 3:
        verdict = replace(verdict, samples_against=verdict.reference)
    return replace(verdict, notes=(*verdict.notes, *notes)), tensors


def _with_hints(finding: FindingData) -> FindingData:
    hints = (hint for words, hint in HINTS_IN_FORMAT_1.items() if words in finding.evidence)
    return replace(finding, hints=tuple(hints))
