"""Results in plain words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nofluke.config.params import BASELINES, TestRows
from nofluke.data.rows import Design
from nofluke.report import searches
from nofluke.report.advice import advice, is_tied
from nofluke.report.costs import larger_winners
from nofluke.report.grammar import listing
from nofluke.report.numbers import effect, margin
from nofluke.report.recipes import setting
from nofluke.stats.intervals import ALPHA, Stop, rarest_failure_seen
from nofluke.stats.results import ClaimResult, Comparison, SettingEffect, StudyResult

SCOPES: dict[Design, str] = {
    "fresh": "Each replicate drew its own rows.",
    "fixed": "The intervals allow for the seeds alone, and not for any test rows that the replicates share.",
    "finite": "Each replicate split the task's whole set of rows anew, so this holds for that set.",
    "resplit": "The replicates are overlapping splits of one data set, and the intervals allow for that.",
    "rolling": "The replicates are rolling origins in one table, and the intervals allow for their overlap.",
    "tasks": "Each task counts once, with its mean score, so this holds for tasks like these.",
}
_FIXED_SCOPES: dict[TestRows, str] = {
    "sample": "The intervals allow for the luck of the test rows as well as for the seeds.",
    "whole_task": "The test rows are taken as the whole task, and not as a sample of it.",
}
SEEDS_ALONE = "This covers seeds alone."
_MOST_EFFECTS = 8
_STOPS: dict[Stop, str] = {
    "limit": "{names} {be} still open at `max_replicates`.",
    "too_small": "{names} stopped early, since the difference looks too small for {most:,} replicates to show.",
    "test_rows": "{names} stopped early, since more replicates cannot make up for so few test rows.",
    "overlap": "{names} stopped early, since more splits of the same rows would add little.",
    "rolling": "{names} got no more replicates, since more rolling origins only cut the same span of time finer.",
    "goal": "{names} stopped early, since more replicates cannot tell how long the goal would have taken.",
}
_RELATIONS = {"beats": "beats", "matches": "matches", "no_better_than": "is no better than"}


def direction(study: StudyResult) -> str:
    return f"{'higher' if study.scales[study.metric].higher_is_better else 'lower'} is better"


def extent(study: StudyResult) -> str:
    counts = [own.replicates_of(name) for own in study.tasks.values() or [study] for name in own.trained]
    replicates = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)})) + " replicates"
    return f"{len(study.tasks)} tasks, each with {replicates}" if study.tasks else replicates


def statement(result: ClaimResult) -> str:
    claim = result.claim
    return f"{claim.variant} {_RELATIONS[claim.relation]} {claim.against} on {result.comparison.metric}"


def sentences(comparisons: Sequence[Comparison], design: Design, study: StudyResult | None = None) -> Iterator[str]:
    """One for all the variants that have the same verdict against the same rival, then any advice."""
    alike: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for comparison in comparisons:
        alike[comparison.against, comparison.verdict].append(comparison)
    for (against, verdict), group in alike.items():
        names, one = listing([each.variant for each in group]), len(group) == 1
        be = "is" if one else "are"
        yield {
            "better": f"{names} {'beats' if one else 'beat'} {against}.",
            "worse": f"{names} {be} worse than {against}.",
            "equivalent": f"{names} {be} equivalent to {against} within {margin(group[0])}.",
            "inconclusive": f"{names} against {against}: inconclusive. {advice(group, design, study)}".strip(),
            "no_verdict": f"{names} against {against}: no verdict, which takes at least two replicates with scores.",
        }[verdict]


def headline(study: StudyResult) -> str:
    """The first thing to say of a study."""
    return " ".join(filter(None, [lead(study), SEEDS_ALONE * study.covers_seeds_alone]))


def lead(study: StudyResult) -> str:
    """The answer to a study's question: every main effect if it is only an ablation, and otherwise its best variant."""
    return " ".join(_main_effects(study)) if is_only_an_ablation(study) else best(study)


def is_only_an_ablation(study: StudyResult) -> bool:
    return bool(study.ablations) and all(study.variants[name].sweep for name in study.trained)


