"""The explorer's times, in a report and in JupyterLab: to open, to pick a layer and to pick a sample.

python -m benchmarks.report [FOLDER]   The reports are kept in the folder. It needs Chromium and the extra `test`.

The residual networks have one product in their middle made 1% too large. The sign-offs are of an 8-bit classifier with
poor calibration data, on colour pictures with labels. A report is opened three times, and the best counts.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from nbformat.v4 import new_code_cell
from playwright.sync_api import Browser, Locator, Page, sync_playwright

import workbench
from tests.build import Net, cnn, quantized
from tests.fakes import faulty, scaled
from tests.report.conftest import QUIET
from tests.report.lab import Notebook, serving, write

OPENINGS, PICKS = 3, 9
# Promises the time of the first frame in which the explorer has a layer's values, or says that it has none.
DRAWN = """() => new Promise((resolve) => {
  const look = () => document.querySelector(".explorer .tensor")
    ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now()))) : setTimeout(look, 2);
  setTimeout(look);
})"""
TIMING = f"""() => document.addEventListener("click", (event) => {{
  window.answer = ({DRAWN})().then((now) => now - event.timeStamp);
}}, true)"""


def residual(layers: int) -> workbench.Comparison:
    """Compare blocks of five layers, with the scoped names that PyTorch's exporter gives, on twelve samples."""
    net = Net()
    x = net.input("x", net.normal(8, 32))
    for block in range(layers // 5):
        scope = f"/stage.{block // 50}/block.{block % 50}"
        y = net.Relu(f"{scope}/Relu", net.MatMul(f"{scope}/MatMul", x, net.normal(32, 32) / 6))
        x = net.Tanh(f"{scope}/Tanh", net.Add(f"{scope}/Add", x, net.Neg(f"{scope}/Neg", y)))
    model, _ = net.done(x)
    device = faulty({model.graph.node[layers // 10 * 5].output[0]: scaled(1.01)})
    return workbench.compare(model, device, [net.normal(8, 32) for _ in range(12)])


def sign_off(samples: int) -> workbench.Comparison:
    """Evaluate a small classifier. The labels are the float model's answers."""
    rng, (original, feed) = np.random.default_rng(0), cnn(size=48)
    model, _ = quantized((original, {"x": feed["x"] / 2}))
    pictures = [
        (rng.normal(size=(1, 3, 1, 1)) + rng.normal(size=(1, 3, 48, 48))).astype(np.float32) for _ in range(samples)
    ]
    labels = [one.tensors["softmax"].argmax() for one in workbench.record(original, "cpu", pictures, layers=[]).samples]
    return workbench.evaluate(model, "cpu", pictures, golden=original, labels=labels)


CASES = {
    "500 layers": (residual, 500),
    "5,000 layers": (residual, 5000),
    "1,000 samples": (sign_off, 1000),
    "10,000 samples": (sign_off, 10_000),
}


def picks(page: Page) -> str:
    """Return the median and the slowest time of a click on a layer in the plot, and of one on a sample."""

    def timed(target: Locator, **options: object) -> float:
        target.click(**options)
        return page.evaluate("answer")

    page.evaluate(TIMING)
    plot, rows = page.locator(".u-over"), page.get_by_role("grid", name="Samples").locator("tbody tr")
    layers = [timed(plot, position={"x": 40 + 100 * at, "y": 60}) for at in range(PICKS)]
    samples = [timed(rows.nth(at + 2)) for at in range(PICKS)]
    return " | ".join(f"{statistics.median(times):,.0f} ms, {max(times):,.0f} ms" for times in (layers, samples))


def opening(page: Page, report: Path) -> float:
    """Return the seconds from the request for a report until its explorer is drawn."""
    page.goto("about:blank")
    page.goto(report.as_uri(), wait_until="commit")
    return page.evaluate(DRAWN) / 1000


def in_report(browser: Browser, result: workbench.Comparison, path: Path) -> str:
    start = time.perf_counter()
    report = result.to_html(path).resolve()
    written = time.perf_counter() - start
    with browser.new_page(viewport={"width": 1280, "height": 1000}) as page:
        opened = min(opening(page, report) for _ in range(OPENINGS))
        return f"{report.stat().st_size / 1e6:.2f} MB | {written:.1f} s | {opened:.2f} s | {picks(page)}"


def in_notebook(notebook: Notebook, call: str) -> str:
    notebook.clear()
    notebook.run(f"from benchmarks.report import *\nresult = {call}")
    start = notebook.page.evaluate("performance.now()")
    notebook.start("result")
    return f"{(notebook.page.evaluate(DRAWN) - start) / 1000:.2f} s | {picks(notebook.page)}"


def main(folder: Path, scratch: Path) -> None:
    headings = "to open | to pick a layer: median, slowest | to pick a sample |"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        print(f"| report | size | to write | {headings}\n|---|--:|--:|--:|--:|--:|")
        for name, (make, size) in CASES.items():
            print(f"| {name} | {in_report(browser, make(size), folder / f'{make.__name__}-{size}.html')} |", flush=True)
        with serving(scratch) as server:
            write(scratch / "timing.ipynb", [new_code_cell("")])
            notebook = Notebook(browser, *server, "timing.ipynb")
            notebook.page.set_default_timeout(900_000)
            print(f"\n| notebook | {headings}\n|---|--:|--:|--:|")
            for name, (make, size) in CASES.items():
                print(f"| {name} | {in_notebook(notebook, f'{make.__name__}({size})')} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary), Path(temporary))
