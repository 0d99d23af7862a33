"""Says where in a tensor the wrong elements lie."""

import numpy as np

# Wrong elements are said to be confined on an axis if they lie at up to this share of its indices, side by side.
CONFINED_SHARE = 0.75
# Indices that are apart may be chance. They must be at most this share, with this many wrong elements for each.
SCATTERED_SHARE, SCATTERED_COUNT = 0.5, 4
# Wrong elements with gaps between them are said to lie in one stretch if random places do so less often than this.
STRETCH_CHANCE = 0.001

SHOWN = 4


def describe_error_pattern(wrong: np.ndarray, channels_last: bool = False) -> str:
    """Return a phrase to follow "N values are wrong", or "" if there is no pattern to describe."""
    count = np.count_nonzero(wrong)
    if count < 2 or count == wrong.size:
        return ""
    channels_last = channels_last and wrong.ndim >= 4
    parts, planes = _confined(wrong, channels_last), np.moveaxis(wrong, -1, 1) if channels_last else wrong
    for width in (1, 2, 3) if wrong.ndim >= 4 and not parts else ():
        if (inner := planes[..., width:-width, width:-width]).size and not inner.any():
            return f", all on the border ({width} wide)"
    parts = parts or _in_a_stretch(wrong, channels_last)
    return f", all in {' and '.join(parts)}" if parts else ", scattered over the tensor"


def _confined(wrong: np.ndarray, channels_last: bool) -> list[str]:
    """Describe each axis on which the wrong elements lie at fewer indices than chance would give."""
    parts = []
    for axis, size in enumerate(wrong.shape):
        hit = _hit(wrong, axis)
        together = hit[-1] - hit[0] == hit.size - 1
        repeated = np.count_nonzero(wrong) >= SCATTERED_COUNT * hit.size
        if hit.size <= CONFINED_SHARE * size and (together or (repeated and hit.size <= SCATTERED_SHARE * size)):
            parts.append(f"{_indices(hit, size, _noun(axis, wrong.ndim, channels_last))} of {size} (axis {axis})")
    return parts


def _in_a_stretch(wrong: np.ndarray, channels_last: bool) -> list[str]:
    """Describe each axis on which the wrong elements have gaps between them, but lie closer than chance would give."""
    parts, count = [], np.count_nonzero(wrong)
    for axis, size in enumerate(wrong.shape):
        hit = _hit(wrong, axis)
        share = (stretch := np.arange(hit[0], hit[-1] + 1)).size / size
        if share <= CONFINED_SHARE and count * share ** (count - 1) < STRETCH_CHANCE:
            parts.append(f"{_indices(stretch, size, _noun(axis, wrong.ndim, channels_last))} of {size} (axis {axis})")
    return parts


def _hit(wrong: np.ndarray, axis: int) -> np.ndarray:
    return np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))


def _noun(axis: int, rank: int, channels_last: bool) -> str:
    if channels_last:
        return {rank - 1: "channel", rank - 2: "column", rank - 3: "row"}.get(axis, "slice")
    if axis == 1 and rank >= 4:
        return "channel"
    return {rank - 1: "column", rank - 2: "row"}.get(axis, "slice")


def _indices(hit: np.ndarray, size: int, noun: str) -> str:
    nouns = noun if hit.size == 1 else f"{noun}s"
    if hit[0] == size - hit.size:
        return f"the last {nouns}" if hit.size == 1 else f"the last {hit.size} {nouns}"
    if hit.size > 2 and hit[-1] - hit[0] == hit.size - 1:
        return f"{nouns} {hit[0]} to {hit[-1]}"
    return f"{nouns} {', '.join(map(str, hit[:SHOWN]))}" + (f" and {hit.size - SHOWN} more" if hit.size > SHOWN else "")