def _main_effects(study: StudyResult) -> Iterator[str]:
    for name, ablation in study.ablations.items():
        for found in ablation.effects:
            if len(found.changes) == 1:
                yield f"In {name}, " * (len(study.sweeps) > 1) + _effect_of_setting(found)


def _effect_of_setting(found: SettingEffect) -> str:
    firsts = setting({key: first for key, (first, _) in found.changes.items()})
    rival = firsts if len(found.changes) == 1 else "their separate effects would suggest"
    relations = {"better": "is better than", "worse": "is worse than", "equivalent": "is equivalent to"}
    return f"{change(found)} {relations.get(found.verdict, 'cannot be told from')} {rival}: {effect(found)}."


def best(study: StudyResult) -> str:
    if len(study.ranking) < 2:
        return ""
    first, *others = study.contenders
    if not others:
        return f"{first} is best, and beats every other variant."
    return f"{first} scored best, but {listing(others)} cannot be told from it."


def scope(study: StudyResult) -> str:
    """What its verdicts hold for."""
    return _FIXED_SCOPES[study.test_rows] if study.test_rows else SCOPES[study.design]


def limits(design: Design, replicates: int) -> list[str]:
    return [SCOPES[design], *_rare_failures(design, replicates)]


def _rare_failures(design: Design, replicates: int) -> list[str]:
    rate, found = rarest_failure_seen(replicates), []
    if rate > ALPHA and replicates > 1 and design != "tasks":
        found.append(
            f"With only {replicates} replicates, a failure that strikes up to {rate:.0%} of runs might not have shown."
        )
    return found


def answer(study: StudyResult) -> list[str]:
    """A study's verdicts, and what limits them."""
    main = [comparison for comparison in study.comparisons if comparison.family == "reference"]
    main.sort(key=lambda each: study.trained.index(each.variant))
    verdicts = [*sentences(main, study.design, study), *_guessing(study)]
    return [
        *_divergence(study),
        *(f"On {task}, {each}" for task, own in study.tasks.items() for each in _of_a_task(own)),
        *filter(None, [best(study)] * is_only_an_ablation(study)),
        *verdicts,
        *larger_winners(study),
        *_stops(study),
        *_unreached(study),
        *_ablations(study),
        *study.notes,
        *_exact(study),
        *_ties(main),
        *_seen(study),
        *searches.sentences(study),
        scope(study),
        *_looks(study),
        *_rare_failures(study.design, min(map(study.replicates_of, study.trained))),
    ]


def _of_a_task(study: StudyResult) -> Iterator[str]:
    yield from _divergence(study)
    yield from _unreached(study)
    yield from larger_winners(study)
    yield from _stops(study)


def _looks(study: StudyResult) -> Iterator[str]:
    if len(looks := max((own.looks for own in study.tasks.values()), key=len, default=study.looks)) > 1:
        counts = listing([f"{count:,}" for count in looks])
        yield f"The intervals{' on each task' * bool(study.tasks)} allow for looks at {counts} replicates."
    if len({study.replicates_of(name) for name in study.trained}) > 1:
        yield "An effect rests on the replicates that both variants have, so it may differ from that of their means."


def _stops(study: StudyResult) -> Iterator[str]:
    """Why `max_replicates` left anything open."""
    named = [
        *((f"{found.variant} against {found.against}", found) for found in study.decisive),
        *((f"claim {claim.name}", claim.comparison) for claim in study.claims),
        *((change(found), found) for ablation in study.ablations.values() for found in ablation.effects),
    ]
    for reason, sentence in _STOPS.items():
        if names := [name for name, found in named if found.stopped == reason]:
            if len(names) > _MOST_EFFECTS + 1:
                names[_MOST_EFFECTS:] = [f"{len(names) - _MOST_EFFECTS} others"]
            yield sentence.format(names=listing(names), be="is" if len(names) == 1 else "are", most=study.looks[-1])


def guessing(study: StudyResult, variant: str) -> str:
    """Whether it beats all the baselines."""
    verdicts = {each.verdict for rival in study.baselines if (each := study.comparison(variant, rival))}
    return "yes" if study.beats_guessing(variant) else "no" if verdicts & {"worse", "equivalent"} else "inconclusive"


