"""Makes the result's table of outputs."""

import math
from collections.abc import Collection, Iterator, Mapping

from .._report.schema import STATE, AccuracyRow
from .original import ITSELF, Original
from .output_error import CHANNELS, OutputError
from .tally import Tally


def accuracy_rows(
    original: Original, errors: Mapping[str, OutputError], tally: Tally, states: Collection[str], is_excused: bool
) -> Iterator[AccuracyRow]:
    """Yield a row for each output. With `is_excused`, and for `states`, no error counts as ruin."""
    for name, error in errors.items():
        is_measured, decides = error.metrics.size > 0 and not error.other_shape, not (is_excused or name in states)
        problem = error.problem if decides else ""
        hides_error = original.label != ITSELF and name in original.chosen
        doubt = error.doubt(hides_error) if decides and not problem else ""
        export, model, device = (
            stage[name].sqnr_db if name in stage else math.nan for stage in (tally.export, tally.model, tally.device)
        )
        yield AccuracyRow(
            output=name,
            sqnr_db=error.sqnr_db,
            cosine=error.metrics.cosine if is_measured else math.nan,
            top1=error.top1,
            max_abs=error.metrics.largest if is_measured else math.nan,
            usable=None if doubt else not problem,
            problem=problem or doubt,
            weakest_part_db=math.nan if name in states else error.weakest_part_db,
            export_sqnr_db=export,
            quantization_sqnr_db=model,
            device_sqnr_db=device,
            kind=STATE if name in states else _kind(error),
        )


def _kind(error: OutputError) -> str:
    nouns = (found.noun for kind, found in error.answers.items() if kind != CHANNELS)
    return {"answer": "classes"}.get(noun := next(nouns, "number"), f"{noun}s")
