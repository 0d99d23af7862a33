"""The host's parser of frames."""

import io
from collections import Counter

import numpy as np
import pytest

from tests.devices.process.mutations import frame, mutations
from workbench._devices.process.agent import DTYPES, read_frame

VALUES = {dtype: np.arange(6).reshape(2, 3).astype(dtype).T for dtype in DTYPES.values()}
VALUES |= {"é": np.array([["é", ""]], object), "scalar": np.array(1.5), "empty": np.empty((0, 2), "f4")}
VALUES |= {"sequence": [np.ones(1), np.ones(2)], "none": []}
FRAME = frame("run", VALUES, "é")


def test_a_frame_gives_back_what_was_written():
    assert repr(read_frame(io.BytesIO(FRAME))) == repr(("run", "é", VALUES))


def test_a_frame_cut_anywhere_is_noticed():
    for length in range(len(FRAME)):
        with pytest.raises(EOFError):
            read_frame(io.BytesIO(FRAME[:length]))


def test_a_damaged_frame_is_read_or_raises_one_of_two_errors():
    def outcome(stream):
        try:
            read_frame(io.BytesIO(stream))
        except EOFError:
            return "cut"
        except ValueError:
            return "garbled"
        return "read"

    outcomes = Counter(map(outcome, mutations([FRAME], 10_000)))
    assert min(outcomes[kind] for kind in ("cut", "garbled", "read")) > 100
