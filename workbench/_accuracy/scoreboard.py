"""Adds up the scores of a data set's samples: the errors, the metrics, and the samples that got worse."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._core.errors import WorkbenchError
from .._inputs.labels import Labels
from .._report.layer_tensors import LayerTensors
from .._report.schema import MetricRow, RegressionRow, SampleRow
from .bound import MetricBound
from .means import Mean
from .output_error import OutputError, summed
from .score import Classes, SampleScore

TAIL_PERCENTILE = 99
NO_CLASSES = "labels= needs an output that gives classes, and none could be compared with the original's."


@dataclass(frozen=True, order=True)
class Harm:
    """How much worse a sample got: the share of its answers that did, then its KL divergence, then its error."""

    share: float
    kl: float
    error_db: float


class Scoreboard:
    """The accuracy of the samples so far. It keeps a few numbers for each, and one for each position of a text.

    `rows` has each sample's figures, with the status `unchecked`. `scores` has a classifier's worst sample.
    """

    def __init__(self, labels: Labels | None = None, bound: MetricBound | None = None) -> None:
        self._labels, self._bound = labels, bound
        self.errors: Mapping[str, OutputError] = {}
        self.rows: list[SampleRow] = []
        self.scores: dict[str, LayerTensors] = {}
        self._means = {
            "accuracy": Mean(ends=(-1, 1)),
            "agreement": Mean(ends=(-1, 0)),
            "kl": Mean(ends=(0, math.inf)),
            "perplexity": Mean(is_exponent=True),
        }
        self._own: dict[str, Mean] = {}
        self._divergences = array("f")
        self._worse: list[tuple[Harm, RegressionRow]] = []
        self._least_alike = (math.inf, math.inf)

    def add(self, score: SampleScore, label: str = "") -> Harm:
        """Add a sample, and return its harm."""
        if self._labels and not score.classes:
            raise WorkbenchError(NO_CLASSES)
        weakest, classes = score.weakest, score.classes
        sqnr_db = weakest.sqnr_db if weakest.metrics.size or weakest.other_shape else math.nan
        row = SampleRow(score.index, sqnr_db=sqnr_db, label=label)
        if weakest.metrics.size:
            row = replace(row, max_abs=weakest.metrics.largest, cosine=weakest.metrics.cosine)
        changed = sum(error.changed for error in score.errors.values())
        share, worse = float(changed > 0), RegressionRow(score.index, label, changed, sqnr_db)
        if classes:
            row, worse = self._with_classes(row, worse, classes)
            share = worse.changed / max(int(classes.used.sum()), 1)
        for name, (original, shipped) in score.own.items():
            self._own.setdefault(name, Mean()).add_one(original, shipped)
        if self._bound and not self.rows and score.errors:
            self._bound.check([*(name for name in self._means if self._applies(name, classes)), *self._own])
        self.errors = summed(self.errors, score.errors)
        self.rows.append(replace(row, metrics={**row.metrics, **{name: x for name, (_, x) in score.own.items()}}))
        harm = Harm(share, *np.nan_to_num([worse.kl if classes else 0, -sqnr_db], nan=-np.inf).tolist())
        self._worse += [(harm, worse)] * bool(worse.changed)
        return harm

    def check_complete(self) -> None:
        """Raise if, after the last sample, labels are left over or a bound has met no metric."""
        if self._labels:
            self._labels.check_used_up()
        if self._bound and self.errors:
            self._bound.check_own(self._own)

    def metrics(self, is_rough: bool = False) -> tuple[MetricRow, ...]:
        """Return a row for each metric that applies. One of the user's replaces the built-in one of its name."""
        rows = []
        for name, mean in (self._means | self._own).items():
            limits = self._bound.limits(name, name in self._own) if self._bound else (-math.inf, math.inf)
            if mean or limits != (-math.inf, math.inf):
                rows.append(
                    replace(mean.row(name, is_rough), at_least=limits[0], at_most=limits[1], is_own=name in self._own)
                )
            if mean and not is_rough and mean is self._means["kl"] and self._divergences:
                rows[-1] = replace(rows[-1], tail=float(np.percentile(self._divergences, TAIL_PERCENTILE)))
        return tuple(rows)

    @property
    def regressions(self) -> tuple[RegressionRow, ...]:
        """The samples that got worse, worst first."""
        return tuple(row for _, row in sorted(self._worse, key=lambda entry: entry[0], reverse=True))

    def _applies(self, name: str, classes: Classes | None) -> bool:
        """Tell whether a built-in metric will have values. The first sample may lack a label, or a second token."""
        choices = classes and classes.choices
        return bool({"accuracy": self._labels, "perplexity": choices and choices.surprise}.get(name, self._means[name]))

    def _with_classes(self, row: SampleRow, worse: RegressionRow, classes: Classes) -> tuple[SampleRow, RegressionRow]:
        used, choices, same, figures = classes.used, classes.choices, classes.original == classes.shipped, {}
        changed, truth = used & ~same, None
        if self._labels:
            truth = self._labels.of_sample(row.sample, used.shape, choices.width if choices else math.inf)
            was_right, is_right, known = classes.original == truth, classes.shipped == truth, used & (truth >= 0)
            figures["accuracy"] = self._means["accuracy"].add(was_right, is_right, known)
            changed = known & was_right & ~is_right
        row = replace(row, top1=self._means["agreement"].add(used, same, used))
        if choices:
            worse = replace(worse, kl=self._means["kl"].add(np.zeros(used.shape), choices.kl, used))
            row, figures["kl"] = replace(row, top5=float(choices.in_top5[used].mean())), worse.kl
        if choices and (choices.surprise or classes.scores):
            self._divergences.extend(choices.kl[used].tolist())
        if choices and choices.surprise:
            has_next = ~np.isnan(choices.surprise[0])
            figures["perplexity"] = self._means["perplexity"].add(*choices.surprise, has_next)
        if classes.scores and (alike := (row.top1, np.nan_to_num(row.cosine, nan=-1))) < self._least_alike:
            self._least_alike, self.scores = alike, {classes.output: LayerTensors(row.sample, *classes.scores)}
        worse = replace(worse, changed=int(changed.sum()))
        if worse.changed and classes.original.dtype.kind != "O":
            at = int(np.where(changed, choices.kl if choices else 0, -1).argmax())
            original, shipped = int(classes.original.flat[at]), int(classes.shipped.flat[at])
            worse = replace(worse, position=at, original=original, shipped=shipped)
        return replace(row, metrics=figures), worse
