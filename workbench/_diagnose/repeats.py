"""Runs a faulty sample again, to tell a lasting fault from one that comes by chance or after other samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._capture.sources import DeviceRun, Source
from .._core import thresholds as t
from .._core.errors import ignoring_errors
from .._core.values import Values, joined, same_bits, shape_of
from .._judge.checks import LATER, Mismatch, TensorCheck
from .._judge.end_to_end import OutputMismatch
from .._judge.judge import Judge
from .._judge.score import UNCHECKED
from .._stats.run_stats import RunStats

ONLY_TAPPED = "only the taps make it wrong, and the model as shipped is right"
# What is wrong in one run: checks by their tensor's name, and untapped outputs by their name in a tuple.
Wrong = dict[str | tuple[str], TensorCheck | OutputMismatch]


def faults_to_repeat(stats: RunStats) -> list[TensorCheck | OutputMismatch]:
    """Return the faults that may come by chance: those of layers, the worst first, and then those of the outputs."""
    faults = [c for c in stats.checks.values() if c.score.status == "fault" or (c.across_runs and c.mismatch)]
    faults.sort(key=lambda check: check.score.order, reverse=True)
    return [*faults, *(m for m in stats.output_mismatches.values() if m.kind in ("fusion", "state"))]


def repeat_faults(judge: Judge, source: Source, stats: RunStats, feeds: Mapping[int, Values]) -> RunStats:
    """Run the samples with the worst faults again, and return the statistics with what that showed."""
    stats, suspected = stats.copy(), faults_to_repeat(stats)
    faults = [found for found in suspected if isinstance(found, TensorCheck)]
    outputs = [found for found in suspected if isinstance(found, OutputMismatch)]
    worst = list(dict.fromkeys(check.sample for check in faults))[: t.REPEATED_SAMPLES]
    samples = dict.fromkeys([*worst, *(found.sample for found in outputs)])
    for index in samples:
        suspects: Wrong = {check.name: check for check in faults if check.sample == index}
        suspects |= {(found.name,): found for found in outputs if found.sample == index}
        with ignoring_errors("A sample cannot be run again, so its faults are taken to last"):
            _Repeats(judge, source, stats, index, feeds[index], suspects).settle()
    for name, check in stats.checks.items():
        if check.only_tapped and check.sample in samples and not check.across_runs:
            stats.checks[name] = replace(check, score=UNCHECKED, mismatch=None, note=ONLY_TAPPED)
    flaky = {c.region.layers[-1] for c in stats.checks.values() if c.across_runs and c.across_runs[0] == "flaky"}
    wrong = stats.output_mismatches.items()  # a bisection cannot tell these from the flaky layer before them
    return replace(stats, output_mismatches={key: o for key, o in wrong if flaky.isdisjoint(o.region.layers)})


class _Repeats:
    """The further runs of one sample, on which the `suspects` were wrong."""

    def __init__(
        self, judge: Judge, source: Source, stats: RunStats, index: int, feed: Values, suspects: Wrong
    ) -> None:
        self._source, self._stats, self._index, self._feed = source, stats, index, feed
        self._suspects, self._judge = suspects, judge
        self._golden = stats.first.golden if stats.first and not index else judge.golden(feed)
        self._shipped = any(isinstance(key, tuple) for key in suspects)
        self._count = 0
        self._last: tuple[DeviceRun, Wrong] | None = None

    def settle(self) -> None:
        warm_up = [self._run()] if self._index else []  # it follows another sample
        settled = [self._run() for _ in range(t.UNTAPPED_REPEATS if self._shipped else t.REPEATS)]
        # A suspect with no tensors showed on a worker, and not on the one run that followed here.
        lasting = [
            key for key, found in self._suspects.items() if found.mismatch and all(key in run for run in settled)
        ]
        for key in lasting:
            check = self._suspects[key]  # one that was right at first has state, which may grow with each run
            if isinstance(check, TensorCheck) and not check.across_runs and _varies([run[key] for run in settled]):
                self._mark(check, "flaky", "it is wrong on each run of this input, and with other values each time")
        passing = [key for key in self._suspects if key not in lasting]
        earlier = self._stats.earlier.get(self._index, ())
        if earlier and (gone := [key for key in passing if not any(key in run for run in settled)]):
            after = [self._run(earlier) for _ in range(t.REPEATS)]
            for key in (key for key in gone if all(key in run for run in after)):
                clause = "it is right on a second run of this sample, and wrong each time after the earlier samples"
                self._mark(after[0][key] if isinstance(key, str) else self._suspects[key], "state", clause)
                passing.remove(key)
        if passing:
            self._find_flaky([*warm_up, *settled], passing)

    def _find_flaky(self, runs: list[Wrong], passing: Sequence[str | tuple[str]]) -> None:
        """Count how often each fault comes, and try to catch it in a tapped run."""
        runs = [self._suspects, *runs]

        def caught() -> dict[str, TensorCheck]:
            known = {name: c for name, c in self._stats.checks.items() if c.across_runs and c.across_runs[0] == "flaky"}
            seen = {key: found for run in runs for key, found in run.items() if isinstance(found, TensorCheck)}
            lasting = (key for key in seen if key not in passing and all(key in run for run in runs[1:]))
            return known | {str(key): seen[key] for key in seen.keys() - set(lasting)}

        while len(runs) < t.FLAKY_RUNS * (1 if caught() else 2):
            runs.append(self._run())
        counts, layers = Counter(key for run in runs for key in run), caught()
        for name, check in layers.items():
            if counts[name] and self._stats.checks[name].across_runs in (None, LATER):
                self._mark(check, "flaky", f"it is wrong on {counts[name]} of {len(runs)} runs of one input")
        for key in passing:
            if isinstance(found := self._suspects[key], OutputMismatch):
                if any(check.region.names[0] in found.region.names for check in layers.values()):
                    self._replace(found, None)
                else:
                    self._mark(found, "flaky", f"it is wrong on {counts[key]} of {len(runs)} runs of one input")

    def _mark(self, found: TensorCheck | OutputMismatch, cause: str, clause: str) -> None:
        if isinstance(found, OutputMismatch):
            self._replace(found, replace(found, across_runs=(cause, clause)))
        else:
            known = self._stats.checks[found.name]
            kept = known if known.mismatch else replace(found, accumulated=known.accumulated)
            self._stats.checks[found.name] = replace(kept, across_runs=(cause, clause))
            self._stats.failed[kept.sample][found.name] = "fault"

    def _replace(self, old: OutputMismatch, new: OutputMismatch | None) -> None:
        found = {key: new if other is old else other for key, other in self._stats.output_mismatches.items()}
        self._stats.output_mismatches = {key: other for key, other in found.items() if other}

    def _run(self, earlier: Sequence[Values] = ()) -> Wrong:
        """Run the sample once more, after the `earlier` ones. Bits that it gave before are not judged again."""
        self._count += 1
        if (self._shipped or earlier) and self._count.bit_count() % 2:
            # With several calls in each repeat, a fault on every second or third call would always hit the same one.
            self._source.repeat(self._feed, self._golden, (), shipped=False)
        run = self._source.repeat(self._feed, self._golden, earlier, self._shipped)
        if all(_shows_again(found, run) for found in self._suspects.values()):
            return self._suspects
        if self._last is None or not _is_same(run, self._last[0]):
            verdict = self._judge.judge(self._index, self._golden, run, self._stats.precision.inferred)
            checks = verdict.checks.items()
            wrong: Wrong = {n: c for n, c in checks if c.score.status == "fault" or (c.failed and n in self._suspects)}
            wrong |= {(found.name,): found for found in verdict.output_mismatches.values() if found.kind == "fusion"}
            self._last = run, wrong
        return self._last[1]


def _shows_again(found: TensorCheck | OutputMismatch, run: DeviceRun) -> bool:
    """Tell whether the run has the same wrong bits. An untapped output must have them without taps alone."""
    if found.mismatch is None:
        return False
    actual, tapped = found.mismatch.actual, run.tensors.get(found.name, [])
    if isinstance(found, TensorCheck):
        return same_bits(tapped, actual)
    return bool(run.shipped) and same_bits(run.shipped[0][found.name], actual) and not same_bits(tapped, actual)


def _is_same(a: DeviceRun, b: DeviceRun) -> bool:
    pairs = zip((a.tensors, *a.shipped), (b.tensors, *b.shipped), strict=False)
    same = (x.keys() == y.keys() and all(same_bits(x[name], y[name]) for name in x) for x, y in pairs)
    return len(a.shipped) == len(b.shipped) and all(same)


def _varies(checks: Sequence[TensorCheck | OutputMismatch]) -> bool:
    """Tell whether a layer gives other wrong values on the same inputs, and not just other rounding."""
    first, *others = (check.mismatch for check in checks if check.mismatch)

    def differs(other: Mismatch) -> bool:
        if not shape_of(first.actual) == shape_of(other.actual) == shape_of(first.expected):
            return False
        if not all(same_bits(x, other.replay.inputs.get(name, [])) for name, x in first.replay.inputs.items()):
            return False
        moved, error = (
            first.replay.cpu.measure(first.name, joined(first.actual), joined(x))
            for x in (other.actual, first.expected)
        )
        return moved.error_energy > t.PROOF_RESIDUE * error.error_energy

    return any(map(differs, others))
