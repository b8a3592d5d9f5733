"""Simulate how often the verdicts mislead: `python -m benchmarks.calibration` writes calibration.json."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy import signal, stats

from benchmarks.doubling import peeking, until_settled
from benchmarks.one_table import equal_forecasters, random_walk, rare_class
from benchmarks.one_test_set import accuracies, areas_under_roc, heavy_tails, squared_errors
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.divergence import with_stand_ins
from nofluke.stats.intervals import Scale, compare
from nofluke.stats.jackknife import REPLICATES_USED
from nofluke.stats.sampling import INDEPENDENT, Dependence

HIGHER = Scale(higher_is_better=True, ratio=False)
FAMILY = 4  # variants against one reference


def _two_humped(rng, shape):
    """A quarter of the seeds never learn."""
    return (rng.normal(0, 0.1, shape) - (rng.random(shape) < 0.25) + 0.25) / np.sqrt(0.01 + 0.1875)


# Each has mean 0 and standard deviation 1.
SHAPES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1)),
    "two-humped": _two_humped,
    "few test rows": lambda rng, shape: (rng.binomial(24, 0.95, shape) - 24 * 0.95) / np.sqrt(24 * 0.95 * 0.05),
}


def finds(scores, dependence=INDEPENDENT):
    """Whether any variant is called better or worse than the first, in one family."""
    effects = [compare(own, scores[0], HIGHER, family=len(scores) - 1, dependence=dependence) for own in scores[1:]]
    return any(each.verdict in ("better", "worse") for each in effects)


def rates(studies, effect, dependence=INDEPENDENT):
    """Of [studies, variants, replicates] scores with equal means. Coverage and power are with `effect` added."""
    shifted = [compare(scores[1] + effect, scores[0], HIGHER, dependence=dependence) for scores in studies]
    return {
        "false_findings": np.mean([finds(scores, dependence) for scores in studies]),
        "coverage": np.mean([least <= effect <= most for least, most in (each.gains for each in shifted)]),
        "power": np.mean([each.verdict == "better" for each in shifted]),
    }


def independent(shape, replicates, trials, rng):
    """The effect is one that a plain t test finds about four times in five."""
    studies = SHAPES[shape](rng, (trials, FAMILY + 1, replicates)) + rng.normal(size=(trials, 1, replicates))
    effect = 2.85 * np.sqrt(2 / replicates)
    plain = stats.ttest_rel(studies[:, 1] + effect, studies[:, 0], axis=1, alternative="greater").pvalue < 0.025
    return rates(studies, effect) | {"t_power": plain.mean()}


def _line_scores(columns, target, train, test):
    """Each variant is a line through one of several equally useful columns."""
    slopes = (columns[:, train] * target[train]).sum(-1) / (columns[:, train] ** 2).sum(-1)
    return -((slopes[..., None] * columns[:, test] - target[test]) ** 2).mean(-1)


def _on_random_splits(replicates, rng, rows, tested):
    columns = rng.normal(size=(FAMILY + 1, rows))
    test, train = np.split(rng.random((replicates, rows)).argsort(), [tested], axis=1)
    return _line_scores(columns, columns.sum(0) + rng.normal(size=rows), train, test)


def overlapping(replicates, trials, rng, corrected=True, rows=200, tested=40):
    """Random splits of one table."""
    studies = [_on_random_splits(replicates, rng, rows, tested) for _ in range(trials)]
    return rates(studies, np.sqrt(36 / tested), Dependence.of_splits(tested / rows if corrected else 0))


def rolling(replicates, trials, rng, corrected=True, rows=640, memory=0.9):
    """Origins through the later half of a series whose columns and noise drift slowly."""
    windows = np.array_split(np.arange(rows // 2, rows), replicates)
    test_share = np.mean([len(each) / (each[-1] + 1) for each in windows])
    studies = []
    for _ in range(trials):
        *columns, noise = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(FAMILY + 2, rows)))
        columns, target = np.array(columns), np.sum(columns, axis=0) + noise
        studies.append(np.transpose([_line_scores(columns, target, slice(each[0]), each) for each in windows]))
    return rates(studies, 3.0, Dependence.of_splits(test_share, serial=corrected))


def fixed_rows(draw, replicates, trials, rng, corrected=True):
    """Two variants. The effect is one that a test which knew the true standard error would find four times in five."""
    drawn = (draw(replicates, rng) for _ in range(trials))
    studies = [(scores, left_out[1] - left_out[0]) for scores, left_out in drawn]
    effect = 2.8 * np.std([np.mean(scores[1] - scores[0]) for scores, _ in studies])

    def verdicts(shift):
        return [
            compare(scores[1] + shift, scores[0], HIGHER, left_out=left_out if corrected else None).verdict
            for scores, left_out in studies
        ]

    return {
        "false_findings": np.isin(verdicts(0), ["better", "worse"]).mean(),
        "power": np.isin(verdicts(effect), ["better"]).mean(),
    }


def among_equals(draw, replicates, trials, rng):
    return {"false_findings": np.mean([finds(*draw(replicates, rng)) for _ in range(trials)])}


def beating_the_last_value(replicates, trials, rng, in_time=True):
    studies = (random_walk(replicates, rng, in_time) for _ in range(trials))
    verdicts = [compare(nearest, last, HIGHER, dependence=own).verdict for (last, nearest), own in studies]
    return {"false_findings": np.isin(verdicts, ["better"]).mean()}


def rare_failures(replicates, trials, rng):
    """One arm fails badly on one seed in twenty, and is otherwise better by just enough to have the same mean."""
    studies = rng.normal(0, 0.01, (trials, 2, replicates))
    studies[:, 1] += 0.025 - 0.5 * (rng.random((trials, replicates)) < 0.05)
    return {"false_findings": np.mean([finds(scores) for scores in studies])}


def diverging(replicates, trials, rng):
    """One arm gains a little, but diverges on two seeds in five, where the random guess has no finite score either."""
    found = []
    for _ in range(trials):
        steady, gain, constant = rng.normal([[0.7], [0.1], [0.5]], 0.02, (3, replicates))
        flaky = np.where(rng.random(replicates) < 0.4, np.inf, steady + gain)
        scores = {"steady": steady, "flaky": flaky, "constant": constant, "guess": np.full(replicates, np.inf)}
        mended = with_stand_ins(
            {name: {"m": own} for name, own in scores.items()}, ["constant", "guess"], {"m": HIGHER}
        )
        found.append(compare(mended["flaky"]["m"], steady, HIGHER).verdict == "better")
    return {"false_findings": np.mean(found)}


def best_set(replicates, trials, rng, variants=8):
    """How often the true best is named among the best, when it leads the rest by a hair."""
    names, covered = [str(n) for n in range(variants)], []
    for study in rng.normal(size=(trials, variants, replicates)):
        scores = {name: {"m": own} for name, own in zip(names, study, strict=True)}
        covered.append(
            names[-1] in Comparisons(scores, {"m": HIGHER}, "m", 0, INDEPENDENT, [], names[:1], {}).contenders()
        )
    return {"coverage": np.mean(covered)}


def advised(effect, margin, trials, rng):
    """The power of the run that is advised after ten replicates showed that effect, with a spread of 1."""
    pilot = stats.zscore(np.arange(10), ddof=1) + effect
    needed = compare(pilot, np.zeros(10), HIGHER, margin).needed
    runs = rng.normal(effect, 1, (trials, needed))
    verdicts = [compare(each, np.zeros(needed), HIGHER, margin).verdict for each in runs]
    return {"replicates": needed, "power": np.mean(np.isin(verdicts, ["better", "equivalent"]))}


def on_one_test_set(trials):
    rng = np.random.default_rng(1)
    cases = [
        ("one test set, squared errors", squared_errors, 64),
        ("the same, with 40 rows", partial(squared_errors, rows=40), 64),
        ("the same, with heavy tails in one arm", heavy_tails, 10),
        ("one test set, accuracy", accuracies, 64),
        ("the same, with no seeds", partial(accuracies, own=0.2, seeds=0), 10),
        ("the same, with seeds alone", partial(accuracies, own=0), 64),
        ("one test set, ROC AUC", areas_under_roc, 10),
        ("the same, with 5% positives", partial(areas_under_roc, share=0.05), 10),
    ]
    rows = [{"scores": name, "replicates": count} | fixed_rows(draw, count, trials, rng) for name, draw, count in cases]
    ignored = fixed_rows(squared_errors, 64, trials, rng, corrected=False)
    return [*rows, {"scores": "one test set, ignoring its rows", "replicates": 64} | ignored]


def on_one_table(trials):
    rng = np.random.default_rng(2)
    cases = [
        ("forecasts from overlapping windows", partial(among_equals, equal_forecasters), 10),
        ("forecasts from overlapping windows", partial(among_equals, equal_forecasters), 64),
        ("a random walk, split in time", beating_the_last_value, 10),
        ("the same, split at random", partial(beating_the_last_value, in_time=False), 10),
        ("1% positives, average precision", partial(among_equals, rare_class), 10),
        ("1% positives, average precision", partial(among_equals, rare_class), 64),
    ]
    return [{"scores": name, "replicates": count} | simulate(count, trials, rng) for name, simulate, count in cases]


def doubled(draw, first, most, trials, rng, effect=None, run=until_settled):
    """`draw` gives equal variants' scores, and what else their study knows. Power is for the first two alone."""
    among_equals, with_effect = [], []
    for _ in range(trials):
        scores, known = draw(most, rng)
        among_equals.append(run(scores, first, **known))
        if effect:
            with_effect.append(run([scores[0], scores[1] + effect], first, **known))
    row = {"replicates": first, "max_replicates": most}
    row["false_findings"] = np.mean([outcome.has_finding for outcome in among_equals])
    row["used"] = np.mean([outcome.replicates[1] for outcome in among_equals])
    if effect:
        row["power"] = np.mean([outcome.comparisons[0].verdict == "better" for outcome in with_effect])
        row["used_for_effect"] = np.mean([outcome.replicates[1] for outcome in with_effect])
    return row


