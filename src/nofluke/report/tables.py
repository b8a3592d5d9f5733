"""A study's tables, and their spelling in Markdown. Every cell is plain text."""

import re
from collections.abc import Mapping, Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from nofluke.data.rows import UNSEEN
from nofluke.report import costs, numbers, searches, words
from nofluke.report.recipes import description, metric_options, setting
from nofluke.stats.intervals import estimate
from nofluke.stats.results import Comparison, Results, StudyResult
from nofluke.stats.suites import RANK

_VISIBLE = 0.02


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str]]) -> Table:
        return cls(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])

    def markdown(self) -> str:
        lines = [
            map(markdown_text, self.header),
            ["---"] * len(self.header),
            *(map(markdown_text, row) for row in self.rows),
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown_text(text: str) -> str:
    """An underscore inside a word and a bracket that starts no link are left as they are."""
    special = r"[\\`*<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    return re.sub(special, lambda found: f"\\{found[0]}", " ".join(text.split()))


def summary(study: StudyResult) -> Table:
    """The best variant first."""
    reference, variants = study.references[0], study.in_order
    effects, verdicts = effects_on_reference(study), {reference: "reference"}
    verdicts |= {name: found.verdict for name in variants if (found := study.comparison(name, reference))}
    diverged = [f", {len(variant.diverged)} diverged" * bool(variant.diverged) for variant in variants.values()]
    columns = {
        "Variant": list(variants),
        f"{study.metric} [95%]": list(map(add, _estimates(study, study.metric), diverged, strict=True)),
    }
    if _means_mislead(study):
        means = [variant.geometric_mean for variant in variants.values()]
        columns["Geometric mean"] = list(map(numbers.notation(means), means))
    if (unseen := f"{UNSEEN}_{study.metric}") in study.scales and study.seen_share:
        columns["On unseen rows"] = _estimates(study, unseen)
    if study.tasks and study.metric != RANK:
        columns["Mean rank"] = [f"{variant.estimates[RANK].mean:.3g}" for variant in variants.values()]
    columns |= {
        f"Against {reference}": [effects.get(name, "") for name in variants],
        "Verdict": [verdicts.get(name, "") for name in variants],
        "Beats guessing": [
            "" if variant.baseline else words.guessing(study, name) for name, variant in variants.items()
        ],
        **costs.columns(study),
        "What it is": [description(study, name) for name in variants],
    }
    if not study.baselines:
        del columns["Beats guessing"]
    return Table.of(columns)


def _means_mislead(study: StudyResult) -> bool:
    """Whether a reader who divides two means would get a visibly other ratio than the effect, of geometric ones."""

    def skew(name: str) -> float:
        mean, geometric = study.variants[name].estimates[study.metric].mean, study.variants[name].geometric_mean
        return mean / geometric if mean and geometric else 1.0

    return any(abs(skew(name) / skew(study.references[0]) - 1) > _VISIBLE for name in study.trained)


def effects_on_reference(study: StudyResult) -> dict[str, str]:
    found = {name: each for name in study.variants if (each := study.comparison(name, study.references[0]))}
    return dict(zip(found, numbers.effects(list(found.values())), strict=True))


def comparisons(found: Sequence[Comparison]) -> Table:
    return Table.of(
        {
            "Variant": [each.variant for each in found],
            "Against": [each.against for each in found],
            "Metric": [each.metric for each in found],
            "Effect [interval]": numbers.effects(found),
            "Replicates won": ["" if each.won is None else f"{each.won:.0%}" for each in found],
            "p": [numbers.p_value(each.p_adjusted) for each in found],
            "Verdict": [each.verdict for each in found],
        }
    )


def in_order(study: StudyResult, found: Sequence[Comparison]) -> Table:
    """A study's comparisons, with those against each rival from the best down."""
    groups = list(dict.fromkeys((each.metric, each.against) for each in found))
    place = {name: place for place, name in enumerate(study.in_order)}
    return comparisons(sorted(found, key=lambda each: (groups.index((each.metric, each.against)), place[each.variant])))


def claims(study: StudyResult) -> Table:
    effects = numbers.effects([claim.comparison for claim in study.claims])
    rows = [
        [claim.name, words.statement(claim), own, claim.outcome]
        for claim, own in zip(study.claims, effects, strict=True)
    ]
    return Table(["Claim", "Statement", "Effect [interval]", "Outcome"], rows)


def scores(results: Results) -> Table:
    """A ratio compares geometric means, so the main metric's stands beside its mean."""
    study = results.study
    scale = study.scales[study.metric]
    columns = {"Variant": list(study.in_order), study.metric: _estimates(study, study.metric)}
    if scale.ratio:
        logarithms = [estimate(scale.transform(results.scores[name][study.metric])).mean for name in study.in_order]
        means = np.exp(np.array(logarithms, dtype=float))
        columns["geometric mean"] = list(map(numbers.notation(means), means))
    compared = [column for column in study.scales if not column.startswith("train_")]
    undeclared = [column for column in study.variants[study.trained[0]].estimates if column not in study.scales]
    return Table.of(columns | {column: _estimates(study, column) for column in [*compared, *undeclared]})


def replicates(results: Results) -> Table:
    study = results.study
    scores = {name: results.scores[name][study.metric] for name in study.in_order}
    columns = {
        name: [*map(numbers.notation(own), own), *[""] * (study.replicates - len(own))] for name, own in scores.items()
    }
    return Table.of(
        {"Task": list(study.tasks), **columns}
        if study.tasks
        else {"Replicate": [str(k) for k in range(study.replicates)], **columns}
    )


def training_costs(study: StudyResult) -> Table:
    rows = [
        [
            name,
            *("" if count is None else f"{count:,}" for count in (each.parameters, each.steps)),
            *(str(len(each.trials()) or 1), str(len(each.diverged)), each.method),
        ]
        for name, each in study.in_order.items()
        if not each.baseline and not study.tasks
    ]
    return Table(["Variant", "Parameters", "Updates a replicate", "Trials", "Diverged", "Trained"], rows)


def tuning(study: StudyResult) -> Table:
    found = [search.tuning for search in study.searches]
    return Table.of(
        {
            "Variant": list(map(searches.label, study.searches)),
            "Trials": [str(len(own.trials)) for own in found],
            f"Chosen on {study.tune_metric or 'validation rows'}": list(map(searches.choice, found)),
            "At an edge": ["yes" if own.at_edge else "no" for own in found],
        }
    )


def sweeps(study: StudyResult) -> Table:
    """The combinations of several settings go from the best down."""
    trials, ranks = [], []
    for name, own in study.sweeps.items():
        ablation = study.ablations.get(name)
        for rank, place in enumerate(ablation.ranking if ablation else range(len(own)), 1):
            trials.append((name, own[place]))
            ranks.append(f"{rank}{', among the best' * (place in ablation.contenders)}" if ablation else "")
    return Table.of(
        {
            "Sweep": [name for name, _ in trials],
            "Setting": [setting(trial.setting) for _, trial in trials],
            f"{study.metric} [95%]": numbers.estimates([trial.score for _, trial in trials]),
            **({"Rank": ranks} if study.ablations else {}),
            "Diverged": [str(trial.diverged) for _, trial in trials],
            "What it is": [description(study, name) for name, _ in trials],
        }
    )


def setting_effects(study: StudyResult) -> Table:
    found = [(name, effect) for name, ablation in study.ablations.items() for effect in ablation.effects]
    return Table.of(
        {
            "Sweep": [name for name, _ in found],
            "Change": [words.change(each) for _, each in found],
            "Kind": ["main effect" if len(each.changes) == 1 else "interaction" for _, each in found],
            "Effect [interval]": numbers.effects([each for _, each in found]),
            "Verdict": [each.verdict for _, each in found],
        }
    )


def by_task(study: StudyResult) -> Table:
    """A suite's verdicts on each task."""
    reference, rows = study.references[0], []
    for task, own in study.tasks.items():
        scores = dict(zip(own.in_order, _estimates(own, own.metric), strict=True))
        effects = effects_on_reference(own)
        for name in own.trained:
            found = own.comparison(name, reference)
            verdict = found.verdict if found else "reference"
            rows.append(
                [task, name, f"{own.metric} {scores[name]}", effects.get(name, ""), verdict, words.guessing(own, name)]
            )
    header = ["Task", "Variant", "Score [95%]", f"Against {reference}", "Verdict", "Beats guessing"]
    return Table(header, rows) if study.baselines else Table(header[:-1], [row[:-1] for row in rows])


def settings(study: StudyResult) -> Table:
    blocks = [("data", {"task": study.task, **study.data, "replicates": study.replicates, "seed": study.seed})]
    blocks += [("compare", {"metric": study.metric, "references": study.references, "margin": study.margin})]
    blocks += [(f"metric {name}", each) for name, each in metric_options(study).items()]
    blocks += [(name, {"model": study.variants[name].model, **study.variants[name].settings}) for name in study.trained]
    blocks += [*study.sweep_settings.items(), ("versions", dict(study.versions))]
    rows = [
        [name, ", ".join(f"{key}: {each}" for key, each in own.items() if each is not None)] for name, own in blocks
    ]
    return Table(["Of", "Settings"], rows)


def _estimates(study: StudyResult, column: str) -> list[str]:
    return numbers.estimates([each.estimates[column] for each in study.in_order.values()])
