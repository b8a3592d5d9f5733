"""A study's tables, and their spelling in Markdown and LaTeX. Every cell is plain text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nofluke.report import words
from nofluke.stats.intervals import estimate
from nofluke.stats.results import Comparison, Results, StudyResult

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "×": r"$\times$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {each: f"\\{each}" for each in "&%$#_{}"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [
            map(markdown_text, self.header),
            ["---"] * len(self.header),
            *(map(markdown_text, row) for row in self.rows),
        ]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """Needs the booktabs package."""
        header, *rows = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
            for row in [self.header, *self.rows]
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def markdown_text(text: str) -> str:
    """An underscore inside a word and a bracket that starts no link are left as they are."""
    special = r"[\\`*<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]"
    return re.sub(special, lambda found: f"\\{found[0]}", " ".join(text.split()))


def summary(study: StudyResult) -> Table:
    reference = study.references[0]
    rows = []
    for name, variant in study.variants.items():
        against = study.comparison(name, reference)
        outcome = [words.effect(against), against.verdict] if against else ["", "reference" * (name == reference)]
        score = words.with_interval(variant.estimates[study.metric])
        score += f", {len(variant.diverged)} diverged" if variant.diverged else ""
        rows.append([name, score, *outcome, "" if variant.baseline else words.guessing(study, name)])
    return Table(["Variant", f"{study.metric} [95%]", f"Against {reference}", "Verdict", "Beats guessing"], rows)


def comparisons(found: Sequence[Comparison]) -> Table:
    rows = [
        [
            *(each.variant, each.against, each.metric, words.effect(each)),
            "" if each.won is None else f"{each.won:.0%}",
            "n/a" if each.p_adjusted is None else f"{each.p_adjusted:.2g}",
            each.verdict,
        ]
        for each in found
    ]
    return Table(["Variant", "Against", "Metric", "Effect [interval]", "Replicates won", "p", "Verdict"], rows)


def claims(study: StudyResult) -> Table:
    rows = [[each.name, words.statement(each), words.effect(each.comparison), each.outcome] for each in study.claims]
    return Table(["Claim", "Statement", "Effect [interval]", "Outcome"], rows)


def scores(results: Results) -> Table:
    """A ratio compares geometric means, so the main metric's stands beside its mean."""
    study = results.study
    scale = study.scales[study.metric]
    columns = [
        study.metric,
        *(each for each in study.scales if each != study.metric and not each.startswith("train_")),
    ]
    rows = []
    for name, variant in study.variants.items():
        cells = [words.with_interval(variant.estimates[column]) for column in columns]
        if scale.ratio:
            logarithm = estimate(scale.transform(results.scores[name][study.metric])).mean
            cells.insert(1, words.number(None if logarithm is None else np.exp(logarithm)))
        rows.append([name, *cells])
    return Table(["Variant", columns[0], *(["geometric mean"] if scale.ratio else []), *columns[1:]], rows)


def replicates(results: Results) -> Table:
    study = results.study
    rows = [
        [str(k), *(words.number(own[study.metric][k]) for own in results.scores.values())]
        for k in range(study.replicates)
    ]
    return Table(["Replicate", *results.scores], rows)


def costs(study: StudyResult) -> Table:
    rows = [
        [
            name,
            *("" if count is None else f"{count:,}" for count in (each.parameters, each.steps)),
            *(str(len(each.trials()) or 1), str(len(each.diverged)), each.method),
        ]
        for name, each in study.variants.items()
        if not each.baseline
    ]
    return Table(["Variant", "Parameters", "Updates a replicate", "Trials", "Diverged", "Trained"], rows)


def tuning(study: StudyResult) -> Table:
    rows = [
        [name, str(len(each.trials())), words.choice(each.trials()), "yes" if each.tuning.at_edge else "no"]
        for name, each in study.variants.items()
        if each.tuning
    ]
    return Table(["Variant", "Trials", "Chosen on validation rows", "At the grid's edge"], rows)


def sweeps(study: StudyResult) -> Table:
    rows = [
        [name, words.setting(trial.setting), words.with_interval(trial.score), str(trial.diverged)]
        for name, trials in study.sweeps.items()
        for trial in trials
    ]
    return Table(["Sweep", "Setting", f"{study.metric} [95%]", "Diverged"], rows)


def settings(study: StudyResult) -> Table:
    def spelt(values: dict[str, object]) -> str:
        return ", ".join(f"{key}: {value}" for key, value in values.items() if value is not None)

    rows = [
        [
            "data",
            spelt({"task": study.task, **study.data, "replicates": study.replicates, "seed": study.seed}),
        ]
    ]
    rows += [
        [name, spelt({"model": each.model, **each.settings})]
        for name, each in study.variants.items()
        if not each.baseline
    ]
    return Table(["Of", "Settings"], [*rows, ["versions", spelt(dict(study.versions))]])
