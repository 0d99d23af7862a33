"""One array of a dump, before it is matched to a tensor of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..._core.errors import WorkbenchError
from ..._core.profile import DeviceProfile
from ..encodings import Encoding


@dataclass(frozen=True, eq=False)
class DumpArray:
    """One array of a dump, with what its file says about it. Variables call it an `entry`.

    It has `values`, or `raw` bytes of unknown type. A file that can be read both ways has both.
    """

    label: str  # the file's path inside the dump, then `:key` if it holds several
    name: str = ""  # what the dump calls the tensor
    values: np.ndarray | None = None
    raw: np.ndarray | None = None
    verbatim: bool = False  # the name is exact, and was not changed to suit a file system
    shaped: bool = False  # `values` has the tensor's own shape
    dims: tuple[int, ...] = ()  # a shape that is stated beside flat values, as in the file's name
    slack: int = 0  # how many bytes at the end of `raw` may be blank lines
    digits: int = 0  # the significant digits of printed values
    decimals: int = 0  # their places after the point, if these are fixed
    is_unended: bool | None = None  # printed values end with no white space, so the last may be cut
    port: tuple[str, int] | None = None  # "input" or "output" of the graph, and which
    order: int | None = None  # when the device computed it
    may_count_down: bool = False  # `order` may run from the last layer to the first
    sample: int = 0
    batch_item: bool = False  # `sample` may count along the batch axis instead
    complete: bool = False  # the format has only the model's own tensors, in their own types
    is_reference: bool = False  # the tool computed it on the CPU, to set the device's run against
    profile: DeviceProfile = DeviceProfile()  # noqa: RUF009  # what is known of the tool that writes the format
    run: str = ""  # which run of an RKNN snapshot it is from
    keeps_names: bool = False  # its tool never gives a tensor's name to another one
    simulated: bool = False  # the tool computed it on the host, and no chip did
    unread: str = ""  # why the file is not read, though nothing is lost by that
    encodings: Mapping[str, Encoding] | None = None  # what a parameter file holds in place of values
    cpu_copy: "DumpArray | None" = None  # what the CPU gave for the same tensor
    problem: WorkbenchError | None = None  # why a file that may be no part of the dump could not be read
    probed: dict[object, np.ndarray] = field(default_factory=dict, init=False)  # a cache of `TensorSpec.distances`

    @property
    def size(self) -> int:
        """The number of its values or, if it has none, of its bytes."""
        return next((held.size for held in (self.values, self.raw) if held is not None), 0)

    @property
    def amount(self) -> str:
        """The size with its unit, for messages."""
        return f"{self.size:,} {'bytes' if self.values is None else 'values'}"
