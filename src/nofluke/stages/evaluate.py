"""`evaluate@<study>`: score the variants and the baselines, and judge them."""

import numpy as np

from nofluke.config.evaluation import EvaluateUnit
from nofluke.errors import UserError
from nofluke.rows import Array
from nofluke.scoring import tuning
from nofluke.scoring.baselines import baselines
from nofluke.scoring.intervals import Scale, estimate, overlap_of
from nofluke.scoring.metrics import Scorer
from nofluke.scoring.result_files import write_results
from nofluke.scoring.results import Curve, Results, Scores, StudyResult, Trial, VariantResult
from nofluke.scoring.sheets import Marker, Sheet
from nofluke.scoring.verdicts import Judge
from nofluke.storage.datasets import Dataset
from nofluke.storage.files import DATA
from nofluke.storage.runs import Run, run_folder
from nofluke.tasks.task import build_task

_CURVE_POINTS = 100


def run(unit: EvaluateUnit) -> None:
    unit.code.verify()
    results = _Evaluation(unit).results()
    unit.code.verify()
    write_results(results)


class _Evaluation:
    def __init__(self, unit: EvaluateUnit) -> None:
        self.unit, self.dataset = unit, Dataset(DATA / unit.name)
        self.runs = {name: self._current_run(name) for name in unit.variants}
        problem = self.dataset.problem
        self.overlap = overlap_of(self.dataset.about.test_share) if problem.overlapping else 0.0

        task = build_task(unit.sampling)
        self.scorer = Scorer(task, unit.metrics)
        metrics = {column: self.scorer.metric(column) for column in self.scorer.columns}
        self.scales = {
            column: Scale(higher_is_better=each.higher_is_better, ratio=each.scale == "ratio", floor=each.floor)
            for column, each in metrics.items()
        }
        self.guesses = baselines(task, problem, metrics[unit.metric])
        marker = Marker(self.scorer, unit.metric, self.dataset, unit.sampling.seed)
        self.sheets = marker.mark(self.guesses, self.runs)

    def results(self) -> Results:
        unit, sampling = self.unit, self.unit.sampling
        sweeps = {name: self._sweep(name) for name, entry in unit.variants.items() if entry.kind == "sweep"}
        choices = {name: self._choices(name) for name in self.sheets if name not in sweeps}
        scores: Scores = {name: _chosen_scores(self.sheets[name], chosen) for name, chosen in choices.items()}
        judge = Judge(scores, self.scales, unit.metric, unit.margin, self.overlap)
        versions = unit.code.versions.copy()
        for each in self.runs.values():
            versions |= each.about.unit.code.versions
        study = StudyResult(
            name=unit.name,
            question=unit.question,
            task=unit.task,
            data=sampling.options,
            data_digests=self.dataset.about.digests,
            design=self.dataset.problem.design,
            overlap=self.overlap,
            replicates=sampling.replicates,
            seed=sampling.seed,
            metric=unit.metric,
            references=unit.references,
            margin=unit.margin,
            scales=self.scales,
            definitions={column: unit.metrics.get(name, {}) for column, (_, name) in self.scorer.columns.items()},
            versions=dict(sorted(versions.items())),
            variants={name: self._variant(name, scores[name], chosen) for name, chosen in choices.items()},
            comparisons=judge.comparisons(list(self.guesses), unit.references),
            claims=judge.claims(unit.claims),
            sweeps=sweeps,
        )
        curves = {name: _curve(self.runs[name], chosen) for name, chosen in choices.items() if name in self.runs}
        return Results(study=study, scores=scores, curves={name: each for name, each in curves.items() if each})

    def _current_run(self, name: str) -> Run:
        found = Run(run_folder(self.unit.name, name))
        trained = (found.about.fingerprint, found.about.data)
        if trained != (self.unit.variants[name].fingerprint, self.dataset.about.digests):
            raise UserError(f"{name} was trained with other settings or data: `nofluke run` trains it again")
        return found

    def _settings(self, name: str) -> list[dict[str, object]]:
        return [point.setting for point in self.runs[name].about.unit.points]

    def _choices(self, name: str) -> Array:
        """The point that stands for each replicate."""
        if len(self.sheets[name]) == 1:
            return np.zeros(self.unit.sampling.replicates, dtype=int)
        return tuning.choose(self.sheets[name], self.scales[self.unit.metric], self.dataset.problem.overlapping)

    def _sweep(self, name: str) -> list[Trial]:
        return [
            Trial(
                setting=setting,
                score=estimate(sheet.scores[self.unit.metric], self.overlap),
                diverged=len(sheet.diverged),
            )
            for setting, sheet in zip(self._settings(name), self.sheets[name], strict=True)
        ]

    def _variant(self, name: str, scores: dict[str, Array], choices: Array) -> VariantResult:
        estimates = {column: estimate(each, self.overlap) for column, each in scores.items()}
        if name in self.guesses:
            return VariantResult(model=name, baseline=True, estimates=estimates)
        entry, sheets = self.unit.variants[name], self.sheets[name]
        return VariantResult(
            **entry.model_dump(exclude={"kind"}),
            **self.runs[name].about.costs[np.bincount(choices).argmax()].model_dump(),
            estimates=estimates,
            diverged=[replicate for replicate, point in enumerate(choices) if replicate in sheets[point].diverged],
            points=choices.tolist() if choices.any() else [],
            tuning=tuning.describe(self._settings(name), sheets, choices, self.overlap)
            if entry.kind == "tuned"
            else None,
        )


def _chosen_scores(sheets: list[Sheet], choices: Array) -> dict[str, Array]:
    return {
        column: np.array([sheets[point].scores[column][replicate] for replicate, point in enumerate(choices)])
        for column in sheets[0].scores
    }


def _curve(trained: Run, choices: Array) -> Curve | None:
    """A replicate that stopped early stays at its last loss, and one that diverged is left out."""
    histories = [trained.arrays(point, replicate, "history") for replicate, point in enumerate(choices)]
    losses = [each["loss"] for each in histories if each and np.isfinite(each["loss"]).all()]
    if not losses:
        return None
    epochs = np.unique(np.linspace(1, max(map(len, losses)), _CURVE_POINTS).round().astype(int))
    sampled = [loss[np.minimum(epochs, len(loss)) - 1] for loss in losses]
    low, median, high = np.percentile(sampled, [10, 50, 90], axis=0).tolist()
    return Curve(epochs=epochs.tolist(), loss=median, low=low, high=high)
