"""Results in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import exp
from typing import Any

from nofluke.config.params import BASELINES
from nofluke.data.rows import Design
from nofluke.stats.intervals import Effect, Estimate
from nofluke.stats.results import ClaimResult, Comparison, StudyResult, TrialResult

SCOPES: dict[Design, str] = {
    "fresh": "Each replicate drew its own rows.",
    "fixed": "All replicates share one split, so they vary only the training: this holds for that split alone.",
    "resplit": "The replicates are overlapping splits of one table, and the intervals allow for that.",
    "rolling": "The replicates are rolling origins in one table, and the intervals allow for their overlap.",
}
_RELATIONS = {"beats": "beats", "matches": "matches", "no_better_than": "is no better than"}


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def with_interval(estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f" [{number(estimate.low)}, {number(estimate.high)}]"
    return number(estimate.mean) + interval


def effect(of: Effect) -> str:
    """A difference with its sign, or a ratio in per cent or, if it is large, as a factor."""
    values = [value for value in (of.effect, of.low, of.high) if value is not None]
    factors = [exp(min(value, 700)) for value in values]
    if not of.scale.ratio:
        spelt = [f"{value:+.3g}" for value in values]
    elif all(0.25 < factor < 2 for factor in factors[:1]):
        spelt = [f"{factor - 1:+.1%}" for factor in factors]
    else:
        spelt = [f"×{factor:.3g}" for factor in factors]
    return "{} [{}, {}]".format(*spelt) if len(spelt) == 3 else "".join(spelt) or "n/a"


def direction(study: StudyResult) -> str:
    return f"{'higher' if study.scales[study.metric].higher_is_better else 'lower'} is better"


def margin(of: Effect) -> str:
    return f"{of.margin * 100:g}%" if of.scale.ratio else f"{of.margin:g}"


def listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def setting(values: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in values.items())


def statement(result: ClaimResult) -> str:
    claim = result.claim
    return f"{claim.variant} {_RELATIONS[claim.relation]} {claim.against} on {result.comparison.metric}"


def sentences(comparisons: Sequence[Comparison], design: Design) -> Iterator[str]:
    """One for all the variants that have the same verdict against the same rival, then any advice."""
    alike: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for each in comparisons:
        alike[each.against, each.verdict].append(each)
    for (against, verdict), group in alike.items():
        names, one = listing([each.variant for each in group]), len(group) == 1
        be = "is" if one else "are"
        yield {
            "better": f"{names} {'beats' if one else 'beat'} {against}.",
            "worse": f"{names} {be} worse than {against}.",
            "equivalent": f"{names} {be} equivalent to {against} within {margin(group[0])}.",
            "inconclusive": f"{names} against {against}: inconclusive. {_advice(group, design)}",
            "no_verdict": f"{names} against {against}: no verdict, which takes at least two replicates.",
        }[verdict]


def _advice(group: Sequence[Comparison], design: Design) -> str:
    in_reach = [each for each in group if each.needed and each.needed <= 10_000]
    advice = []
    if in_reach:
        counts = listing([f"{each.needed:,}" + f" for {each.variant}" * (len(group) > 1) for each in in_reach])
        advice.append(f"Confirm on a new seed; the replicates needed are about {counts}.")
    if beyond := [each.variant for each in group if each not in in_reach]:
        named = listing(beyond) if in_reach else "that"
        if design in ("resplit", "rolling"):
            advice.append(f"No number of overlapping splits would reliably settle {named}: it takes more rows.")
        else:
            advice.append(f"Too close to settle {named} without a wider margin.")
    return " ".join(advice)


def answer(study: StudyResult) -> list[str]:
    """A study's verdicts, and what limits them."""
    main = [each for each in study.comparisons if each.family == "reference"]
    verdicts = [*sentences(main, study.design), *_guessing(study)]
    return [*_divergence(study), *verdicts, *_ties(main), *_tuning(study), SCOPES[study.design]]


def guessing(study: StudyResult, variant: str) -> str:
    """Whether it beats both baselines."""
    verdicts = {each.verdict for rival in BASELINES if (each := study.comparison(variant, rival))}
    return "yes" if study.beats_guessing(variant) else "no" if verdicts & {"worse", "equivalent"} else "not shown"


def _guessing(study: StudyResult) -> Iterator[str]:
    trained = [name for name, each in study.variants.items() if not each.baseline]
    winners = [name for name in trained if study.beats_guessing(name)]
    if winners:
        everyone = {2: "Both"}.get(len(trained), f"All {len(trained)}")
        subject = everyone if winners == trained and len(winners) > 1 else listing(winners)
        yield f"{subject} {'beats' if len(winners) == 1 else 'beat'} guessing, at random or with a constant."
    short = [each for each in study.comparisons if each.family == "baselines" and each.verdict != "better"]
    # Losing to one baseline settles it, whatever is open against the other.
    settled = {each.variant for each in short if each.verdict != "inconclusive"}
    yield from sentences(
        [each for each in short if each.verdict != "inconclusive" or each.variant not in settled], study.design
    )


def _divergence(study: StudyResult) -> Iterator[str]:
    for name, variant in study.variants.items():
        if count := len(variant.diverged):
            share = "every replicate" if count == study.replicates else f"{count} of {study.replicates} replicates"
            yield f"{name} diverged in {share}, each scored as the worse of the random guess and its own worst."


def _ties(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if tied := [each.variant for each in comparisons if each.low == each.high == 0]:
        yield f"Every replicate of {listing(tied)} tied exactly: these test rows and this metric see no difference."


def _tuning(study: StudyResult) -> Iterator[str]:
    for name, variant in study.variants.items():
        if variant.tuning and variant.tuning.at_edge:
            edge = {key: variant.tuning.best.setting[key] for key in variant.tuning.at_edge}
            yield f"{name} did best at the edge of its grid ({setting(edge)}), and may do better beyond it."
    trials = {name: len(each.trials()) or 1 for name, each in study.variants.items() if not each.baseline}
    if len(set(trials.values())) > 1:
        yield f"Tuning budgets differ, in trials: {', '.join(f'{name} {count}' for name, count in trials.items())}."


def choice(trials: Sequence[TrialResult]) -> str:
    chosen = sorted((trial for trial in trials if trial.chosen), key=lambda trial: -trial.chosen)
    if len(chosen) == 1:
        return setting(chosen[0].setting)
    return "; ".join(f"{setting(trial.setting)} in {trial.chosen}" for trial in chosen) + " of the replicates"
