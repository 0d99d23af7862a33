"""Real models on Rockchip's simulator: is its snapshot judged right, and faster than the toolkit analyses it?

WORKBENCH_TEST_RKNN_PYTHON=... python -m benchmarks.rknn [MODEL:SETTING ...]
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import workbench
from tests import rknn

from . import models

RUNS = 3


def judged(path: Path, snapshot: Path, feed: models.Feed) -> tuple[float, int, float]:
    """Return the seconds that a comparison takes, its number of findings, and the share of its layers that are ok."""
    start = time.perf_counter()
    result = workbench.compare(path, snapshot, feed)
    return time.perf_counter() - start, len(result.findings), (result.layers.status == "ok").mean()


def main(jobs: list[str]) -> None:
    print("| model | setting | findings | layers ok | `accuracy_analysis` | `compare` | speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, setting in (job.split(":") for job in jobs):
        path, feed = models.load(name)
        feeds = models.photos() if "image" in feed else [feed]
        with tempfile.TemporaryDirectory() as root:
            folders = [rknn.write_job(Path(root, str(run)), path, feeds, rknn.SETTINGS[setting]) for run in range(RUNS)]
            rknn.run_jobs(folders)
            theirs = median(json.loads((folder / "seconds.json").read_text()) for folder in folders)
            ours, findings, ok = sorted(judged(path, folder / "snapshot", feed) for folder in folders)[RUNS // 2]
        print(
            f"| {name} | {setting} | {findings} | {ok:.0%} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f}× |",  # noqa: RUF001
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["resnet18:int8", "resnet18:float16", "minilm:int8", "minilm:float16"])
