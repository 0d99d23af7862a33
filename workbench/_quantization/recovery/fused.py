"""Judges the float tensors that a tool dumps from inside a fused unit, as between a convolution and its activation.

One that is within a step of its own range is left out, and its unit is judged as a whole.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..._core import thresholds as t
from ..._core.attention_masks import measure_unmasked
from ..._core.metrics import Metrics
from ..._logs.log import Concern
from ..._model import op_traits
from .fit import QuantizationFit
from .roundings import Place
from .units import Unit


def fused_errors(fit: QuantizationFit) -> dict[str, Metrics]:
    """Return the error of each such tensor that is off by more than a step, in values that the unit keeps."""

    def kept(name: str, x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0) if all(node.op_type == "Relu" for node in fit.cpu.graph.consumers[name]) else x

    errors = {
        name: measure_unmasked(kept(name, fit.fitter.logged(name)), kept(name, np.asarray(unit.best.expected[name])))
        for unit in fit.units
        for name, found in unit.best.outputs.items()
        if found.form == "fused" and not unit.is_reproduced
    }
    return {
        name: error for name, error in errors.items() if error.max_abs > t.FUSED_STEPS * fit.activations[name].scale
    }


def wrong_fused(
    fit: QuantizationFit, places: Mapping[Unit, Sequence[Place]], off: Mapping[str, Metrics]
) -> Iterator[Concern]:
    """Yield a fault for each wrong one. The QDQ model often has no layer that gives it.

    Where the tool may round inside the unit, it takes a gross error, or a next layer that does not follow from it.
    """
    not_followed = {name for unit in fit.units if _is_plainly_off(unit) for name in unit.region.inputs}
    for unit in fit.units:
        for name in (name for name in unit.best.outputs if name in off):
            if not places[unit] or name in not_followed or off[name].error_share > t.GROSS_SHARE:
                text = (
                    f"{name!r} lies inside a fused unit, and differs from the CPU's on the same inputs by up to "
                    f"{off[name].max_abs:.3g}, and by {off[name].error_share:.1%} of its RMS."
                )
                yield Concern(text, "fault", unit.region.names)


def _is_plainly_off(unit: Unit) -> bool:
    """Tell whether a unit of one input, with no weights and no function to approximate, is mostly off by a step."""
    is_plain = len(unit.region.inputs) == 1 and not unit.weights and not unit.region.has(op_traits.ABSOLUTE_ERROR)
    return is_plain and not unit.is_reproduced and unit.best.error * t.EXACT_STEPS > 1
