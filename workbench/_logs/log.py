"""A device's layer outputs, and their stored form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._core.profile import MNN, QUALCOMM, DeviceProfile
from .._core.values import Value, Values
from .._io import container
from .._io.paths import PathLike
from .._io.records import read_record
from .encodings import Encoding

if TYPE_CHECKING:
    import pandas as pd

VERSION = 2
# The profile of a device whose stored log has none.
PROFILE_IF_NOT_STORED = {"mnn": MNN, "qnn": QUALCOMM, "QNNExecutionProvider": QUALCOMM}


@dataclass(frozen=True)
class Concern:
    """What was found wrong or left open while a log was read, and no check of a layer can show.

    It becomes a finding at `layers` or, if it is only a `doubt`, keeps the banner from being green.
    """

    text: str
    severity: Literal["doubt", "imprecise", "fault"] = "doubt"
    layers: tuple[str, ...] = ()
    cause: str = "unknown"


def new_concerns(known: Sequence[Concern], later: Sequence[Concern]) -> list[Concern]:
    """Return a later sample's concerns, except those with the severity and the layers of a known one."""
    said = {(concern.severity, concern.layers) for concern in known}
    return [concern for concern in later if (concern.severity, concern.layers) not in said]


@dataclass(frozen=True)
class DeviceInfo:
    """The device that made a log.

    `precision` is None unless the device states it. `placement` is by layer name, as are the `reasons` for leaving
    layers on the CPU. `printed` is the error of values in a text dump: relative, and absolute.
    """

    device: str
    runtime: str = ""
    simulator: bool = False
    precision: str | None = None
    placement: Mapping[str, str] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)
    printed: Sequence[float] = ()
    inputs_assumed: bool = False  # the log does not hold its inputs, so those that the user gave are trusted
    notes: Sequence[str] = ()
    inputs_normalized: bool = False  # the tool normalized the user's inputs, and the log holds the result
    encodings: Mapping[str, Encoding] = field(default_factory=dict)  # by the vendor's own names for the tensors
    is_dump: bool = False  # it was read from files that another tool wrote
    profile: DeviceProfile = field(default_factory=DeviceProfile)
    shapes_assumed: bool = False  # it holds buffers that a program read back, which may lack the model's shapes
    has_host: bool = True  # a program other than Workbench fed the runtime and read it, and may have made a slip
    partial: str = ""  # why its data set was not finished
    concerns: Sequence[Concern] = ()
    in_parts: Sequence[str] = ()  # the tensors after which a dump names partial results of its compiler's own graph
    keeps_variables: bool = False  # a live device kept the model's variables itself from step to step


class Match(NamedTuple):
    """The tensor that one file of a dump, or one array in it, was matched to. docs/dumps.md explains the columns."""

    file: str
    tensor: str = ""
    by: str = ""
    layout: str = ""
    coding: str = ""
    note: str = ""


@dataclass(frozen=True)
class Sample:
    """The inputs of one run, and the tensors that the device computed from them."""

    inputs: Values
    tensors: Values


class Log(Mapping[str, Value]):
    """A device's tensors by name, in execution order. As a mapping, it holds the first of its `samples`."""

    def __init__(self, samples: Sequence[Sample], origin: DeviceInfo, matches: Sequence[Match] = ()) -> None:
        self.samples, self.origin, self._matches = tuple(samples), origin, tuple(matches)

    @property
    def matches(self) -> "pd.DataFrame":
        """For a dump, a row for each file: the tensor that it holds and how that was told, or why it was left out."""
        from .._report.whole_table import WholeTable

        return WholeTable(self._matches, columns=Match._fields)

    @property
    def inputs(self) -> Values:
        return self.samples[0].inputs

    @property
    def partial(self) -> bool:
        """Whether `record` was stopped before the end of its data set."""
        return bool(self.origin.partial)

    def __getitem__(self, name: str) -> Value:
        return self.samples[0].tensors[name]

    def __contains__(self, name: object) -> bool:
        return name in self.samples[0].tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.samples[0].tensors)

    def __len__(self) -> int:
        return len(self.samples[0].tensors)

    def __repr__(self) -> str:
        device = self.origin.device + (" (simulator)" if self.origin.simulator else "")
        return f"<Log of {device}: {len(self)} tensors, {len(self.samples)} sample(s){', partial' * self.partial}>"

    def _repr_html_(self) -> str:
        from .._report import html

        return html.log(self)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def save(self, path: PathLike) -> Path:
        """Write one file, with the inputs, that `workbench.read_log` opens."""
        tables = [table for sample in self.samples for table in (sample.inputs, sample.tensors)]
        return container.save(path, "log", VERSION, asdict(self.origin) | {"matches": self._matches}, tables)


def load_log(path: PathLike) -> Log:
    """Read a file that `Log.save` wrote."""
    content, tables, _ = container.load(path, "log", VERSION)
    with container.reading(path):
        samples = [Sample(*pair) for pair in zip(tables[::2], tables[1::2], strict=True)]
        matches = [Match(*row[: len(Match._fields)]) for row in content.pop("matches", ())]
        if not samples:
            raise ValueError("it has no sample")
        origin, notes = read_record(DeviceInfo, content)
        if "profile" not in content and origin.placement:
            origin = replace(origin, profile=PROFILE_IF_NOT_STORED.get(origin.device, DeviceProfile(origin.device)))
        return Log(samples, replace(origin, notes=(*origin.notes, *notes)), matches)
