"""Recognizes a large dump that was made with other weights, before a long search for the place of each file."""

import math
from collections.abc import Sequence

from ...._core.thresholds import CLOSE_DISTANCE, RELATED_CORRELATION
from ...._core.values import is_blank
from ...._model import op_traits
from ..entry import DumpArray
from ..wrong_dump_checks import first_after_weights
from .by_elimination import likeness
from .state import MatchState

# If more files than this fit nothing, this many layers with weights are tested for whether they turn any file into
# another. Trying each file in each place takes seconds from 20 files on, and over 40 s for 400.
MANY_UNMATCHED_FILES, TESTED_PRODUCTS = 16, 3
# Testing a layer needs its input, so other weights are looked for only if one in this many tensors has a file.
MAX_TENSORS_PER_FILE = 3


def shows_other_weights(state: MatchState, left: Sequence[DumpArray]) -> bool:
    """Tell whether many entries are left, and nothing in the dump shows that it was made with the model's weights.

    After a wrong layer or another input, the later layers with weights still turn one entry into another. Where all
    those layers are wrong in one way, the first one's entry is still like its replay, or the entries are blank.
    """
    model, names = state.model, state.open_tensors()
    left = [entry for entry in left if state.choices[entry]]
    if len(left) <= max(MANY_UNMATCHED_FILES, len(state.pairs)) or len(names) > MAX_TENSORS_PER_FILE * len(left):
        return False
    matched = [(name, state.pairs[name].entry) for name in first_after_weights(model, state.pairs)]
    if any(state.fitting(name, state.expected[name], CLOSE_DISTANCE) or e in state.choices for name, e in matched):
        return False
    if 2 * sum(is_blank(state.model.specs[state.choices[e][0]].probed_entries([e])) for e in left) > len(left):
        return False
    stride = math.ceil(len(names) / len(left))  # of so many tensors in a row, one is likely to be in the dump
    products = [at for at, name in enumerate(names) if model.layers[model.position[name]].op in op_traits.COMPUTE_BOUND]
    if len(products) <= TESTED_PRODUCTS:
        return False
    first, *later = products
    tested = later[:: len(later) // TESTED_PRODUCTS][:TESTED_PRODUCTS]
    alike = (likeness(state, e, n) for n in names[first : first + stride] for e in state.candidates_among(n, left))
    return all(found < RELATED_CORRELATION for found in alike) and not any(
        _leads_to_another(state, name, entry, stride)
        for at in tested
        for name in names[max(at - stride, 0) : at]
        for entry in state.candidates_among(name, left)
    )


def _leads_to_another(state: MatchState, name: str, entry: DumpArray, products: int) -> bool:
    """Tell whether the entry, read as this tensor, gives another entry after a layer with weights."""
    model, source, spec = state.model, state.cpu_copy(entry, name), state.model.specs[name]
    for decoding in spec.decodings(source):
        weighted = False
        for later, value in model.after(name, spec.read(source, decoding).reshape(spec.shape), state.values, products):
            weighted |= model.layers[model.position[later.name]].op in op_traits.COMPUTE_BOUND
            if weighted and state.fitting(later.name, value, CLOSE_DISTANCE).keys() - {entry} and not is_blank(value):
                return True
    return False
