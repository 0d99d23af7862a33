"""Makes the manual's pictures from the demo: python docs/tools/pictures.py. It needs Chromium and the extra `test`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import workbench
from workbench._cli.demo import BuggyDevice

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docs" / "pictures"
# By picture: the first and the last element of the report that it shows.
PARTS = {
    "verdict": (".verdict", ".finding"),
    "explorer": (".explorer > .controls", ".graph-and-table"),
    "layer": (".inspector", ".inspector .tensor"),
    "samples": (".explorer > section h3", "[aria-label=Samples] tr:nth-child(4)"),
}
SIGN_OFF_PARTS = {"sign-off": (".section", "[aria-label=Costs] tr:nth-child(3)")}


def photograph(page: Page, report: Path, parts: dict[str, tuple[str, str]]) -> None:
    page.goto(report.as_uri())
    page.locator(".pictures").wait_for()
    for name, selectors in parts.items():
        first, last = (page.locator(selector).first.bounding_box() for selector in selectors)
        assert first and last
        height = last["y"] + last["height"] - first["y"] + 8
        page.screenshot(
            path=FOLDER / f"{name}.png", clip={"x": 24, "y": first["y"] - 4, "width": 1072, "height": height}
        )


def main() -> None:
    images = list(np.load(ROOT / "data" / "digits.npz")["image"][:, None])
    result = workbench.compare("digits", BuggyDevice(), images)
    result.plot(kind="error").savefig(FOLDER / "error.png", dpi=100)
    workbench.compare("digits", "dpu-sim", images).plot(kind="quantization").savefig(FOLDER / "loss.png", dpi=100)
    noisy = [x + np.random.default_rng(at).random(x.shape, np.float32) / 2 for at, x in enumerate(images * 20)]
    signed = workbench.evaluate("digits", "vsi-sim", noisy, calibration=images, at_least={"agreement": 0.99})
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1120, "height": 4000})
        photograph(page, result.to_html(Path(scratch, "demo.html")), PARTS)
        photograph(page, signed.to_html(Path(scratch, "sign-off.html")), SIGN_OFF_PARTS)
    for path in FOLDER.glob("*.png"):
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    main()
