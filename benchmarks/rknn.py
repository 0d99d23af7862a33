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


def seconds(path: Path, snapshot: Path, feed: models.Feed) -> tuple[workbench.Comparison, float]:
    start = time.perf_counter()
    return workbench.compare(path, snapshot, feed), time.perf_counter() - start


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
            results, times = zip(*(seconds(path, folder / "snapshot", feed) for folder in folders), strict=True)
        ours, ok = median(times), (results[0].layers.status == "ok").mean()
        print(
            f"| {name} | {setting} | {len(results[0].findings)} | {ok:.0%} | {theirs:.2f} s | {ours:.2f} s "
            f"| {theirs / ours:.1f}× |",  # noqa: RUF001
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["resnet18:int8", "resnet18:float16", "minilm:int8", "minilm:float16"])
