"""A report's size, the time to write and open it, and the time in which its explorer answers a click.

python -m benchmarks.report [FOLDER]   The reports are kept in the folder. It needs Chromium and the extra `test`.

Each model has one product in its middle made 1% too large.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from playwright.sync_api import Browser, sync_playwright

import workbench
from benchmarks import models
from tests.build import Net
from tests.fakes import faulty, scaled
from tests.report.conftest import QUIET

LAYERS, CLICKS = 5000, 20
# The milliseconds from each click until the frame that shows its result has been drawn.
TIMING = """() => {
  window.answers = [];
  const done = (event) => () => setTimeout(() => answers.push(performance.now() - event.timeStamp));
  document.addEventListener("click", (event) => requestAnimationFrame(done(event)), true);
}"""
OPENED = """() => new Promise((resolve) => {
  const look = () => document.querySelector(".explorer .pictures canvas")
    ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))) : setTimeout(look, 5);
  look();
})"""


def deep_network() -> tuple[onnx.ModelProto, models.Feed]:
    """Residual blocks of five layers, with the scoped names that PyTorch's exporter gives."""
    net = Net()
    x = net.input("x", net.normal(8, 32))
    for block in range(LAYERS // 5):
        scope = f"/stage.{block // 50}/block.{block % 50}"
        y = net.Relu(f"{scope}/Relu", net.MatMul(f"{scope}/MatMul", x, net.normal(32, 32) / 6))
        x = net.Tanh(f"{scope}/Tanh", net.Add(f"{scope}/Add", x, net.Neg(f"{scope}/Neg", y)))
    return net.done(x)


def in_browser(browser: Browser, report: Path) -> tuple[float, list[float]]:
    """Return the milliseconds to open the report, and those of clicks on the plot, the table and the graph."""
    page, rng = browser.new_page(viewport={"width": 1280, "height": 1000}), np.random.default_rng(0)
    page.goto(report.as_uri(), wait_until="commit")
    opened = page.evaluate(OPENED)
    page.evaluate(TIMING)
    for _ in range(CLICKS):
        page.locator(".u-over").click(position={"x": int(rng.integers(5, 1000)), "y": 60})
        page.get_by_role("grid", name="Layers").locator("tbody tr").first.click()
        page.locator(".graph-view .selected").click()
    page.wait_for_timeout(200)
    return opened, page.evaluate("answers")


def main(folder: Path) -> None:
    print("| model | layers | size | to write | to open | a click: median, slowest |\n|---|--:|--:|--:|--:|--:|")
    path, feed = models.load("minilm")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for name, (model, inputs) in {"minilm": (onnx.load(path), feed), "residual": deep_network()}.items():
            products = [node for node in model.graph.node if node.op_type == "MatMul"]
            result = workbench.compare(model, faulty({products[len(products) // 2].output[0]: scaled(1.01)}), inputs)
            start = time.perf_counter()
            report = result.to_html(folder / f"{name}.html")
            written = time.perf_counter() - start
            opened, clicks = in_browser(browser, report.resolve())
            print(
                f"| {name} | {len(result.layers):,} | {report.stat().st_size / 1e6:.2f} MB | {written:.1f} s "
                f"| {opened / 1000:.2f} s | {statistics.median(clicks):.0f} ms, {max(clicks):.0f} ms |"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
