"""All subjects of a format, and the samples that show a device's precision."""

from . import operators, tflite
from .specimen import Specimen, SweepSubject
from .stream import redrawn

# Products that are long enough for a narrow format to show, with all other choices the simplest.
_PRODUCT = {
    "the number of rows M": 16,
    "the inner size K": 64,
    "the number of columns N": 32,
    "`B` is a constant": True,
}
_CONVOLUTION = {f"the number of {side} channels in a group": 16 for side in ("input", "output")}
_CONVOLUTION |= {"size[-1]": 8, "size[-2]": 8}
SAMPLES = {"MatMul": _PRODUCT, "Conv": _CONVOLUTION, "FULLY_CONNECTED": _PRODUCT, "CONV_2D": _CONVOLUTION}


def subjects(is_tflite: bool) -> list[SweepSubject]:
    return tflite.SUBJECTS if is_tflite else operators.SUBJECTS


def samples(is_tflite: bool) -> list[Specimen]:
    """Return a float32 matrix product and a float32 convolution."""
    drawn = (redrawn(subject, 0, SAMPLES[subject.name]) for subject in subjects(is_tflite) if subject.name in SAMPLES)
    return [specimen for specimen in drawn if specimen]
