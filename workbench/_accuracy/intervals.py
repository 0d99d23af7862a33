"""95% intervals for the difference between two models that ran on the same samples."""

import math

import numpy as np

Z, ONE_SIDED_Z = 1.959964, 1.644854
RESAMPLES, DRAWN_AT_ONCE = 999, 1 << 20


def share_interval(hits: int, count: int, is_one_sided: bool = False) -> tuple[float, float]:
    """Return Wilson's interval for a share. With `is_one_sided`, each end alone holds in 95% of cases."""
    z = ONE_SIDED_Z if is_one_sided else Z
    reach = z * math.sqrt(hits * (count - hits) / max(count, 1) + z * z / 4)
    centre, total = hits + z * z / 2, count + z * z
    return max((centre - reach) / total, 0.0), min((centre + reach) / total, 1.0)


def paired_share_interval(gained: int, lost: int, count: int) -> tuple[float, float]:
    """Return Agresti and Min's interval for the difference of two shares, from the cases in which they differ."""
    gains, losses, count = (gained + 0.5) / (count + 2), (lost + 0.5) / (count + 2), count + 2
    reach = Z * math.sqrt((gains + losses - (gains - losses) ** 2) / count)
    return max(gains - losses - reach, -1.0), min(gains - losses + reach, 1.0)


def paired_difference(
    original: np.ndarray, shipped: np.ndarray, counts: np.ndarray, is_exponent: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the difference of two means along the last axis, and its standard error. See `paired_mean_interval`."""
    total = counts.sum(-1, keepdims=True)
    first, second = original.sum(-1, keepdims=True) / total, shipped.sum(-1, keepdims=True) / total
    before, after = original - first * counts, shipped - second * counts
    if is_exponent:
        first, second = np.exp(first), np.exp(second)
        before, after = first * before, second * after
    return (second - first)[..., 0], np.linalg.norm(after - before, axis=-1) / total[..., 0]


def paired_mean_interval(
    original: np.ndarray, shipped: np.ndarray, counts: np.ndarray, is_exponent: bool = False
) -> tuple[float, float]:
    """Return the studentized bootstrap's interval for the difference of two means, or of their exponentials.

    Each sample has a sum for both models over `counts` positions. Whole samples are drawn, since the positions of one
    are not independent. The interval is infinite if the samples are too few to tell.
    """
    if (samples := len(counts)) < 2:
        return -math.inf, math.inf
    with np.errstate(all="ignore"):
        difference, error = paired_difference(original, shipped, counts, is_exponent)
        if not 0 < error < math.inf:
            return float(difference - error), float(difference + error)
        rng, step, ratios = np.random.default_rng(0), max(DRAWN_AT_ONCE // samples, 1), []
        for start in range(0, RESAMPLES, step):
            drawn = rng.integers(samples, size=(min(step, RESAMPLES - start), samples))
            differences, errors = paired_difference(original[drawn], shipped[drawn], counts[drawn], is_exponent)
            ratios.append((differences - difference) / np.where(errors > 1e-9 * error, errors, 0))
        tail = (RESAMPLES + 1) // 40
        low, high = np.sort(np.nan_to_num(np.concatenate(ratios), posinf=np.inf, neginf=-np.inf))[[-tail, tail - 1]]
    return float(difference - max(low, 0) * error), float(difference - min(high, 0) * error)
