"""Neither simulated NPU takes scales by block."""

import numpy as np
import pytest

import workbench
from tests.build import Net


@pytest.mark.parametrize(("device", "words"), [("vsi-sim", "took no layer"), ("dpu-sim", "not one constant")])
@pytest.mark.parametrize(("axis", "shape"), [(0, (4, 16)), (1, (16, 4))])
def test_weights_in_blocks_are_refused(axis, shape, device, words):
    net, grid = Net(), (np.array(1 / 32, "f"), np.array(0, "i1"))
    codes, blocks = net.rng.integers(-9, 9, (16, 16), "i1"), (np.full(shape, 1 / 64, "f"), np.zeros(shape, "i1"))
    x = net.DequantizeLinear("xd", net.QuantizeLinear("xq", net.input("x", net.normal(8, 16)), *grid), *grid)
    y = net.Gemm("gemm", x, net.DequantizeLinear("weights", codes, *blocks, axis=axis, block_size=4))
    model, feed = net.done(net.DequantizeLinear("yd", net.QuantizeLinear("yq", y, *grid), *grid))
    with pytest.raises(workbench.WorkbenchError, match=words):
        workbench.compare(model, device, feed)
