"""Matches the arrays that a live device dumps to the model's tensors."""

from collections.abc import Sequence

import numpy as np

from ..._core.profile import DeviceProfile
from ..._core.values import Values
from ..._golden.interpreter import Interpreter
from ..._model.layers import Layer
from .entry import DumpArray
from .match.by_name import Names
from .match.match import Matched, match_sample


def match_arrays(
    cpu: Interpreter, layers: Sequence[Layer], arrays: Values, feed: Values, profile: DeviceProfile
) -> Matched:
    """Return the sample for arrays that have the names of the compiler's own graph."""
    names = Names(cpu.graph, layers)
    entries = (DumpArray(n, n, np.asarray(x), verbatim=True, shaped=True, profile=profile) for n, x in arrays.items())
    return match_sample(cpu, layers, {entry: names.name_match(entry) for entry in entries}, feed)