def of_shape(shape, variants=FAMILY + 1):
    return lambda count, rng: (SHAPES[shape](rng, (variants, count)), {})


def with_rare_failures(count, rng):
    scores = rng.normal(0, 0.01, (2, count))
    scores[1] += 0.025 - 0.5 * (rng.random(count) < 0.05)
    return scores, {}


def with_looks(trials):
    """The effect is one that a single look finds about half of the time."""

    def on_fixed_rows(draw):
        def drawn(count, rng):
            scores, left_out = draw(count, rng)
            return scores, {"left_out": left_out[:, :REPLICATES_USED]}

        return drawn

    def on_splits(count, rng):
        return _on_random_splits(count, rng, 200, 40), {"dependence": Dependence.of_splits(0.2)}

    def on_a_rare_class(count, rng):
        scores, dependence = rare_class(count, rng)
        return scores, {"dependence": dependence}

    cases = [
        ("normal, one comparison", of_shape("normal", 2), 64, 1024, {"effect": 2 * np.sqrt(2 / 64)}),
        ("the same, by plain peeking", of_shape("normal", 2), 64, 1024, {"run": peeking}),
        ("normal", of_shape("normal"), 10, 160, {"effect": 2.2 * np.sqrt(2 / 10)}),
        *((shape, of_shape(shape), 64, 1024, {"effect": 2 * np.sqrt(2 / 64)}) for shape in list(SHAPES)[1:]),
        ("rare failures in one arm", with_rare_failures, 64, 1024, {}),
        ("overlapping splits", on_splits, 10, 160, {}),
        ("one test set, squared errors", on_fixed_rows(squared_errors), 10, 160, {}),
        ("the same, with heavy tails in one arm", on_fixed_rows(heavy_tails), 10, 160, {}),
        ("one test set, accuracy", on_fixed_rows(accuracies), 10, 160, {}),
        ("the same, with seeds alone", on_fixed_rows(partial(accuracies, own=0)), 10, 160, {}),
        ("1% positives, average precision", on_a_rare_class, 10, 80, {}),
    ]
    for place, (name, draw, first, most, options) in enumerate(cases):
        yield {"scores": name} | doubled(draw, first, most, trials, np.random.default_rng([3, place]), **options)


def main(trials=10_000):
    rng, rows = np.random.default_rng(0), []

    def add(scores, simulate, *sizes):
        rows.extend({"scores": scores, "replicates": n} | simulate(n, trials, rng) for n in sizes)

    for shape in SHAPES:
        add(shape, partial(independent, shape), *([2, 3] if shape == "few test rows" else []), 10, 64)
    add("rare failures in one arm", rare_failures, 10, 32, 64)
    add("one arm diverges", diverging, 10, 64)
    add("overlapping splits", overlapping, 10, 64)
    add("the same, uncorrected", partial(overlapping, corrected=False), 10)
    add("rolling origins", rolling, 10, 64)
    add("the same, without blocks", partial(rolling, corrected=False), 64)
    add("the best of eight", best_set, 10, 64)
    rows.append({"scores": "advised, for a difference"} | advised(0.4, 0, trials, rng))
    rows.append({"scores": "advised, for equivalence"} | advised(0, 0.4, trials, rng))
    rows += [*on_one_test_set(trials), *on_one_table(trials), *with_looks(trials // 4)]
    Path(__file__).with_name("calibration.json").write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main()
