"""The finding for a log that holds other inputs than the given ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.status import Severity
from ..._core.values import is_float, joined, same_bits, shape_of
from ..._inputs.dataset import InputSample
from ..._model.layers import Layer
from ..._report.input_pictures import input_pictures
from ..._report.schema import FindingData
from .input_difference import input_difference

# Values that differ by no more than this share of their range may be two decoders' results for one picture.
ONE_LEVEL = 1.001 / 255  # with room for rounding
JUDGED = "The layers were judged on the log's own input."


def of_logged_inputs(others: Sequence[InputSample], layers: Sequence[Layer]) -> Iterator[FindingData]:
    """Yield a finding for each input that differs, from the first sample on which it is furthest off."""
    for name in dict.fromkeys(name for other in others for name in other.intended):
        differing = [other for other in others if name in other.intended]
        lead = next((other for other in differing if _severity(other, name) == "fault"), differing[0])
        given, logged = lead.intended[name], lead.feed[name]
        words = f"input {name!r} has the shape {list(shape_of(logged))}, not {list(shape_of(given))}"
        if shape_of(given) == shape_of(logged):
            words = input_difference({**lead.given, name: joined(given)}, name, joined(logged)).words
        if any(same_bits(logged, other.intended[name]) for other in differing):
            words = f"input {name!r} is that of another sample, so the samples are in another order"
        count = f" That is so on {len(differing)} samples." * (len(differing) > 1)
        text = f"The log holds other values than the given ones: {words}.{count} {JUDGED}"
        readers = tuple(layer.name for layer in layers if name in layer.inputs) or (layers[0].name,)
        pictures = input_pictures(joined(given), joined(logged))
        yield FindingData(readers, _severity(lead, name), "input", text, lead.index, side="host", pictures=pictures)


def _severity(other: InputSample, name: str) -> Severity:
    given, logged = joined(other.intended[name]), joined(other.feed[name])
    if given.shape != logged.shape or not (is_float(given.dtype) or (given.dtype == np.uint8 and given.ndim > 2)):
        return "fault"
    with np.errstate(all="ignore"):
        a, b = given.astype(np.float64), logged.astype(np.float64)
        return "imprecise" if np.abs(a - b).max() <= ONE_LEVEL * np.ptp(a) else "fault"
