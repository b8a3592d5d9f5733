"""A study's families of comparisons, each corrected for its own size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nofluke.config.params import Claim
from nofluke.errors import UserError
from nofluke.stats.intervals import Scale, compare
from nofluke.stats.results import ClaimResult, Comparison, ScoreTable

Pair = tuple[str, str]


@dataclass(frozen=True)
class Comparisons:
    scores: ScoreTable
    scales: dict[str, Scale]
    metric: str  # the main one, which the margin is in the units of
    margin: float
    overlap: float

    def comparisons(self, baselines: Sequence[str], references: Sequence[str]) -> list[Comparison]:
        variants = [name for name in self.scores if name not in baselines]
        # Two references are compared once, not once each way.
        with_references = [
            (name, reference)
            for place, reference in enumerate(references)
            for name in variants
            if name not in references[: place + 1]
        ]
        with_baselines = [(name, each) for each in baselines if each not in references for name in variants]
        others = [
            self._one(pair, metric, "exploratory", 1)
            for metric in self.scales
            if metric != self.metric and not metric.startswith("train_")
            for pair in with_references
        ]
        return [
            *self._family(with_references, "reference"),
            *self._family(with_baselines, "baselines"),
            *others,
        ]

    def claims(self, claims: dict[str, Claim]) -> list[ClaimResult]:
        results = []
        for name, claim in claims.items():
            pair = (claim.variant, claim.against)
            comparison = self._one(pair, claim.metric or self.metric, "claims", len(claims), claim.margin)
            results.append(
                ClaimResult(name=name, claim=claim, outcome=_outcome(claim, comparison), comparison=comparison)
            )
        return results

    def _family(self, pairs: list[Pair], family: Any) -> list[Comparison]:
        return [self._one(pair, self.metric, family, len(pairs)) for pair in pairs]

    def _one(self, pair: Pair, metric: str, family: Any, size: int, margin: float | None = None) -> Comparison:
        scale = self.scales[metric]
        for name in pair:
            if metric not in self.scores[name]:
                raise UserError(f"{name} has no {metric}: a fit_predict function is not scored on its training rows")
        if margin is None:
            # A margin in per cent carries over to any ratio. One in a metric's units does not.
            carries = metric == self.metric or (scale.ratio and self.scales[self.metric].ratio)
            margin = self.margin if carries else 0.0
        ours, theirs = (self.scores[name][metric] for name in pair)
        effect = compare(ours, theirs, scale, margin, size, self.overlap)
        return Comparison(**dict(effect), variant=pair[0], against=pair[1], metric=metric, family=family)


def _outcome(claim: Claim, comparison: Comparison) -> Literal["holds", "refuted", "inconclusive"]:
    least, most = comparison.gains
    bound = comparison.scale.bound(comparison.margin)
    holds, refuted = {
        "beats": (comparison.verdict == "better", comparison.verdict in ("worse", "equivalent")),
        "matches": (comparison.verdict == "equivalent", least > bound or most < -bound),
        "no_better_than": (most <= bound, least > bound),
    }[claim.relation]
    return "holds" if holds else "refuted" if refuted else "inconclusive"
