"""`evaluate@<study>`: score the variants and the baselines, and judge them."""

import numpy as np

from nofluke.config.folders import DATA, RUNS
from nofluke.data.rows import Array
from nofluke.errors import UserError
from nofluke.pipeline.evaluator import Evaluator
from nofluke.pipeline.observation import observed
from nofluke.pipeline.staleness import require_unchanged, why_run_is_stale
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.files import FORMAT
from nofluke.pipeline.storage.results import write_results
from nofluke.pipeline.storage.runs import Run, run_folder
from nofluke.plan.catalog import build_task
from nofluke.plan.specs import EvaluateSpec
from nofluke.stats import tuning
from nofluke.stats.baselines import baselines
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.intervals import Scale, estimate, overlap_of
from nofluke.stats.metrics import Scorer
from nofluke.stats.results import Curve, Results, ScoreTable, StudyResult, TrialResult, VariantResult
from nofluke.stats.tuning import Scores

_CURVE_POINTS = 100


def run(spec: EvaluateSpec) -> None:
    require_unchanged(spec.code)
    with observed(
        spec.code, f"the scoring of {spec.name}", f"studies.{spec.name}", [DATA / spec.name, RUNS / spec.name]
    ):
        results = _Evaluation(spec).results()
    require_unchanged(spec.code)
    write_results(results)


class _Evaluation:
    def __init__(self, spec: EvaluateSpec) -> None:
        self.spec, self.dataset = spec, Dataset(DATA / spec.name)
        self.runs = {name: self._current_run(name) for name in spec.variants}
        metadata = self.dataset.metadata
        self.overlap = overlap_of(self.dataset.about.test_share) if metadata.overlapping else 0.0

        task = build_task(spec.data_config)
        self.scorer = Scorer(task, spec.metrics)
        metrics = {column: self.scorer.metric(column) for column in self.scorer.columns}
        self.scales = {
            column: Scale(higher_is_better=each.higher_is_better, ratio=each.scale == "ratio", floor=each.floor)
            for column, each in metrics.items()
        }
        self.baselines = baselines(task, metadata, metrics[spec.metric])
        evaluator = Evaluator(self.scorer, spec.metric, self.dataset, spec.data_config.seed)
        self.trial_scores = evaluator.evaluate(self.baselines, self.runs)

    def results(self) -> Results:
        spec, config = self.spec, self.spec.data_config
        sweeps = {name: self._sweep(name) for name, entry in spec.variants.items() if entry.kind == "sweep"}
        choices = {name: self._choices(name) for name in self.trial_scores if name not in sweeps}
        scores: ScoreTable = {name: _chosen_scores(self.trial_scores[name], chosen) for name, chosen in choices.items()}
        families = Comparisons(scores, self.scales, spec.metric, spec.margin, self.overlap)
        versions = spec.code.versions.copy()
        for each in self.runs.values():
            versions |= each.about.spec.code.versions
        study = StudyResult(
            format=FORMAT,
            name=spec.name,
            question=spec.question,
            task=spec.task,
            data=config.options,
            data_digests=self.dataset.about.digests,
            design=self.dataset.metadata.design,
            overlap=self.overlap,
            replicates=config.replicates,
            seed=config.seed,
            metric=spec.metric,
            references=spec.references,
            margin=spec.margin,
            scales=self.scales,
            definitions={column: spec.metrics.get(name, {}) for column, (_, name) in self.scorer.columns.items()},
            versions=dict(sorted(versions.items())),
            variants={name: self._variant(name, scores[name], chosen) for name, chosen in choices.items()},
            comparisons=families.comparisons(list(self.baselines), spec.references),
            claims=families.claims(spec.claims),
            sweeps=sweeps,
        )
        curves = {name: _curve(self.runs[name], chosen) for name, chosen in choices.items() if name in self.runs}
        return Results(study=study, scores=scores, curves={name: each for name, each in curves.items() if each})

    def _current_run(self, name: str) -> Run:
        found = Run(run_folder(self.spec.name, name))
        if why_run_is_stale(found, self.spec.variants[name].fingerprint, self.dataset):
            raise UserError(f"{name} was trained with other settings or data: `nofluke run` trains it again")
        return found

    def _settings(self, name: str) -> list[dict[str, object]]:
        return [trial.setting for trial in self.runs[name].about.spec.trials]

    def _choices(self, name: str) -> Array:
        """The trial that stands for each replicate."""
        if len(self.trial_scores[name]) == 1:
            return np.zeros(self.spec.data_config.replicates, dtype=int)
        return tuning.choose(self.trial_scores[name], self.scales[self.spec.metric], self.dataset.metadata.overlapping)

    def _sweep(self, name: str) -> list[TrialResult]:
        return [
            TrialResult(
                setting=setting,
                score=estimate(own.scores[self.spec.metric], self.overlap),
                diverged=len(own.diverged),
            )
            for setting, own in zip(self._settings(name), self.trial_scores[name], strict=True)
        ]

    def _variant(self, name: str, scores: dict[str, Array], choices: Array) -> VariantResult:
        estimates = {column: estimate(each, self.overlap) for column, each in scores.items()}
        if name in self.baselines:
            return VariantResult(model=name, baseline=True, estimates=estimates)
        entry, trial_scores = self.spec.variants[name], self.trial_scores[name]
        return VariantResult(
            **entry.model_dump(exclude={"kind"}),
            **self.runs[name].about.costs[np.bincount(choices).argmax()].model_dump(),
            estimates=estimates,
            diverged=[
                replicate for replicate, trial in enumerate(choices) if replicate in trial_scores[trial].diverged
            ],
            chosen_trials=choices.tolist() if choices.any() else [],
            tuning=tuning.describe(self._settings(name), trial_scores, choices, self.overlap)
            if entry.kind == "tuned"
            else None,
        )


def _chosen_scores(trial_scores: list[Scores], choices: Array) -> dict[str, Array]:
    return {
        column: np.array([trial_scores[trial].scores[column][replicate] for replicate, trial in enumerate(choices)])
        for column in trial_scores[0].scores
    }


def _curve(trained: Run, choices: Array) -> Curve | None:
    """A replicate that stopped early stays at its last loss, and one that diverged is left out."""
    histories = [trained.arrays(trial, replicate, "history") for replicate, trial in enumerate(choices)]
    losses = [each["loss"] for each in histories if each and np.isfinite(each["loss"]).all()]
    if not losses:
        return None
    epochs = np.unique(np.linspace(1, max(map(len, losses)), _CURVE_POINTS).round().astype(int))
    sampled = [loss[np.minimum(epochs, len(loss)) - 1] for loss in losses]
    low, median, high = np.percentile(sampled, [10, 50, 90], axis=0).tolist()
    return Curve(epochs=epochs.tolist(), loss=median, low=low, high=high)
