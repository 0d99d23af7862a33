"""The demo: the digits model on the CPU, then on a simulated device with a planted bug."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from .._api import compare
from .._core.values import Value, Values
from .._devices.base import Compile, Device
from .._devices.cpu import CpuDevice
from .._logs.log import DeviceInfo
from .._model.load import bundled
from .._model.program import Program
from .._result.comparison import Comparison

BUGGY_LAYER = "conv2"


@dataclass(frozen=True)
class BuggyDevice(Device):
    """A device that computes as the CPU does, but puts all padding of one convolution at the top and the left."""

    name: str = "buggy-npu"

    @contextmanager
    def open(self) -> Iterator[Compile]:
        with CpuDevice(self.name).open() as compile:
            yield lambda program: partial(self._run, compile, program)

    def _run(self, compile: Compile, program: Program, feed: Values) -> tuple[dict[str, Value], DeviceInfo]:
        model = program.copy_skeleton()
        for node in (node for node in model.graph.node if node.name == BUGGY_LAYER):
            next(attribute for attribute in node.attribute if attribute.name == "pads").ints[:] = [2, 2, 0, 0]
        outputs, origin = compile(replace(program, skeleton=model))(feed)
        return outputs, replace(origin, simulator=True)


def demo() -> tuple[Comparison, Comparison]:
    """Return the comparisons of the digits model on the CPU and on `BuggyDevice`."""
    images = bundled("digits.npz")
    return compare("digits", "cpu", images), compare("digits", BuggyDevice(), images)
