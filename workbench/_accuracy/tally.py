"""The error of each stage between the original and the shipped outputs, in a form that can be merged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._core.values import Values
from .input_ranges import InputRange, input_ranges
from .original import ITSELF, Original, Truth
from .output_error import OutputError, summed


@dataclass(frozen=True)
class Tally:
    """The errors of the outputs by name, on the samples whose layers are judged. `+` merges samples.

    `export` is the original against its ancestor; `model` the shipped model on the CPU against the original; and
    `device` the device against that run. `worst` has the lowest margin in `model` or, without a loss there, the lowest
    SQNR in `device`, and its sample. `worst_export` has the same for `export`.
    """

    model: Mapping[str, OutputError]
    device: Mapping[str, OutputError]
    export: Mapping[str, OutputError]
    inputs: Mapping[str, InputRange]
    worst: tuple[float, int]
    worst_export: tuple[float, int]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            summed(self.model, other.model),
            summed(self.device, other.device),
            summed(self.export, other.export),
            summed(self.inputs, other.inputs),
            min(self.worst, other.worst),
            min(self.worst_export, other.worst_export),
        )


def tally_sample(original: Original, truth: Truth, source: Truth, index: int, golden: Values, outputs: Values) -> Tally:
    """Measure one sample. `outputs` are the device's, `truth` the original's, and `source` those of its ancestor."""
    export = {} if source is truth else original.errors(truth.outputs, source)
    model = {} if original.label == ITSELF else original.errors(golden, truth)
    device = original.differences({name: x for name, x in outputs.items() if name in truth.outputs}, golden)
    answers = {name: error for name, error in device.items() if name not in original.states}
    worst = min((error.margin_db for error in model.values()), default=_lowest_db(answers))
    return Tally(
        model, device, export, input_ranges(original.shipped, golden), (worst, index), (_lowest_db(export), index)
    )


def _lowest_db(errors: Mapping[str, OutputError]) -> float:
    return min((error.sqnr_db for error in errors.values() if not math.isnan(error.sqnr_db)), default=math.inf)
