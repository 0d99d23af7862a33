"""The tensors that a user can inspect after a comparison. They are computed on demand."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from .._core.errors import ignoring_errors
from .._core.precision import FLOAT32
from .._core.values import is_float, joined, shape_of
from .._golden.interpreter import Interpreter
from .._report.layer_tensors import LayerTensors
from .._stats.run_stats import RunStats


class LiveTensors(Mapping[str, LayerTensors]):
    """Each layer's tensors, by output name. If `stats` lacks the first sample, only failed layers have any."""

    def __init__(self, cpu: Interpreter, stats: RunStats) -> None:
        self._cpu, self._first, checks, first = cpu, stats.first, dict(stats.checks), stats.first
        for output in stats.output_mismatches.values():
            if (mismatch := output.mismatch) and mismatch.name in checks and not checks[mismatch.name].mismatch:
                checks[mismatch.name] = replace(checks[mismatch.name], sample=output.sample, mismatch=mismatch)
        self._checks = {name: c for name, c in checks.items() if c.mismatch or (first and name in first.logged)}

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
            assert self._first
            sample, golden, actual = 0, self._first.right[name], self._first.logged[name]
            with ignoring_errors("A layer cannot be replayed for display"), suppress(KeyError):
                known = check.score.status != "unchecked"
                replayed = self._first.floor(check.region, FLOAT32).replay.expected[name] if known else None
        grid = None if is_float(joined(golden).dtype) else self._cpu.quant_params.written(name)
        scale, zero = (float(grid.scale.item()), float(grid.zero.item())) if grid and grid.per_tensor else (1.0, 0.0)
        return LayerTensors(sample, golden, actual, replayed, wrong, scale, zero, self._cpu.graph.has_channels_last)
