"""Ruins real models with a number format, and mends them with remedy(). It needs the extras `bench` and `exports`.

Arguments choose among the parts: detector, t5 and nncf. Each result is measured here, and not taken from Workbench.
"""

import logging
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

import workbench
from tests import fakes

from . import shipping
from .models import Feed

# The model, and the decibels that its output must gain over NNCF's plain int8 model.
GAINS = {"resnet18": (3, 6), "detector": (3,)}
PRODUCTS = ("Conv", "Gemm", "MatMul")
MOVES = ("Reshape", "Transpose", "Flatten", "Split", "Slice", "Concat", "MaxPool", "Resize", "Gather", "Unsqueeze")


def outputs(model: onnx.ModelProto, feeds: Iterable[Feed]) -> np.ndarray:
    """Return the first output for all feeds, with each node computed as it is written."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    session = ort.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def sqnr_db(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(10 * np.log10(np.sum(expected.astype(float) ** 2) / np.sum((actual.astype(float) - expected) ** 2)))


def detector() -> None:
    model, feeds = shipping.detector(12)
    seen, unseen = feeds[:8], feeds[8:]

    def detections(variant: onnx.ModelProto) -> int:
        return int((outputs(variant, unseen)[:, 4:].max(1) > 0.25).sum())

    for device, given in ("cpu", shipping.quantized(model, seen)), ("vsi-sim", model):
        start = time.process_time()
        result = workbench.compare(given, device, seen, golden=model)
        remedy = result.remedy()
        counts = [detections(variant) for variant in (model, result.quantized_model or given, remedy.model)]
        print(f"YOLOv8n on {device}: usable is {result.usable}. {repr(remedy).split('Checked')[0]}", end="")
        print("Boxes on other photos: {} in float, {} quantized, {} mended.".format(*counts), end=" ")
        print(f"{time.process_time() - start:.0f} s of CPU time.\n", flush=True)


def t5() -> None:
    path, feeds = shipping.flan_t5()
    model = onnx.load(path)
    device, half = fakes.with_kernels({}), shipping.halved(model)  # node by node, so each tensor is stored in float16
    right = [outputs(model, [feed])[0] for feed in feeds]

    def quality(variant: onnx.ModelProto) -> str:
        given = np.concatenate([device(variant, feed)["logits"][0] for feed in feeds])
        same = np.mean(given.argmax(1) == np.concatenate(right).argmax(1))
        return f"{sqnr_db(given, np.concatenate(right)):.1f} dB, and {same:.0%} of the tokens are those of float32"

    start = time.process_time()
    result = workbench.compare(half, "cpu", feeds[:2], layers=[])
    remedy = result.remedy()
    print(*str(result).splitlines()[:3], repr(remedy).split("Checked")[0], sep="\n")
    print(f"{time.process_time() - start:.0f} s of CPU time. On 4 questions, of which the remedy saw 2:")
    print(f"float16: {quality(half)}. Mended: {quality(remedy.model)}.\n", flush=True)


def in_float(model: onnx.ModelProto) -> np.ndarray:
    """Count the nodes that compute on a float input, and the products among them."""
    coded = {tensor.name for tensor in model.graph.initializer if np.prod(tensor.dims) <= 1}
    floats = []
    for node in model.graph.node:
        is_coded = coded.issuperset(node.input[:1] if node.op_type in MOVES[:5] else node.input[:2])
        if node.op_type in ("DequantizeLinear", "Constant", "Shape") or (is_coded and node.op_type in MOVES):
            coded.update(node.output)
        elif not is_coded and node.op_type not in ("QuantizeLinear", "Relu", "Max", *MOVES):
            floats.append(node.op_type)
    return np.array([len(floats), sum(op in PRODUCTS for op in floats)])


def beside_nncf(names: Iterable[str] = GAINS) -> None:
    """Both start from NNCF's int8 model, with the same samples and target.

    NNCF's call makes that model itself. For Workbench, the second time adds that and `compare` to `remedy`.
    """
    os.environ["NNCF_CI"] = "1"  # these three lines turn telemetry off
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import nncf

    nncf.set_log_level(logging.ERROR)
    print("| model | target | tool | more layers in float | products | SQNR | on other photos | time |")
    for name in names:
        model, feeds = shipping.detector(12) if name == "detector" else shipping.classifier(name, 12)
        seen, unseen = feeds[:8], feeds[8:]
        right, others = outputs(model, seen), outputs(model, unseen)
        data, start = nncf.Dataset(seen), time.perf_counter()
        base = nncf.quantize(model, data)
        quantizing = time.perf_counter() - start

        def closeness(variant: onnx.ModelProto, given: Any, right: np.ndarray = right, seen: list = seen) -> Any:
            given = list(given)
            expected = right[[next(at for at, feed in enumerate(seen) if feed is x) for x in given]]
            return 1 - float(np.sum((outputs(variant, given) - expected) ** 2) / np.sum(expected**2)), None

        for target in (round(sqnr_db(outputs(base, seen), right) + gain) for gain in GAINS[name]):
            start = time.perf_counter()
            found = nncf.quantize_with_accuracy_control(model, data, data, closeness, max_drop=10 ** (-target / 10))
            runs, start = {"NNCF": (found, f"{time.perf_counter() - start:.0f} s")}, time.perf_counter()
            result = workbench.compare(base, "cpu", seen, golden=model, layers=[])
            before = quantizing + time.perf_counter() - start
            for tool, allow in ("remedy", None), ("remedy, float only", ["float"]):
                start = time.perf_counter()
                found, seconds = result.remedy(target, allow=allow).model, time.perf_counter() - start
                runs[tool] = found, f"{seconds:.0f} s ({seconds + before:.0f} s)"
            for tool, (found, times) in runs.items():
                reached = (f"{sqnr_db(outputs(found, x), y):.1f} dB" for x, y in ((seen, right), (unseen, others)))
                print(
                    f"| {name}",
                    f"{target} dB",
                    tool,
                    *in_float(found) - in_float(base),
                    *reached,
                    f"{times} |",
                    sep=" | ",
                )


PARTS = {"detector": detector, "t5": t5, "nncf": beside_nncf}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
