"""`evaluate@<study>`: score the variants and the baselines, and judge them."""

import sysconfig

import numpy as np

from nofluke.config.folders import DATA, RUNS
from nofluke.data.rows import UNSEEN, Array
from nofluke.errors import UserError
from nofluke.pipeline.evaluator import Evaluator
from nofluke.pipeline.observation import observed
from nofluke.pipeline.staleness import require_unchanged, why_run_is_stale
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.files import FORMAT
from nofluke.pipeline.storage.results import write_results
from nofluke.pipeline.storage.runs import Run, run_folder
from nofluke.plan.catalog import build_task
from nofluke.plan.code import installed_version
from nofluke.plan.specs import EvaluateSpec
from nofluke.stats import tuning
from nofluke.stats.baselines import baselines
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.divergence import with_stand_ins
from nofluke.stats.intervals import Scale, estimate
from nofluke.stats.metrics import Scorer
from nofluke.stats.results import Curve, Results, ScoreTable, StudyResult, TrialResult, VariantResult
from nofluke.stats.sampling import Dependence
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
        about, task = self.dataset.about, build_task(spec.data_config)
        test_share = about.test_share if about.metadata.overlapping else 0.0
        self.dependence = Dependence.of_splits(test_share, serial=about.metadata.design == "rolling")
        scores_unseen = 0 < about.seen_share < 1 and UNSEEN not in task.test_sets()
        self.scorer = Scorer(task, spec.metrics, [UNSEEN] * scores_unseen)
        self.baselines = baselines(task, about.metadata, self.scorer.metric(spec.metric))
        evaluator = Evaluator(self.scorer, spec.metric, self.dataset, spec.data_config.seed, scores_unseen)
        self.trial_scores = evaluator.evaluate(self.baselines, self.runs)
        self.scales = {column: self._scale(column) for column in self.scorer.columns}

    def results(self) -> Results:
        spec, config = self.spec, self.spec.data_config
        swept = {name: entry for name, entry in spec.variants.items() if entry.kind == "sweep"}
        choices = {name: self._choices(name) for name in self.trial_scores if name not in swept}
        scores = self._mended({name: _chosen_scores(self.trial_scores[name], each) for name, each in choices.items()})
        comparisons = Comparisons(
            scores,
            self.scales,
            spec.metric,
            spec.margin,
            self.dependence,
            list(self.baselines),
            spec.references,
            spec.claims,
        )
        versions = {
            "nofluke": installed_version("nofluke"),
            "python": sysconfig.get_python_version(),
        } | spec.code.versions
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
            overlap=self.dependence.overlap,
            replicates=config.replicates,
            seed=config.seed,
            metric=spec.metric,
            references=spec.references,
            margin=spec.margin,
            scales=self.scales,
            definitions={column: spec.metrics.get(name, {}) for column, (_, name) in self.scorer.columns.items()},
            versions=dict(sorted(versions.items())),
            variants={name: self._variant(name, scores[name], chosen) for name, chosen in choices.items()},
            comparisons=comparisons.standard(),
            claims=comparisons.claimed(),
            sweeps={name: self._sweep(name) for name in swept},
            sweep_settings={name: {"model": entry.model, **entry.settings} for name, entry in swept.items()},
            ranking=comparisons.ranking,
            contenders=comparisons.contenders(),
            seen_share=self.dataset.about.seen_share,
        )
        curves = {name: _curve(self.runs[name], chosen) for name, chosen in choices.items() if name in self.runs}
        return Results(study=study, scores=scores, curves={name: each for name, each in curves.items() if each})

    def _scale(self, column: str) -> Scale:
        metric, given = self.scorer.metric(column), self.spec.metrics.get(self.scorer.columns[column][1], {})
        scale = Scale(higher_is_better=metric.higher_is_better, ratio=metric.scale == "ratio", floor=metric.floor)
        return scale if "floor" in given else scale.in_units_of(self.trial_scores["constant"][0].scores[column])

    def _mended(self, scores: ScoreTable) -> ScoreTable:
        return with_stand_ins(scores, self.baselines, self.scales)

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
        guesses = {each: _chosen_scores(self.trial_scores[each], self._choices(each)) for each in self.baselines}
        results = []
        for setting, own in zip(self._settings(name), self.trial_scores[name], strict=True):
            scores = self._mended(guesses | {name: {column: np.array(each) for column, each in own.scores.items()}})
            score = estimate(scores[name][self.spec.metric], self.dependence)
            results.append(TrialResult(setting=setting, score=score, diverged=len(own.diverged)))
        return results

    def _variant(self, name: str, scores: dict[str, Array], choices: Array) -> VariantResult:
        estimates = {column: estimate(each, self.dependence) for column, each in scores.items()}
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
            tuning=tuning.describe(self._settings(name), trial_scores, choices, self.dependence)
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
