"""The arrays to look into, made when they are asked for."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from .._core.errors import WorkbenchError
from .._core.precision import FLOAT32
from .._core.values import is_float, joined, shape_of
from .._golden.interpreter import Cpu
from .._judge.run_stats import Tally
from .._report.layer_tensors import Exhibit


class Exhibits(Mapping[str, Exhibit]):
    """By tensor name. Without the tally's first sample, only accused tensors have one."""

    def __init__(self, cpu: Cpu, tally: Tally) -> None:
        self._cpu, self._first, checks, first = cpu, tally.first, dict(tally.checks), tally.first
        for symptom in tally.symptoms.values():
            if (suspect := symptom.suspect) and suspect.name in checks and not checks[suspect.name].suspect:
                checks[suspect.name] = replace(checks[suspect.name], sample=symptom.sample, suspect=suspect)
        self._checks = {name: c for name, c in checks.items() if c.suspect or (first and name in first.logged)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._checks)

    def __len__(self) -> int:
        return len(self._checks)

    def __contains__(self, name: object) -> bool:
        return name in self._checks

    def __getitem__(self, name: str) -> Exhibit:
        check, replayed, wrong = self._checks[name], None, None
        if suspect := check.suspect:
            sample, golden, actual, replayed = check.sample, suspect.golden, suspect.actual, suspect.expected
            wrong = suspect.trial.wrong(name, actual) if shape_of(actual) == shape_of(replayed) else None
        else:
            assert self._first
            sample, golden, actual = 0, self._first.right[name], self._first.logged[name]
            with suppress(WorkbenchError, KeyError):
                known = check.score.status != "unchecked"
                replayed = self._first.standard_trial(check.region, FLOAT32).expected[name] if known else None
        grid = None if is_float(joined(golden).dtype) else self._cpu.grids.written(name)
        scale, zero = (float(grid.scale.item()), float(grid.zero.item())) if grid and grid.per_tensor else (1.0, 0.0)
        return Exhibit(sample, golden, actual, replayed, wrong, scale, zero)
