"""The compiled 8-bit matrix product of the simulators.

Arrays are C-contiguous, not empty, and indexed within bounds. Callers check that; the loops do not.
"""

from numpy import ndarray

TILE: tuple[int, int]
"""The rows and columns that are multiplied at a time."""

def paths() -> dict[str, int]:
    """Return the instruction sets that this CPU can run, slowest first, each with its number for `Job`."""

class Job:
    """A stack of matrix products. With `at, row, channel = starts[m]`, `y[m, r, j]` is the requantized form of

        sum over k of ((x[at + taps[k] + places[j]] ^ x_flip) - x_zero)
                    * ((weights[row + r, k] ^ weight_flip) - weight_zero[channel + r])

    with `bias[channel + r]` added, times `multiplier[channel + r]`. `x`, `weights` and `y` are uint8, `weight_zero` is
    int16, `bias` and `multiplier` are float64, and the rest int64. `taps` and `places` strictly ascend. `output` has
    the fields of `Output` in integer.h. A task is a piece of one matrix, whose sides are multiples of `TILE`.
    """

    def __init__(
        self,
        *,
        path: int,
        x: ndarray,
        x_flip: int,
        x_zero: int,
        taps: ndarray,
        places: ndarray,
        weights: ndarray,
        weight_flip: int,
        weight_zero: ndarray,
        starts: ndarray,
        bias: ndarray,
        multiplier: ndarray,
        output: dict[str, float],
        y: ndarray,
        task_rows: int,
        task_columns: int,
    ) -> None: ...
    @property
    def scratch_bytes(self) -> int: ...
    def work(self, memory: ndarray) -> None:
        """Run tasks until none is left. Any number of threads may call this, each with its own `memory`.

        `memory` is a uint8 array of `scratch_bytes` bytes.
        """
