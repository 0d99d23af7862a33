"""Rockchip's toolkit, which compiles a model for an RKNPU and runs it in its own simulator."""

from __future__ import annotations

import ast
import inspect
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, Callable

import numpy as np

BUILD_SETTINGS = ("do_quantization", "auto_hybrid")


class Rknn:
    """The simulator of one `target`. `settings` are the arguments of the toolkit's `config` and `build`.

    The model gets no taps, which would change what the compiler fuses. Each run returns the tool's own snapshot.
    """

    serialized = static_shapes = simulator = True
    precision, placement = "float16", "device"
    advice = "It needs rknn-toolkit2 in a Python of its own: pass that as python=. docs/compilers.md has the commands."

    def __init__(self, target: str = "rk3588", precision: str = "int8", **settings: Any) -> None:
        if precision not in ("int8", "float16"):
            raise ValueError(f"The toolkit has no precision {precision!r}. Choose from 'int8', 'float16'.")
        self.settings = {"target_platform": target, "do_quantization": precision == "int8"}
        self.settings.update({name: _literal(value) for name, value in settings.items()})
        self.profile = {"name": "Rockchip NPU", "dumps": True, "quantizes": bool(self.settings["do_quantization"])}
        self._calibration: list[str] = []

    def open(self) -> None:
        from rknn.api import RKNN

        known = [name for name in inspect.signature(RKNN.config).parameters if name not in ("self", "kwargs")]
        for name in self.settings.keys() - {*known, *BUILD_SETTINGS}:
            raise ValueError(f"the toolkit has no setting {name!r}. It has {', '.join([*BUILD_SETTINGS, *known])}")
        self._toolkit, self._folder = RKNN, tempfile.mkdtemp(prefix="workbench-rknn-")
        self.version = f"rknn-toolkit2 {metadata.version('rknn-toolkit2')} for {self.settings['target_platform']}"
        os.chdir(self._folder)  # the toolkit writes files of its own, and splits a data set's lines at spaces

    def close(self) -> None:
        if hasattr(self, "_folder"):
            shutil.rmtree(self._folder, ignore_errors=True)

    def calibrate(self, feed: dict[str, np.ndarray]) -> None:
        """Add a sample to the data set that `compile` quantizes with."""
        self._calibration.append(" ".join(_saved(feed, f"calibration{len(self._calibration)}")))

    def compile(self, model: bytes) -> Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]:
        Path("model.onnx").write_bytes(model)
        Path("dataset.txt").write_text("\n".join(self._calibration))
        build = {name: self.settings[name] for name in BUILD_SETTINGS if name in self.settings}
        tool = self._toolkit()
        _call(tool.config, **{name: value for name, value in self.settings.items() if name not in build})
        _call(tool.load_onnx, model="model.onnx")
        _call(tool.build, **{**build, "do_quantization": bool(self._calibration)}, dataset="dataset.txt")

        def run(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            shutil.rmtree("snapshot", ignore_errors=True)
            _call(tool.accuracy_analysis, inputs=_saved(feed, "input"), output_dir="snapshot")
            rows = (line.rsplit(None, 1) for line in Path("snapshot/map_name_to_file.txt").read_text().splitlines())
            files = {row[0]: Path("snapshot/simulator/npy", row[1]).with_suffix(".npy") for row in rows if row[1:]}
            return {name: np.load(file) for name, file in files.items() if file.is_file()}

        return run


def _literal(value: Any) -> Any:
    """Return the number, list or flag that a text from the command line spells, and any other value as it is."""
    try:
        return ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return value


def _saved(feed: dict[str, np.ndarray], stem: str) -> list[str]:
    """Write each input to a file, and return the files' names."""
    names = [f"{stem}_{index}.npy" for index in range(len(feed))]
    for name, value in zip(names, feed.values()):
        np.save(name, value)
    return names


def _call(step: Callable[..., int], **arguments: Any) -> None:
    """Run one step of the toolkit, which reports most errors by its result and some by exiting."""
    try:
        failed = step(**arguments)
    except SystemExit:
        failed = True
    except ValueError as error:  # its text is a whole traceback
        raise RuntimeError(str(error).strip().rpartition("\nValueError: ")[2]) from error
    if failed:
        raise RuntimeError(f"the toolkit's {step.__name__}() failed")