def _guessing(study: StudyResult) -> Iterator[str]:
    trained = study.trained
    winners = [name for name in trained if study.beats_guessing(name)]
    if winners:
        everyone = {2: "Both"}.get(len(trained), f"All {len(trained)}")
        subject, rest = listing(winners), [name for name in trained if name not in winners]
        if len(winners) > 2 * len(rest) + 1:
            subject = f"All but {listing(rest)}" if rest else everyone
        how = (
            "at random or with a constant"
            if set(study.baselines) == set(BASELINES)
            else f"as {listing(study.baselines)} would"
        )
        yield f"{subject} {'beats' if len(winners) == 1 else 'beat'} guessing, {how}."
    short = [
        comparison
        for comparison in study.comparisons
        if comparison.family == "baselines" and comparison.verdict != "better"
    ]
    short = [each for each in short if each.variant not in winners]
    # Losing to one baseline settles it, whatever is open against the other.
    settled = {each.variant for each in short if each.verdict != "inconclusive"}
    short = [each for each in short if each.verdict != "inconclusive" or each.variant not in settled]
    yield from sentences(short, study.design, study)


def _divergence(study: StudyResult) -> Iterator[str]:
    for name, variant in study.variants.items():
        if count := len(variant.diverged):
            total = study.replicates_of(name)
            share = "every replicate" if count == total else f"{count} of {total} replicates"
            yield f"{name} diverged in {share}, and each is given the worst score seen."


def _unreached(study: StudyResult) -> Iterator[str]:
    for name in study.trained:
        for goal, count in study.variants[name].unreached.items():
            yield (
                f"{name} never reached the goal of {goal} in {count} of {study.replicates_of(name)} replicates. "
                f"Each of those counts as {study.horizon:,} steps, which is less than it would really take."
            )


def change(found: SettingEffect) -> str:
    return " with ".join(setting({key: new}) for key, (_, new) in found.changes.items())


def _ablations(study: StudyResult) -> Iterator[str]:
    for name, ablation in study.ablations.items():
        if name not in {variant.sweep for variant in study.variants.values()}:
            first, *others = (setting(study.sweeps[name][place].setting) for place in ablation.contenders)
            rest = f"{len(others)} of the others cannot be told from it" if others else "it beats all the others"
            yield f"In {name}, the combination {first} scored best, and {rest}."
        main = [found for found in ablation.effects if len(found.changes) == 1]
        clear = [found for found in ablation.effects if len(found.changes) > 1 and found.verdict in ("better", "worse")]
        for found in ([] if is_only_an_ablation(study) else main) + clear[:_MOST_EFFECTS]:
            yield f"In {name}, {_effect_of_setting(found)}"


def _exact(study: StudyResult) -> Iterator[str]:
    """On data that people bring, a perfect score more often means a leak than a perfect model."""

    def is_exact(name: str) -> bool:
        own = study.variants[name].estimates
        if "rmse" in own:
            return (own["rmse"].mean or 0) < 1e-4 * (study.variants["constant"].estimates["rmse"].mean or 0)
        return own["accuracy"].mean == 1

    if study.task in ("table", "arrays") and (exact := list(filter(is_exact, study.trained))):
        yield (
            f"Warning: {listing(exact)} predicted every test row exactly. "
            "Check that the target was not worked out from the inputs, or the inputs from the target."
        )


def _ties(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if tied := [comparison.variant for comparison in comparisons if is_tied(comparison) and not comparison.censored]:
        yield f"Every replicate of {listing(tied)} tied exactly: these test rows and this metric see no difference."


def _seen(study: StudyResult) -> Iterator[str]:
    if study.seen_share == 1:
        yield "Every test input is also among the training rows, so these scores cannot tell learning from memory."
    elif study.seen_share:
        share = f"{100 * study.seen_share:.2g}%" if study.seen_share < 0.99 else "Over 99%"
        yield f"{share} of the test rows are also among the training rows. The score on unseen rows leaves them out."
