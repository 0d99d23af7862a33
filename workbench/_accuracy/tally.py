"""The accuracy of some samples, in a form that can be merged, and the rows of the result that follow from it."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from .._core.values import Values
from .._report.schema import AccuracyRow
from .bound import MetricBound
from .input_ranges import InputRange, input_ranges
from .original import ITSELF, Original, Truth
from .output_error import OutputError, summed


@dataclass(frozen=True)
class Tally:
    """The errors of the outputs by name. `+` merges samples.

    `shipped` is the device against the original, or against its module. It is made up of `export`, the original against
    its module; `model`, the shipped model on the CPU against the original; and `device`, the device against that run.
    `worst` has the lowest margin in `model`, and its sample. `worst_export` has the same for `export`.
    """

    samples: int
    shipped: Mapping[str, OutputError]
    model: Mapping[str, OutputError]
    device: Mapping[str, OutputError]
    metric_sums: Mapping[str, float]
    inputs: Mapping[str, InputRange]
    worst: tuple[float, int]
    export: Mapping[str, OutputError]
    worst_export: tuple[float, int]

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.samples + other.samples,
            summed(self.shipped, other.shipped),
            summed(self.model, other.model),
            summed(self.device, other.device),
            summed(self.metric_sums, other.metric_sums),
            summed(self.inputs, other.inputs),
            min(self.worst, other.worst),
            summed(self.export, other.export),
            min(self.worst_export, other.worst_export),
        )

    def rows(self, is_excused: bool) -> Iterator[AccuracyRow]:
        """Yield a row for each output. With `is_excused`, no error counts as ruin."""
        for name, error in self.shipped.items():
            measured, problem = error.metrics.size > 0 and not error.other_shape, "" if is_excused else error.problem
            yield AccuracyRow(
                output=name,
                sqnr_db=error.sqnr_db,
                cosine=error.metrics.cosine if measured else math.nan,
                top1=error.top1,
                max_abs=error.metrics.largest if measured else math.nan,
                usable=not problem,
                problem=problem,
                weakest_part_db=error.weakest_part_db,
                export_sqnr_db=self.export[name].sqnr_db if name in self.export else math.nan,
                quantization_sqnr_db=self.model[name].sqnr_db if name in self.model else math.nan,
                device_sqnr_db=self.device[name].sqnr_db if name in self.device else math.nan,
            )


def tally_sample(
    original: Original,
    truth: Truth,
    source: Truth,
    final: Truth,
    index: int,
    golden: Values,
    outputs: Values,
    skipped: Collection[str],
    bound: MetricBound | None,
) -> Tally:
    """Measure one sample. `outputs` are the device's, and those in `skipped` differ by chance.

    `truth` has the original's outputs, and `source` those of its module, if it has one. `final` is `source` on its own
    state, which differs only over steps.

    An output that a log lacks is taken from `golden`, if that can show a loss against the original.
    """
    is_own, is_direct = original.label == ITSELF, final is truth
    export = {} if source is truth else original.errors(truth.outputs, source)
    export = {name: error for name, error in export.items() if name not in skipped}
    truth = Truth({name: x for name, x in truth.outputs.items() if name not in skipped}, truth.parts)
    given = {
        name: x
        for name, x in {**({} if is_own else golden), **outputs}.items()
        if name in truth.outputs.keys() & final.outputs.keys()
    }
    shipped = original.errors(given, final)
    model = {} if is_own else original.errors(golden, truth)
    return Tally(
        samples=1,
        shipped=shipped,
        model=model,
        device=shipped if is_own and is_direct else original.differences(outputs, golden),
        metric_sums=bound.measure({name: final.outputs[name] for name in given}, given, index) if bound else {},
        inputs=input_ranges(original.shipped, golden),
        worst=(min((error.margin_db for error in model.values()), default=math.inf), index),
        export=export,
        worst_export=(
            min((error.sqnr_db for error in export.values() if not math.isnan(error.sqnr_db)), default=math.inf),
            index,
        ),
    )
