"""Plants faults that need two conditions at once, and counts those that a sweep finds and describes.

python -m benchmarks.sweep_planted [--faults N] [--seed N] [--alone]

Each fault is a random pair of one operator's conditions below, with one of three kinds of damage. The operator gets the
number of cases that it has in a default sweep of all operators or, with --alone, in a default sweep of itself.
"""

import argparse
import itertools
import random
import re
import time

import numpy as np

import workbench
from tests.sweep.planting import last_value, planted, scaled, shifted
from workbench._sweep.cases.operators import SUBJECTS
from workbench._sweep.plan import tasks_for

# A condition is a test of a call, and a pattern that a sentence which states it must match.
HALF = lambda c: c.x[0].dtype == np.float16, "float16"
BATCH = lambda c: c.x[0].shape[0] > 1, "batch size|axis 0"
WINDOW = {
    "stride": (lambda c: max(c.get("strides", [1])) > 1, "strides"),
    "dilation": (lambda c: max(c.get("dilations", [1])) > 1, "dilations"),
    "uneven pads": (lambda c: (p := c.get("pads", []))[: len(p) // 2] != p[len(p) // 2 :], "pads"),
    "oblong kernel": (lambda c: len(set(c.get("kernel_shape"))) > 1, "kernel_shape"),
    "batch": BATCH,
    "one axis": (lambda c: c.x[0].ndim == 3, "spatial axes|rank"),
    "float16": HALF,
}
CONVOLUTION = WINDOW | {
    "group": (lambda c: c.get("group", 1) > 1, "group"),
    "bias": (lambda c: c.has(2), "`B`"),
    "many channels": (lambda c: c.x[0].shape[1] > 16, "input channels|axis 1 of `X`"),
}
TENSOR = {
    "rank 4 or more": (lambda c: c.x[0].ndim > 3, "rank"),
    "long rows": (lambda c: c.x[0].ndim and c.x[0].shape[-1] > 16, "last axis"),
    "odd rows": (lambda c: c.x[0].ndim and c.x[0].shape[-1] % 4, "last axis"),
    "float16": HALF,
}
ALONG = TENSOR | {"inner axis": (lambda c: c.get("axis", -1) not in (-1, c.x[0].ndim - 1), "axis`")}
BINARY = {
    "broadcast": (lambda c: c.x[0].shape != c.x[1].shape, "broadcast"),
    "constant": (lambda c: any(c.is_constant), "constant"),
    "int32": (lambda c: c.y.dtype == np.int32, "int32"),
    "rank 4 or more": (lambda c: c.y.ndim > 3, "rank"),
    "many values": (lambda c: c.y.size > 256, "number of elements"),
}
CONDITIONS = {
    "Conv": CONVOLUTION,
    "ConvTranspose": {name: CONVOLUTION[name] for name in ("stride", "dilation", "group", "bias", "batch")},
    "MaxPool": WINDOW | {"ceil_mode": (lambda c: c.get("ceil_mode"), "ceil_mode")},
    "AveragePool": WINDOW | {"count_include_pad": (lambda c: c.get("count_include_pad"), "count_include_pad")},
    "Gemm": {
        "transA": (lambda c: c.get("transA"), "transA"),
        "transB": (lambda c: c.get("transB"), "transB"),
        "alpha": (lambda c: c.get("alpha", 1) != 1, "alpha"),
        "bias": (lambda c: c.has(2), "`C`"),
        "many columns": (lambda c: c.y.shape[1] > 32, "columns N|last axis of the output"),
    },
    "MatMul": {
        "long sums": (lambda c: c.x[0].shape[-1] > 64, "size K|last axis of `A`"),
        "odd sums": (lambda c: c.x[0].shape[-1] % 8, "size K|last axis of `A`"),
        "constant": (lambda c: c.is_constant[1], "constant"),
        "batch": (lambda c: c.x[0].ndim > 2, "rank|batch axes"),
        "float16": HALF,
    },
    **dict.fromkeys(("Add", "Mul", "Div", "Max"), BINARY),
    "Softmax": TENSOR | {"first axis": (lambda c: c.get("axis") in (0, -c.x[0].ndim), "axis`")},
    "LayerNormalization": ALONG | {"bias": (lambda c: c.has(2), "`B`")},
    "ReduceSum": TENSOR | {"no keepdims": (lambda c: c.get("keepdims") == 0, "keepdims")},
    "ArgMax": TENSOR | {"last index": (lambda c: c.get("select_last_index"), "select_last_index")},
    "Concat": TENSOR | {"three inputs": (lambda c: len(c.x) > 2, "number of inputs")},
    "Gather": TENSOR | {"negative index": (lambda c: (c.x[1] < 0).any(), "negative")},
    "Slice": TENSOR | {"negative step": (lambda c: c.has(4) and (c.x[4] < 0).any(), "steps")},
    "Pad": TENSOR | {"reflect": (lambda c: c.get("mode") == "reflect", "reflect")},
    "Resize": {
        "linear": (lambda c: c.get("mode") == "linear", "linear"),
        "align_corners": (lambda c: c.get("coordinate_transformation_mode") == "align_corners", "align_corners"),
        "sizes": (lambda c: c.has(3), "`sizes`|`scales`"),
        "batch": BATCH,
    },
    **dict.fromkeys(("Sigmoid", "LeakyRelu"), TENSOR),
    "LSTM": {
        "reverse": (lambda c: c.get("direction") in ("reverse", "bidirectional"), "direction"),
        "bias": (lambda c: c.has(3), "`B`"),
        "wide": (lambda c: c.get("hidden_size") > 8, "hidden_size"),
    },
}


def draw_faults(count, seed):
    """Return faults as an operator, the names of two conditions, and the damage. Each operator comes in turn."""
    rng = random.Random(seed)
    pairs = {op: list(itertools.combinations(conditions, 2)) for op, conditions in CONDITIONS.items()}
    pairs = {op: [pair for pair in own if pair != ("oblong kernel", "one axis")] for op, own in pairs.items()}  # never
    ops = itertools.islice(itertools.cycle(CONDITIONS), count)
    return [(op, rng.choice(pairs[op]), rng.choice([shifted, last_value, scaled])) for op in ops]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=66)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    usual = {task.subject.name: task.cases for task in tasks_for(SUBJECTS, None, None, None)}
    totals, start = np.zeros(3, int), time.process_time()
    for op, names, spoil in draw_faults(arguments.faults, arguments.seed):
        tests, words = zip(*(CONDITIONS[op][name] for name in names), strict=True)
        device = planted(op, lambda call, tests=tests: len(call.x) and all(_holds(t, call) for t in tests), spoil)
        result = workbench.sweep(device, [op], cases=None if arguments.alone else usual[op], seed=arguments.seed)
        found = [finding.condition for finding in result.findings if finding.fails]
        is_stated = len(found) == 1 and all(re.search(pattern, found[0]) for pattern in words)
        totals += [bool(found), len(found) == 1, is_stated]
        print("ok  " if is_stated else "MISS", op, " and ".join(names), f"({spoil.__name__}):", found, flush=True)
    print(
        f"Of {arguments.faults} faults: {totals[0]} found, {totals[1]} as one finding, {totals[2]} with both conditions"
    )
    print(f"CPU time: {time.process_time() - start:.0f} s")


def _holds(test, call):
    try:
        return test(call)
    except IndexError:  # the node lacks that operand
        return False


if __name__ == "__main__":
    main()
