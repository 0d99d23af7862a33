"""The plain data that the explorer shows of a result: its verdict, its layers and its samples."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import beside, text
from ..layer_tensors import LayerTensors
from ..layer_text import LayerText
from ..one_sample import SampleRun
from ..ranking import costliest, worst_samples
from ..schema import LayerRow, QuantizationRow, RegressionRow, ResultData, SampleRow

INFINITE = 1e308  # JSON has no infinity


@dataclass(frozen=True, eq=False)
class Shown:
    """One result in the explorer. `run_again` gives the layers on any sample, or raises."""

    verdict: ResultData
    tensors: Mapping[str, LayerTensors]
    run_again: Callable[[int], SampleRun]

    @cached_property
    def words(self) -> LayerText:
        return LayerText(self.verdict)

    @cached_property
    def position(self) -> dict[str, int]:
        """The position of each layer, by its name."""
        return {row.name: index for index, row in enumerate(self.verdict.rows)}

    @cached_property
    def costs(self) -> dict[str, QuantizationRow]:
        """The largest cost of each layer by its name, the costliest layer first."""
        costs: dict[str, QuantizationRow] = {}
        for loss in costliest(self.verdict):
            costs.setdefault(loss.name, loss)
        return costs

    @property
    def first(self) -> str:
        """The layer that is selected at first: the headline's, or else the one that ruins the model most."""
        verdict = self.verdict
        accused = [name for finding in verdict.findings for name in finding.layers]
        costly = list(self.costs) * (verdict.ok and verdict.usable is False)
        return next((name for name in (*costly, *accused) if name in self.position), verdict.rows[0].name)

    def overview(self) -> dict[str, Any]:
        """Return all but the arrays."""
        verdict, words = self.verdict, self.words
        holder = {row.output: row.name for row in verdict.rows}
        return {
            "word": text.word(verdict),
            "tone": text.tone(verdict),
            "headline": words.brief(text.headline(verdict)),
            "noun": verdict.sample_noun,
            "scope": words.scope(),
            "costScope": words.cost_scope,
            "reference": verdict.reference,
            "original": words.original,
            "first": self.first,
            "layers": [self._layer(row, self.costs.get(row.name)) for row in verdict.rows],
            "edges": verdict.edges,
            "findings": [
                {"cause": f.cause, "evidence": words.brief(f.evidence), "sample": f.sample, "at": holder.get(f.tensor)}
                for f in verdict.findings
            ],
            "samples": [self._sample(row) for row in worst_samples(verdict)],
            "moreIsBetter": ["accuracy", *(row.name for row in verdict.metrics if row.at_least > -math.inf)],
            "worseNote": words.of_regressions,
            "worse": [self._regression(row) for row in verdict.regressions],
            "costs": [self._cost(loss) for loss in self.costs.values()],
        }

    def judged(self, row: LayerRow, sample: int | None = None) -> dict[str, Any]:
        """Return what is said of a layer over all samples or, if the row is that of one `sample`, on that."""
        causes = self.words.causes(row, sample)
        return {
            "status": self.words.status(row),
            "standing": self.words.standing(row, sample),
            "figures": list(self.words.figures(row, sample)),
            "findings": self.words.finding_numbers.get(row.name, []) if causes else [],
        }

    def _layer(self, row: LayerRow, loss: QuantizationRow | None) -> dict[str, Any]:
        fusion = self.words.fusion(row)
        is_misshapen = row.local_ratio == math.inf and not row.local_max_abs > 0  # a wrong shape has no error
        figures = _numbers(
            ratio=row.local_ratio,
            max=row.max_abs,
            localMax=row.local_max_abs,
            sqnr=row.sqnr_db,
            localSqnr=-math.inf if is_misshapen else row.local_sqnr_db,
            lossSqnr=loss.sqnr_db if loss else None,
            fusedSqnr=None if fusion is None else -math.inf if fusion.sqnr_db is None else fusion.sqnr_db,
            resolution=row.resolution,
        )
        return {
            **{key: getattr(row, key) for key in ("name", "op", "output", "placement")},
            **figures,
            **self.judged(row),
            "inSteps": not math.isnan(row.off_by_one),
            "isFused": fusion is not None,
            "facts": list(self.words.facts(row)),
        }

    def _sample(self, row: SampleRow) -> dict[str, Any]:
        return {
            **{key: getattr(row, key) for key in ("label", "status", "layer")},
            **_numbers(sqnr=row.sqnr_db, cosine=row.cosine, top1=row.top1),
            "index": row.sample,
            "metrics": {name: _number(x) for name, x in row.metrics.items()},
            "picture": self.verdict.pictures.get(str(row.sample), ""),
        }

    def _regression(self, row: RegressionRow) -> dict[str, Any]:
        answers = {"original": self.words.answer(row.original), "shipped": self.words.answer(row.shipped)}
        return {"index": row.sample, "changed": row.changed, "position": row.position, **answers, "kl": _number(row.kl)}

    def _cost(self, loss: QuantizationRow) -> dict[str, Any]:
        shares = _numbers(cost=loss.cost, weights=loss.weight_share, clipped=loss.clipped, rangeUse=loss.range_use)
        decibels = _numbers(own=loss.local_sqnr_db, soFar=loss.sqnr_db, channel=loss.worst_channel_sqnr_db)
        collapsed = loss.collapsed_channels if loss.channels else None
        return {"index": self.position[loss.name], "name": loss.name, "collapsed": collapsed, **shares, **decibels}


def overviews(results: Sequence[Shown]) -> dict[str, Any]:
    """Return each result's data without its arrays, the first selection, and how a second result differs."""
    verdicts = [one.verdict for one in results]
    changes = beside.changes(*verdicts) if len(results) > 1 else []
    first = results[beside.worse(verdicts)].first
    return {
        "results": [one.overview() | {"label": x} for one, x in zip(results, beside.labels(verdicts), strict=True)],
        "initial": {"layer": first, "sample": None, "swapped": first not in results[0].position},
        "changes": [vars(change) for change in changes],
        "sameInputs": beside.have_same_inputs(verdicts[0], verdicts[-1]),
    }


def as_json(data: object) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


def _numbers(**figures: float | None) -> dict[str, float | None]:
    return {key: _number(x) for key, x in figures.items()}


def _number(x: float | None) -> float | None:
    """Return a figure with eight digits, or None if it was not measured."""
    return None if x is None or math.isnan(x) else max(-INFINITE, min(float(f"{x:.8g}"), INFINITE))
