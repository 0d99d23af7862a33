"""Chooses and names the files of a snapshot that RKNN's `accuracy_analysis` wrote."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..._core.profile import ROCKCHIP
from ..._io.array_files import read_bytes
from .entry import DumpArray

RUNTIME, SIMULATOR, GOLDEN = RUNS = ("runtime", "simulator", "golden")
NAME_MAP, REPORT = "map_name_to_file.txt", "error_analysis.txt"
TENSOR = re.compile(
    rf"(?P<snapshot>.*/)(?P<run>{'|'.join(RUNS)})/(?P<npy>npy/)?(?P<stem>[^/]+)\.(?P<kind>npy|txt)", re.IGNORECASE
)
ONLY_GOLDEN = (
    "This dump is named 'golden', which is RKNN's own float reference and not what the device computes. "
    "Pass the whole snapshot folder."
)


def snapshot_entries(entries: Mapping[Path, DumpArray]) -> Iterator[tuple[Path, DumpArray]]:
    """Yield a new entry for each file that belongs to a snapshot.

    A snapshot holds each tensor of each run twice. Only the first of `RUNS` is read, from .npy where there is one.
    """
    tensors = _tensor_files(entries)
    runs = {found["run"].lower() for path, found in tensors.items() if not entries[path].unread}
    foremost = min(runs, key=RUNS.index, default="")
    binary = {found.group("snapshot", "run", "stem") for found in tensors.values() if found["kind"].lower() == "npy"}
    true_names = cache(_true_names)
    for path, entry in entries.items():
        if entry.unread:
            continue
        if not (found := tensors.get(path)):
            if path.name.lower() in (NAME_MAP, REPORT):
                yield path, replace(entry, unread="it is an index of the snapshot")
        elif found["run"].lower() != foremost:
            yield path, replace(entry, unread=f"the {foremost} run is read instead")
        elif found["kind"].lower() == "txt" and found.group("snapshot", "run", "stem") in binary:
            yield path, replace(entry, unread="its .npy file is read instead")
        else:
            name = true_names(Path(found["snapshot"], NAME_MAP)).get(found["stem"])
            entry = replace(entry, run=foremost, simulated=foremost == SIMULATOR, profile=ROCKCHIP)
            yield path, replace(entry, name=name or found["stem"], verbatim=bool(name))


def _tensor_files(paths: Iterable[Path]) -> dict[Path, re.Match[str]]:
    """Return the files that lie in a run of a snapshot.

    Other tools' folders may have a run's name too. A snapshot also has an index beside its runs, or npy/ in a run.
    """
    files = {path: found for path in paths if (found := TENSOR.fullmatch(Path(os.path.abspath(path)).as_posix()))}
    folders = {found["snapshot"] for found in files.values()}
    snapshots = {folder for folder in folders if any(os.path.isfile(folder + name) for name in (NAME_MAP, REPORT))}
    snapshots |= {found["snapshot"] for found in files.values() if found["npy"]}
    return {path: found for path, found in files.items() if found["snapshot"] in snapshots}


def _true_names(path: Path) -> dict[str, str]:
    """Return the tensors' names by their files' stems. A file that several tensors were written to has none."""
    if not os.path.isfile(path):
        return {}
    lines = read_bytes(path).decode("utf-8-sig", "replace").splitlines()
    rows = {(row[1][:-4], row[0]) for line in lines if len(row := line.rsplit(None, 1)) == 2 and row[1][-4:] == ".txt"}
    uses = Counter(stem for stem, _ in rows)
    return {stem: name for stem, name in rows if uses[stem] == 1}
