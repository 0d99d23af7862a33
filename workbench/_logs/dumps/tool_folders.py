"""Finds a tool's dump among the other files that the tool writes, such as weights and its float run."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..._core.errors import WorkbenchError, listing
from ..._core.profile import AIMET, ESP_PPQ, NNCASE, QUARK, TPU_MLIR, DeviceProfile
from . import esp
from .entry import DumpArray
from .forms import DEQUANTIZED

TWIN = "its .bin file is read instead"
BESIDE = "it lies beside a tool's dump, and is no part of it"


@dataclass(frozen=True)
class ToolFolder:
    """How a tool names the files of a dump that it makes on the host. The patterns are for whole paths.

    In `tensors`, the group `run` is what tells one dump from another. It may also have the groups `name` and `sample`
    or, for a given input, `input` and `index`. `others` follows the group `home`, and is for the tool's files that are
    no part of the dump. If other tools use such names too, one file of a run must pass the test `is_own`.
    """

    profile: DeviceProfile
    tensors: str
    others: str = ""
    is_own: Callable[[Path], bool] = lambda path: True
    keeps_names: bool = False  # as in `DumpArray`


TOOL_FOLDERS = (
    ToolFolder(
        AIMET,
        r"(?P<run>(?P<home>.*)/)(outputs/layer_outputs|(?P<input>inputs/input))_(?P<sample>\d+)"
        r"(?(input)(/(?P<index>\d+))?|/(?P<name>[^/]+))\.raw",
        r"/layer_output_name_order\.json",
        lambda path: path.parent.name.startswith("layer_outputs_"),
        keeps_names=True,
    ),
    ToolFolder(ESP_PPQ, r"(?P<run>(?P<home>.*)\.info)", r"\.(json|espdl)", esp.is_info),
    ToolFolder(
        NNCASE,
        r"(?P<run>(?P<home>.*?)/(\d+_\w+/\d+_\w+/)?eval_marker_with_accumulated_error/)(?P<name>.+)\.csv",
        r"/(\d+_\w+/.*|QuantScheme\.json|quant_error\.csv)",
    ),
    ToolFolder(
        QUARK,
        r"(?P<run>(?P<home>.*/))(?P<name>[^/]+)_float\.(bin|txt)",
        is_own=lambda path: DEQUANTIZED in path.name,
        keeps_names=True,
    ),
    ToolFolder(TPU_MLIR, r"(?P<run>(?P<home>.*/)[^/]*_tpu_outputs\.npz)", r".*"),
)


def tool_entries(entries: Mapping[Path, DumpArray]) -> Iterator[tuple[Path, DumpArray]]:
    """Yield a new entry for each file of a known tool. Raise if there are several of its dumps."""
    left = {path: Path(os.path.abspath(path)).as_posix() for path, entry in entries.items() if not entry.unread}
    for tool in TOOL_FOLDERS:
        runs = defaultdict[str, dict[Path, re.Match[str]]](dict)
        for path, whole in left.items():
            if found := re.fullmatch(tool.tensors, whole):
                runs[found["run"]][path] = found
        own = {run: files for run, files in runs.items() if any(map(tool.is_own, files))}
        if len(own) > 1:
            labels = [_label(run, left[path], entries[path]) for run, (path, *_) in own.items()]
            raise WorkbenchError(
                f"The folder holds {len(own)} dumps of {tool.profile.name}: {listing(labels, 4)}. Pass one of them."
            )
        for files in own.values():
            for path, found in files.items():
                is_twin = path.suffix == ".txt" and path.with_suffix(".bin") in files
                yield path, replace(entries[path], unread=TWIN) if is_twin else _named(entries[path], found, tool)
            others = re.compile(re.escape(next(iter(files.values()))["home"]) + tool.others)
            beside = {path for path in left if path not in files and others.fullmatch(left[path])}
            yield from ((path, replace(entries[path], unread=BESIDE)) for path in beside)
            left = {path: whole for path, whole in left.items() if path not in files and path not in beside}


def _named(entry: DumpArray, found: re.Match[str], tool: ToolFolder) -> DumpArray:
    """Return the entry with what the tool's path says about it."""
    groups = found.groupdict()
    entry = replace(entry, profile=tool.profile, simulated=True, sample=int(groups.get("sample", entry.sample)))
    port = ("input", int(groups["index"] or 0)) if groups.get("input") else None
    return replace(entry, name=groups.get("name") or entry.name, port=port, keeps_names=tool.keeps_names)


def _label(run: str, whole: str, entry: DumpArray) -> str:
    """Return a run's path inside the folder that the user passed."""
    return run[len(whole) - len(entry.label) :] or "./"
