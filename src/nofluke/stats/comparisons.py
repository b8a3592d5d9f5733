"""A study's comparisons. Each pair belongs to one family, which is corrected for its own size."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

from nofluke.config.params import Claim
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.stats.intervals import Effect, Scale, compare, estimate
from nofluke.stats.looks import ONE_LOOK, IsSettled, Looks, has_verdict
from nofluke.stats.results import ClaimResult, Comparison, Family, ScoreTable
from nofluke.stats.sampling import Dependence

Pair = tuple[str, str]
Question = tuple[frozenset[str], str]  # a pair in either order, and a metric


@dataclass(frozen=True)
class Comparisons:
    scores: ScoreTable
    scales: dict[str, Scale]
    metric: str  # the main one, which the margin is in the units of
    margin: float
    dependence: Dependence
    baselines: Sequence[str]
    references: Sequence[str]
    claims: dict[str, Claim]
    censored: Collection[tuple[str, str]] = ()  # variants and goals that some replicate never reached
    left_out: ScoreTable = field(default_factory=dict)  # where all replicates share a sample of test rows
    looks: Looks = ONE_LOOK

    def standard(self) -> list[Comparison]:
        """Against the references and the baselines, and on other metrics against the references."""
        others = [scale for scale in self.scales if scale != self.metric and not scale.startswith("train_")]
        return [
            *(self._one(pair, self.metric, "reference", has_verdict) for pair in self._with_references),
            *self._against_baselines(),
            *(self._one(pair, metric, "exploratory") for metric in others for pair in self._with_references),
        ]

    def claimed(self) -> list[ClaimResult]:
        results = []
        for name, claim in self.claims.items():
            pair, metric = (claim.variant, claim.against), claim.metric or self.metric
            found = self._one(pair, metric, "claims", partial(_is_decided, claim), claim.margin)
            results.append(ClaimResult(name=name, claim=claim, outcome=_outcome(claim, found), comparison=found))
        return results

    @cached_property
    def ranking(self) -> list[str]:
        """The trained variants, from the best down, on the scale on which they are compared."""
        scale = self.scales[self.metric]
        means = {name: estimate(scale.transform(self.scores[name][self.metric])).mean for name in self._variants}
        return sorted(means, key=lambda name: (means[name] is None, -scale.sign * (means[name] or 0)))

    def contenders(self) -> list[str]:
        """The best variant, and those that it is not shown to beat."""
        best, *others = self.ranking
        return [best, *(other for other in others if self._one((best, other), self.metric, "best").verdict != "better")]

    def _against_baselines(self) -> list[Comparison]:
        """Losing to one baseline settles whether a variant beats guessing, whatever is open against another."""
        found = [self._one(pair, self.metric, "baselines", has_verdict) for pair in self._with_baselines]
        beaten = {comparison.variant for comparison in found if comparison.verdict in ("worse", "equivalent")}
        for comparison in found:
            if comparison.variant in beaten:
                comparison.next_look = comparison.stopped = None
        return found

    @cached_property
    def _variants(self) -> list[str]:
        return [name for name in self.scores if name not in self.baselines]

    @cached_property
    def _with_references(self) -> list[Pair]:
        """Two references are compared once, not once each way."""
        return [
            (name, reference)
            for place, reference in enumerate(self.references)
            for name in self._variants
            if name not in self.references[: place + 1]
        ]

    @cached_property
    def _with_baselines(self) -> list[Pair]:
        return [
            (name, baseline)
            for baseline in self.baselines
            if baseline not in self.references
            for name in self._variants
        ]

    @cached_property
    def _sizes(self) -> dict[Question, int]:
        """Of the first family that asks each question."""
        asked = [
            {(frozenset(pair), self.metric) for pair in self._with_references},
            {(frozenset(pair), self.metric) for pair in self._with_baselines},
            {
                (frozenset([claim.variant, claim.against]), claim.metric or self.metric)
                for claim in self.claims.values()
            },
        ]
        sizes: dict[Question, int] = {}
        for questions in asked:
            new = questions - sizes.keys()
            sizes |= dict.fromkeys(new, len(new))
        return sizes

    def _one(
        self, pair: Pair, metric: str, family: Family, is_settled: IsSettled | None = None, margin: float | None = None
    ) -> Comparison:
        """On the replicates that both have. Only one with `is_settled` may ask for more."""
        scale = self.scales[metric]
        for name in pair:
            if metric not in self.scores[name]:
                raise UserError(
                    f"{name} has no {metric}. A fit_predict function is not scored on its training rows, "
                    "and over millions of tokens only accuracies and log loss are."
                )
        if margin is None:
            # A margin in per cent carries over to any ratio. One in a metric's units does not.
            carries = metric == self.metric or (scale.ratio and self.scales[self.metric].ratio)
            margin = self.margin if carries else 0.0
        size = self._sizes.get((frozenset(pair), metric), len(self._variants) - 1 if family == "best" else 1)
        shared = min(len(self.scores[name][metric]) for name in pair)
        ours, theirs = (self.scores[name][metric][:shared] for name in pair)
        intervals, left_out = size * len(self.looks.counts), self._left_out(pair, metric)
        effect = compare(ours, theirs, scale, margin, intervals, self.dependence, left_out=left_out)
        if effect.verdict in ("equivalent", "inconclusive") and any((name, metric) in self.censored for name in pair):
            effect.verdict, effect.needed, effect.censored = "inconclusive", None, True
        if is_settled:
            self.looks.follow_up(effect, shared, size, is_settled)
        return Comparison(**dict(effect), variant=pair[0], against=pair[1], metric=metric, family=family)

    def _left_out(self, pair: Pair, metric: str) -> Array | None:
        if not all(metric in self.left_out.get(name, {}) for name in pair):
            return None
        ours, theirs = (self.scales[metric].transform_left_out(self.left_out[name][metric]) for name in pair)
        return ours[: len(theirs)] - theirs[: len(ours)]


def _is_decided(claim: Claim, effect: Effect) -> bool:
    return _outcome(claim, effect) != "inconclusive"


def _outcome(claim: Claim, comparison: Effect) -> Literal["holds", "refuted", "inconclusive"]:
    least, most = comparison.gains
    bound = comparison.scale.bound(comparison.margin)
    if comparison.censored:
        return "inconclusive"
    holds, refuted = {
        "beats": (comparison.verdict == "better", comparison.verdict in ("worse", "equivalent")),
        "matches": (comparison.verdict == "equivalent", least > bound or most < -bound),
        "no_better_than": (most <= bound, least > bound),
    }[claim.relation]
    return "holds" if holds else "refuted" if refuted else "inconclusive"
