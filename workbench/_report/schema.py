"""What a comparison found, as plain data: all that the views show, and all that is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .._core.status import Severity, Status

CAUSES = (
    *("precision", "overflow", "saturation", "activation", "rounding", "zero-point", "scale", "layout"),
    *("transposed-weights", "missing-bias", "padding", "tail", "attribute", "state", "fusion", "shape", "unknown"),
    *("input", "output", "weights", "flaky", "unsupported", "packing", "attention", "rotary", "normalization"),
    "operands",
)
# Who can act on a finding: the device's vendor, the author of the program that feeds it, or whoever made the model.
Side: TypeAlias = Literal["device", "host", "model"]


# A finding's hints: what is known about it beyond its cause. The advice depends on them.
UNWRITTEN_OUTPUT = "unwritten-output"  # one value throughout, as in a buffer that was never written
OTHER_INPUT = "other-input"  # the dump may have been made from another input
QUANTIZED_INPUTS = "quantized-inputs"  # the device rounds the float inputs of products to 8 bits
APPROXIMATED = "approximated"  # the device computes a function with a table, or with a cheaper one
MATCHES_CPU = "matches-cpu"  # the device differs from its reference, which is the one that departs from the CPU
RAN_ON_CPU = "ran-on-cpu"  # the device left these layers to the CPU

STATE = "state"  # the kind of an output that the model reads again at its next step


@dataclass(frozen=True)
class Derivation:
    """An export or a conversion: the names of its `source`, and of the model that it made."""

    kind: Literal["export", "conversion"]
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.kind} of {self.source} into {self.target}"


@dataclass(frozen=True)
class FindingData:
    """One finding, as plain data.

    `layers` are node names, with the main operator first. `sample` is the index of the input that shows it best, in
    `tensor`. `cost` is the error that this finding alone leaves in the model's outputs, as a share of all their error.
    `tap` is the tensor that blocks a bad fusion when it is made an output. `sqnr_db` is that of its wrong tensor.
    `module` is the PyTorch submodule, or the node of the original, that `step` got wrong. `pictures` has the given
    input and the one that the device had, as JPEGs in base64. A finding that stands for several wrong places has the
    layers of each in `joined`.
    """

    layers: tuple[str, ...]
    severity: Severity
    cause: str
    evidence: str
    sample: int = 0
    tensor: str = ""
    cost: float | None = None
    accepted: bool = False
    tap: str = ""
    hints: tuple[str, ...] = ()
    side: Side = "device"
    sqnr_db: float | None = None
    module: str = ""
    pictures: tuple[str, ...] = field(default=(), repr=False)
    step: Derivation | None = None  # it is None too if a module's export is the only one
    joined: tuple[tuple[str, ...], ...] = field(default=(), repr=False)

    @property
    def fails(self) -> bool:
        """Whether the finding makes the comparison fail: it is a fault or disputed, and not accepted."""
        return self.severity != "imprecise" and not self.accepted


@dataclass(frozen=True)
class SampleRow:
    """One row of the table of samples. docs/datasets.md explains the columns."""

    sample: int
    status: Status = "unchecked"
    layer: str = ""
    local_ratio: float = math.nan
    max_abs: float = math.nan
    cosine: float = math.nan
    sqnr_db: float = math.nan
    top1: float = math.nan
    top5: float = math.nan
    metrics: Mapping[str, float] = field(default_factory=dict)
    label: str = ""
    device_sqnr_db: float = math.nan


@dataclass(frozen=True)
class LayerRow:
    """One row of the table of layers. docs/api.md explains the columns; a figure that was not measured is NaN."""

    name: str
    op: str
    output: str
    placement: str
    status: Status
    max_abs: float = math.nan
    mean_abs: float = math.nan
    cosine: float = math.nan
    sqnr_db: float = math.nan
    local_max_abs: float = math.nan
    local_sqnr_db: float = math.nan
    local_ratio: float = math.nan
    off_by_one: float = math.nan
    nonfinite: int = 0
    reason: str = ""
    note: str = ""
    resolution: float = math.nan
    ok_ratio: float = math.nan
    fault_ratio: float = math.nan


@dataclass(frozen=True)
class QuantizationRow:
    """The quantization loss of one layer. docs/quantization.md explains the columns."""

    name: str
    op: str
    tensor: str
    sqnr_db: float
    local_sqnr_db: float
    weight_share: float
    activation_share: float
    clipped: float
    range_use: float
    channels: int
    worst_channel: int
    worst_channel_sqnr_db: float
    collapsed_channels: int
    cost: float = math.nan


@dataclass(frozen=True)
class AccuracyRow:
    """One output as shipped, against the original. docs/accuracy.md explains the columns."""

    output: str
    sqnr_db: float
    cosine: float
    top1: float
    max_abs: float
    usable: bool | None
    problem: str
    weakest_part_db: float = math.nan
    export_sqnr_db: float = math.nan
    quantization_sqnr_db: float = math.nan
    device_sqnr_db: float = math.nan
    kind: str = ""


@dataclass(frozen=True)
class MetricRow:
    """The `mean` of one metric as shipped, its bounds, and its mean for the `original`.

    The 95% interval of their difference goes from `low` to `high`. `tail` is the 99th percentile over all positions.
    """

    name: str
    mean: float
    at_least: float = -math.inf
    at_most: float = math.inf
    original: float = math.nan
    low: float = math.nan
    high: float = math.nan
    tail: float = math.nan
    is_own: bool = False  # whether it is one of `metric=`

    @property
    def difference(self) -> float:
        return self.mean - self.original

    @property
    def is_bounded(self) -> bool:
        return self.at_least > -math.inf or self.at_most < math.inf

    @property
    def is_met(self) -> bool:
        return self.at_least <= self.mean <= self.at_most


@dataclass(frozen=True)
class RegressionRow:
    """A sample that got worse. docs/accuracy.md explains the columns."""

    sample: int
    label: str
    changed: int
    sqnr_db: float
    kl: float = math.nan
    position: int | None = None
    original: int | None = None
    shipped: int | None = None


@dataclass(frozen=True)
class CheckRow:
    """A check that was wanted. `reason` says why it could not run, or why it may be incomplete."""

    name: str
    ran: bool
    reason: str = ""


@dataclass(frozen=True)
class ResultData:
    """The verdict: all that a comparison found, as plain data.

    `partial` says why the data set was not finished. Each of `edges` has the positions of two rows: a layer, and one
    that reads its output. `accuracy` is against `original`, and `reasons` say why it is low. `number_format` is the
    type of a quantized or 16-bit model's tensors. `ruined_on_cpu` is true if the model is ruined even when each node is
    computed exactly as its types say. `actions` names what a live result can do about a finding: "export" and "remedy".
    It is not stored. With `has_steps` the samples are steps, and `tokens` tells of the first token that differs.
    `facts` has each layer's shape, attributes and weights as text, and `pictures` a small JPEG for a sample's index.
    """

    model: str
    device: str
    runtime: str
    simulator: bool
    precision: str
    samples: int
    rows: tuple[LayerRow, ...]
    findings: tuple[FindingData, ...]
    notes: tuple[str, ...]
    reference: str = "the CPU"
    losses: tuple[QuantizationRow, ...] = ()
    loss_remarks: tuple[str, ...] = ()
    sample_rows: tuple[SampleRow, ...] = ()
    partial: str = ""
    model_hash: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    edges: tuple[tuple[int, int], ...] = ()
    original: str = ""
    accuracy: tuple[AccuracyRow, ...] = ()
    metrics: tuple[MetricRow, ...] = ()
    reasons: tuple[str, ...] = ()
    number_format: str = ""
    ruined_on_cpu: bool = False
    has_steps: bool = False
    tokens: str = ""
    facts: Mapping[str, tuple[tuple[str, str], ...]] = field(default_factory=dict)
    pictures: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[CheckRow, ...] = ()
    doubts: tuple[str, ...] = ()  # why a run with no fault is no clear pass
    resolution_range: tuple[float, ...] = ()  # the median and the worst, among layers of real numbers
    direct: int = 0  # the checked layers whose own output is logged
    regressions: tuple[RegressionRow, ...] = ()
    lacks_original: bool = False  # the model is quantized, and was measured only against itself
    judged_samples: int = 0  # if the layers of only some samples were judged, their number
    details: tuple[str, ...] = ()  # those of `notes` that the short summary leaves out
    samples_against: str = ""  # what the figures of `sample_rows` are against, if that is not `original`
    cost_sample: int | None = None  # the one on which the costs in `losses` were measured
    words: Mapping[str, str] = field(default_factory=dict)  # the text of each token in `regressions`, by its number
    inputs_hash: str = ""  # of the first sample's values
    created: str = field(default="", compare=False)  # when the run ended, in ISO 8601
    actions: tuple[str, ...] = field(default=(), compare=False)

    @property
    def ok(self) -> bool:
        return not any(finding.fails for finding in self.findings)

    @property
    def sample_noun(self) -> str:
        return "step" if self.has_steps else "sample"

    @property
    def computed_in(self) -> str:
        """The number format of the run. `precision` is only that of its float layers."""
        return self.number_format or self.precision

    @property
    def bounded(self) -> list[MetricRow]:
        return [row for row in self.metrics if row.is_bounded]

    @property
    def usable(self) -> bool | None:
        """Whether the metrics meet their bounds or, without any, no output is ruined. None if that is not known."""
        found: list[bool | None] = [row.is_met for row in self.bounded]
        found = found or [row.usable for row in self.accuracy]
        if False in found:
            return False
        is_measured = bool(found) or not self.original  # a result of format 1 has no accuracy, and is usable
        return True if is_measured and None not in found and not self.lacks_original else None
