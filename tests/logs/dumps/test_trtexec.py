"""What `trtexec --exportOutput` writes beside its JSON."""

import numpy as np
import pytest

import workbench
from tests import build


@pytest.mark.parametrize(("values", "shape"), [([1, -1, 2, -2], "1x2"), ([-1, -1, -2, -2], "1x0")])
def test_trtexecs_note_gives_the_shape_of_an_output_that_depends_on_the_data(values, shape, tmp_path):
    net = build.Net()
    model, feed = net.done(net.NonZero("y", net.Relu("r", net.input("x", np.float32(values)))))
    right = np.array(np.nonzero(feed["x"] > 0))
    text = f"Final shape is {shape} reported by the output allocator.\n{', '.join(map(str, right.flat))}"
    rows = f'{{ "name" : "r", "dimensions" : "4", "values" : {np.maximum(values, 0).tolist()} }}'
    (path := tmp_path / "out.json").write_text(
        f'[ {rows}, {{ "name" : "y", "dimensions" : "1x-1", "values" : [ {text} ] }} ]'
    )
    result = workbench.compare(model, path, feed)
    assert result.ok and result.layers.status[0] == "ok"
    if right.size:
        np.testing.assert_array_equal(workbench.read_log(path, model, feed)["y"], right)
