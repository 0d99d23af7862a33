"""Reads what the jobs of a run left: results, sweeps and errors, as objects or as files."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from .._core.errors import WorkbenchError
from .._io import container
from .._io.array_files import read_bytes
from .._io.paths import PathLike, as_path
from .._io.text_files import utf8
from .._report import text
from .._result.comparison import Comparison
from .._result.comparison import load as load_comparison
from .._sweep import stored as stored_sweep
from .._sweep.result import Sweep
from .._sweep.result import load as load_sweep

ERROR_SUFFIX, ERROR_BYTES = ".error", 1 << 24
SUFFIXES, KINDS = (".result", ".sweep", ERROR_SUFFIX), ("result", stored_sweep.KIND)
FORMS = (
    "summary() takes a list or a dict of results, sweeps and exceptions, or the files or folders that hold them, with "
    "at least one."
)


@dataclass(frozen=True)
class Failure:
    """A job that gave no result. `word` stands in the place of a verdict."""

    message: str
    word: str = "ERROR"


Outcome: TypeAlias = Comparison | Sweep | Failure


@dataclass(frozen=True)
class RunJob:
    """One row of a summary. The same job of another run has the same `key`."""

    label: Hashable
    key: Hashable
    outcome: Outcome


def load(path: PathLike) -> Any:
    """Open what `save` wrote: a `Comparison` or a `Sweep`."""
    return (load_sweep if container.kind_of(as_path(path)) == stored_sweep.KIND else load_comparison)(path)


def read_jobs(results: Any) -> list[RunJob]:
    """Return the jobs in the order given. A label or a key that was used before gets a number."""
    if isinstance(results, Mapping):
        jobs = [RunJob(key, key, _outcome(value)) for key, value in results.items()]
    else:
        items = results if isinstance(results, Iterable) and not isinstance(results, str) else [results]
        found = [job for item in items for job in _jobs_of(item)]
        labels, keys = _numbered(job.label for job in found), _numbered(job.key for job in found)
        jobs = list(map(RunJob, labels, keys, (job.outcome for job in found)))
    if not jobs:
        raise WorkbenchError(FORMS)
    return jobs


def _jobs_of(item: Any) -> Iterable[RunJob]:
    if isinstance(item, str | os.PathLike):
        if not (path := as_path(item)).exists():
            raise WorkbenchError(f"There is no file or folder {path}. {FORMS}")
        return _in_folder(path) if path.is_dir() else [RunJob(path.stem, path.stem, _outcome(path))]
    match outcome := _outcome(item):
        case Comparison(_verdict=verdict):
            return [RunJob(label := text.device_label(verdict), f"{verdict.model} on {label}", outcome)]
        case Sweep(_data=data):
            return [RunJob(label := f"sweep of {text.device_label(data)}", f"{label} {data.like}", outcome)]
    return [RunJob("error", "error", outcome)]


def _in_folder(folder: Path) -> Iterable[RunJob]:
    """Name each job by its file's path in the folder. An error wins over a result of its name, which may be old."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith(".")]
    files = dict[str, Path]()
    for path in (path for path in paths if path.suffix in SUFFIXES or container.kind_of(path) in KINDS):
        name = path.relative_to(folder).as_posix()
        label = name.removesuffix(path.suffix) if path.suffix in SUFFIXES else name
        if label in files and ERROR_SUFFIX not in (path.suffix, files[label].suffix):
            label = name
        if label not in files or path.suffix == ERROR_SUFFIX:
            files[label] = path
    if not files:
        raise WorkbenchError(f"{folder} holds no saved result or sweep, and no {ERROR_SUFFIX} file.")
    return (RunJob(label, label, _outcome(path)) for label, path in files.items())


def _outcome(item: Any) -> Outcome:
    if isinstance(item, Comparison | Sweep):
        return item
    if isinstance(item, BaseException):
        return Failure(str(item) if isinstance(item, WorkbenchError) else f"{type(item).__name__}: {item}")
    if not isinstance(item, str | os.PathLike):
        raise WorkbenchError(f"{FORMS} This is {type(item).__name__}.")
    path = as_path(item)
    try:
        if path.suffix == ERROR_SUFFIX:
            message = utf8(read_bytes(path, ERROR_BYTES), path).decode(errors="replace").strip()
            return Failure(message or "The job left an empty message.")
        return load(path)
    except WorkbenchError as error:  # one job's missing or damaged file must not hide the others
        return Failure(str(error))


def _numbered(names: Iterable[Hashable]) -> Iterator[Hashable]:
    seen = Counter[Hashable]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}"
