"""The tensors that a user can inspect after a comparison. They are computed on demand."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .._core.errors import ignoring_errors
from .._core.precision import FLOAT32
from .._core.values import is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._judge.checks import TensorCheck
from .._judge.end_to_end import WITH_TAPS, OutputMismatch
from .._judge.per_layer import LayerChecker
from .._report.layer_tensors import LayerTensors, scores_of
from .._stats.run_stats import RunStats


class LiveTensors(Mapping[str, LayerTensors]):
    """Each layer's tensors, by output name: those of its worst sample if it failed, and else those of `checker`'s."""

    def __init__(
        self,
        cpu: Interpreter,
        checker: LayerChecker | None,
        checks: Mapping[str, TensorCheck],
        outputs: Mapping[str, OutputMismatch],
    ) -> None:
        self._cpu, self._checker, self._untapped, checks = cpu, checker, set[str](), dict(checks)
        for output in outputs.values():
            if (mismatch := output.mismatch) and mismatch.name in checks and not checks[mismatch.name].mismatch:
                checks[mismatch.name] = replace(checks[mismatch.name], sample=output.sample, mismatch=mismatch)
                self._untapped |= set() if output.kind in WITH_TAPS else {mismatch.name}
        self._checks = {name: c for name, c in checks.items() if c.mismatch or (checker and name in checker.logged)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._checks)

    def __len__(self) -> int:
        return len(self._checks)

    def __contains__(self, name: object) -> bool:
        return name in self._checks

    def __getitem__(self, name: str) -> LayerTensors:
        check, replayed, wrong = self._checks[name], None, None
        if mismatch := check.mismatch:
            sample, golden, actual, replayed = check.sample, mismatch.golden, mismatch.actual, mismatch.expected
            wrong = mismatch.floor.wrong(name, actual) if shape_of(actual) == shape_of(replayed) else None
        else:
            assert self._checker
            sample, golden, actual = self._checker.index, self._checker.right[name], self._checker.logged[name]
            with ignoring_errors("A layer cannot be replayed for display"), suppress(KeyError):
                known = check.score.status != "unchecked"
                replayed = self._checker.floor(check.region, FLOAT32).replay.expected[name] if known else None
        grid = None if is_float(joined(golden).dtype) else self._cpu.quant_params.written(name)
        scale, zero = (float(grid.scale.item()), float(grid.zero.item())) if grid and grid.per_tensor else (1.0, 0.0)
        flags = self._cpu.graph.has_channels_last, name in self._untapped
        return LayerTensors(sample, golden, actual, replayed, wrong, scale, zero, *flags)


def tensors_of_run(cpu: Interpreter, stats: RunStats, scores: Mapping[str, LayerTensors]) -> Mapping[str, LayerTensors]:
    """Return the tensors that a result keeps: each layer's, and a classifier's `scores` by output."""
    layers: Any = LiveTensors(cpu, stats.first, stats.checks, stats.output_mismatches)
    return ChainMap({scores_of(name): pair for name, pair in scores.items()}, layers)
