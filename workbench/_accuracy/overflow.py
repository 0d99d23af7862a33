"""Finds the layers in which a float16 model's values become Inf."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.errors import listing
from .._core.values import Values, joined
from .._model.layers import Layer
from .._model.mask_sources import can_hold_mask
from .original import Original
from .tally import Tally
from .widen import WideInterpreter


def overflow_reasons(original: Original, layers: Sequence[Layer], golden: Values, tally: Tally) -> Iterator[str]:
    """Yield a sentence on the first layer that turns finite inputs into Inf or NaN, unless the original has NaN too."""
    if any(error.metrics.expected_nan for error in tally.model.values()):
        return
    spoiled = {name for name, value in golden.items() if _has_overflowed(original, name, joined(value))}
    births = [layer for layer in layers if spoiled.intersection(layer.outputs) and spoiled.isdisjoint(layer.inputs)]
    if not births:
        return
    first, others = births[0], [layer.name for layer in births[1:]]
    name, wide = next(name for name in first.outputs if name in spoiled), WideInterpreter(original.shipped.graph)
    exact = wide.run(wide.graph.in_order(first.nodes), {source: golden[source] for source in first.inputs}, [name])
    if np.isfinite(peak := float(np.abs(joined(exact[name])).max())):
        cause = f"Inf is born at {first.op} {first.name!r}: its output reaches {peak:.3g}, and overflows float16."
    elif any(error.problem for error in tally.model.values()):
        cause = f"NaN or Inf is born at {first.op} {first.name!r}: a value that it reads may be zero only in float16."
    else:
        return
    more = f" The same happens at {listing(others, 2)}." if others else ""
    yield f"{cause}{more} Keep the layers that write and read such values in float32."


def _has_overflowed(original: Original, name: str, x: np.ndarray) -> bool:
    """Tell whether a float16 tensor holds NaN or Inf. An attention mask may hold -Inf."""
    if x.dtype != np.float16 or np.isfinite(x).all():
        return False
    is_negative = bool((x < np.inf).all())
    return not (is_negative and can_hold_mask(original.shipped.graph, original.shipped.constant, name))
