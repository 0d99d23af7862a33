"""Data sets, and devices that workers can import."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests import fakes


def samples(count, odd=None):
    """Sample `odd` has one very bright pixel."""
    for index in range(count):
        x = np.random.default_rng(index).standard_normal((1, 3, 6, 6), np.float32)
        x[0, 0, 2, 2] += 100 * (index == odd)
        yield {"x": x}


def rare_fault(model, feed):
    """Wrong at conv2, on bright pixels alone."""
    return (fakes.faulty({"conv2": fakes.garbled}) if feed["x"].max() > 50 else fakes.plain)(model, feed)


@dataclass
class Mortal:
    """`rare_fault`, but the first worker to meet the bright pixel dies of it."""

    grave: Path
    coordinator: int
    __name__ = "rare_fault"

    def __call__(self, model, feed):
        if feed["x"].max() > 50 and os.getpid() != self.coordinator and not self.grave.exists():
            self.grave.touch()
            os._exit(9)
        return rare_fault(model, feed)
