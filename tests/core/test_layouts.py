import numpy as np
import pytest

from workbench._core.layouts import PADDED, Layout, transpositions

X = np.arange(1, 121).reshape(2, 5, 3, 4)
LAYOUTS = [
    Layout.plain(4),
    Layout.channels_last(4),
    Layout.channels_first(4),
    Layout.in_blocks(X.shape, 4),
    Layout(PADDED, (0, 2, 3, 1), (2, 8, 3, 6)),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_reading_and_indexing_find_what_was_written(layout):
    stored = layout.write(X)
    assert stored.shape == layout.stored(X.shape)
    np.testing.assert_array_equal(layout.read(stored.ravel(), X.shape), X)
    np.testing.assert_array_equal(stored.ravel()[layout.index(np.indices(X.shape), X.shape)], X)


def test_the_last_block_of_channels_is_filled_with_zeros():
    assert Layout.in_blocks(X.shape, 4).write(X)[0, :, 0, 0].tolist() == [[1, 13, 25, 37], [49, 0, 0, 0]]


def test_axes_of_size_one_add_no_transposition():
    assert [layout.order for layout in transpositions((1, 3, 1, 4))] == [(0, 2, 3, 1)]
