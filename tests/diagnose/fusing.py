"""A simulated device whose faults taps hide, and a deep model for it."""

from tests import build, fakes


def deep(blocks=24):
    net = build.Net()
    x = net.input("x", net.normal(4, 8))
    for index in range(blocks):
        x = net.Add(f"add{index}", x, net.Tanh(f"tanh{index}", net.dense(f"dense{index}", x, 8, 8)))
    return net.done(x)


class Fusing:
    """It gets `after` wrong where that directly follows an untapped `before`, for each such pair."""

    def __init__(self, *pairs, refuses=lambda outputs: False):
        self.pairs, self.refuses, self.calls = pairs, refuses, 0
        self.compiled = set()

    def __call__(self, model, feed):
        self.calls += 1
        self.compiled.add(model.SerializeToString())
        outputs, nodes = {v.name for v in model.graph.output}, {node.name for node in model.graph.node}
        if self.refuses(outputs):
            raise RuntimeError("no memory for these outputs")
        fused = [after for before, after in self.pairs if before not in outputs and {before, after} <= nodes]
        return fakes.faulty(dict.fromkeys(fused, fakes.scaled(0.5)))(model, feed)
