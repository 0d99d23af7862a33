"""The files of a finding's export: a repro, and the same case in the form of ONNX's own tests."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from .._core.errors import WorkbenchError
from .._core.thresholds import FLAKY_RUNS
from .._core.values import Values, is_exotic, is_float, joined
from .._devices.base import Device
from .._fix.repro import export
from .._fix.repro.reduce import Repro
from .._io.paths import PathLike
from .._logs.log import DeviceInfo
from .._report.schema import FindingData
from .cases.facts import plain
from .cases.specimen import Specimen
from .schema import SweepFindingData
from .search.second_look import LOST_TAIL
from .search.trial import CaseTrial

DATA_SET = "test_data_set_0"
# Operands of up to this many values are written out in the description of a case.
LISTED_VALUES = 8
# No rounding moves a value by this share of the largest one, or an integer by two.
BEYOND_ROUNDING = 0.1


def files_of(
    trial: CaseTrial, finding: SweepFindingData, device: Device, origin: DeviceInfo | None
) -> dict[str, bytes]:
    """Return the content of each file, by its path in the folder."""
    specimen, graph = trial.specimen, trial.specimen.cpu.graph
    expected = {name: specimen.golden[name] for name in graph.outputs}
    expected |= {trial.mismatch.name: trial.mismatch.expected} if trial.remark == LOST_TAIL and trial.mismatch else {}
    tensor = trial.mismatch.name if trial.mismatch else graph.outputs[0]
    actual = {tensor: np.empty(0, np.float32), **trial.outputs}  # a device that died gave nothing
    repro = Repro(graph.program, specimen.feed, expected, actual, tensor, runs=1)
    if finding.cause == "flaky":
        repro = replace(
            repro, attempts=2 * FLAKY_RUNS, too_far=_too_far(joined(actual[tensor]), joined(expected[tensor]))
        )
    text = (
        f"{', '.join(finding.ops)}: {finding.severity}, {finding.condition}. {finding.evidence}\n\n{finding.smallest}"
    )
    text += f"\n\n{trial.remark}" if "\n" in trial.remark else ""
    files = export.files_of(
        repro, FindingData((), "fault", finding.cause, text), device, origin or DeviceInfo(device.name)
    )
    return (
        files
        if graph.program.format.has_twin
        else files | _data_set("input", specimen.feed) | _data_set("output", expected)
    )


def _too_far(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return an error that shows a fault whose values change: this run's or, if less, one that no rounding gives."""
    if actual.shape != expected.shape:
        return math.inf
    with np.errstate(all="ignore"):
        arrays = abs(actual.astype(float) - expected.astype(float)), abs(expected.astype(float))
    error, peak = (float(x[np.isfinite(x)].max(initial=0)) or math.inf for x in arrays)
    return min(error, max(BEYOND_ROUNDING * peak, 0 if is_float(expected.dtype) else 2))


def write(files: Mapping[str, bytes], folder: PathLike) -> Path:
    """Write the files. They replace an earlier export, and nothing else."""
    path = export.writable(folder)
    tensors = {name.removeprefix(f"{DATA_SET}/"): x for name, x in files.items() if name.startswith(f"{DATA_SET}/")}
    earlier = list((path / DATA_SET).glob("*put_*.pb"))
    if earlier and not (path / export.SCRIPT).is_file():
        raise WorkbenchError(f"{path} holds {DATA_SET}, which the export would replace. Choose a new folder.")
    export.write_files(path, {name: content for name, content in files.items() if name in export.FILES})
    for file in earlier:
        file.unlink()
    if tensors:
        export.write_files(path / DATA_SET, {Path(name).name: content for name, content in tensors.items()})
    return path


def described(specimen: Specimen) -> str:
    """Return the case as a few lines of text: its operands, and its nodes with their attributes."""
    graph = specimen.cpu.graph
    lines = [_operand(name, joined(x), "input") for name, x in specimen.feed.items()]
    if graph.program.format.has_twin:
        options = (f"{name.strip('`')}={x}" for name, x in specimen.facts.items() if name[0] == "`" == name[-1])
        calls = [f"{', '.join(x.outputs)} = {x.shown_op}({', '.join(x.inputs)})" for x in specimen.layers]
        return "\n".join([*lines, *calls, ", ".join(options)]).strip()
    lines += [_operand(name, x, "constant") for name, x in graph.initializers.items()]
    for node in graph.nodes:
        attributes = (f"{a.name}={plain(helper.get_attribute_value(a))!r}" for a in node.attribute)
        lines.append(
            f"{', '.join(node.output)} = {node.op_type}({', '.join([*(n or '-' for n in node.input), *attributes])})"
        )
    return "\n".join([*lines, f"opset {graph.program.skeleton.opset_import[0].version}"])


def _operand(name: str, x: np.ndarray, kind: str) -> str:
    values = f" = {', '.join(map(str, x.flat))}" if 0 < x.size <= LISTED_VALUES else ""
    return f"{kind} {name}: {x.dtype}{list(x.shape)}{values}"


def _data_set(side: str, values: Values) -> dict[str, bytes]:
    """Types that NumPy lacks enter and leave an exported model as float32."""
    plain_types = {name: np.float32 if is_exotic(joined(x).dtype) else joined(x).dtype for name, x in values.items()}
    arrays = ((name, joined(x).astype(plain_types[name])) for name, x in values.items())
    return {
        f"{DATA_SET}/{side}_{at}.pb": numpy_helper.from_array(x, name).SerializeToString()
        for at, (name, x) in enumerate(arrays)
    }
