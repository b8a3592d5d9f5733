"""From a study's rows and trained variants to its results."""

import sysconfig
from collections.abc import Mapping

import numpy as np

from nofluke.config.objects import labelled
from nofluke.config.params import TestRows, suite_and_task
from nofluke.data.no_data import NO_DATA
from nofluke.data.rows import UNSEEN, Array
from nofluke.data.task import Baseline
from nofluke.engine.datasets import Dataset
from nofluke.engine.encoding import FORMAT
from nofluke.engine.evaluation import left_out
from nofluke.engine.evaluation.copies import refuse_copies
from nofluke.engine.evaluation.goals import STEPS, Goals
from nofluke.engine.evaluation.left_out import LeftOut, TrialKey
from nofluke.engine.evaluation.reported_scores import reported_scores
from nofluke.engine.evaluation.scoring import Evaluator, Source
from nofluke.engine.evaluation.searches import Point
from nofluke.engine.plan.catalog import build_task
from nofluke.engine.plan.code import installed_version
from nofluke.engine.plan.specs import EvaluateSpec, SuiteSpec
from nofluke.engine.runs import Run
from nofluke.errors import UserError
from nofluke.stats.ablations import ablation
from nofluke.stats.baselines import baselines
from nofluke.stats.comparisons import Comparisons
from nofluke.stats.curves import curves, logged_curves
from nofluke.stats.divergence import with_stand_ins
from nofluke.stats.intervals import Estimate, Scale, estimate
from nofluke.stats.jackknife import in_halves
from nofluke.stats.looks import Looks
from nofluke.stats.reported import scorer_for
from nofluke.stats.results import Ablation, Curve, Results, ScoreTable, StudyResult, TrialResult, VariantResult
from nofluke.stats.sampling import Dependence
from nofluke.stats.suites import across_tasks


def joined(name: str, tasks: list[Results], suite: SuiteSpec | None) -> Results:
    """A study's results, from those of its tasks."""
    if not suite:
        return tasks[0]
    by_task = {suite_and_task(results.study.name)[1]: results for results in tasks}
    return across_tasks(name, suite.question, by_task, suite.margin, suite.claims, suite.variants)


def evaluate_task(spec: EvaluateSpec, data: Dataset, runs: Mapping[str, Run]) -> Results:
    refuse_copies(runs, spec.metric)
    return _Evaluation(spec, data, runs).results()


class _Evaluation:
    def __init__(self, spec: EvaluateSpec, data: Dataset, runs: Mapping[str, Run]) -> None:
        self.spec, self.data, self.runs, self.replicates = spec, data, runs, data.about.data_config.replicates
        about, task = data.about, build_task(spec.data_config)
        # Splits of a task's whole set are independent. Those of a sample also share that sample's luck.
        test_share = about.test_share if about.metadata.design in ("resplit", "rolling") else 0.0
        self.dependence = Dependence.of_splits(test_share, serial=about.metadata.design == "rolling")
        self.looks = Looks(spec.data_config.replicates, spec.max_replicates, can_grow=not self.dependence.serial)
        scores_unseen = 0 < about.seen_share < 1 and UNSEEN not in task.test_sets()
        self.scorer = scorer_for(task, spec.metrics, [UNSEEN] if scores_unseen else [])
        self.scorer.set_positive_class(about.metadata.positive)
        self.built_in: dict[str, Baseline] = {}
        evaluator = None
        if spec.task == NO_DATA:
            self.trial_scores = reported_scores(spec, self.scorer, runs)
        else:
            main = None if spec.metric in self.scorer.goals else self.scorer.metric(spec.metric)
            self.built_in = baselines(task, about.metadata, main)
            evaluator = Evaluator(self.scorer, spec.tune_metric, data, scores_unseen)
            self.trial_scores = evaluator.evaluate(self.built_in, runs)
        self.baselines = list(dict.fromkeys([*self.built_in, *spec.baselines]))
        scored = {column for trials in self.trial_scores.values() for own in trials.values() for column in own.scores}
        scales = {column: self._scale(column) for column in self.scorer.columns}
        self.scales = {column: scale for column, scale in scales.items() if column in scored}
        goals = Goals(self.scorer, scales, runs, self.replicates)
        self.horizon = goals.horizon
        for goal in self.scorer.goals:
            self._add_steps(goal, goals)
        scale = self.scales.get(spec.tune_metric, STEPS)
        self.points = {
            name: [Point(run, point, self.trial_scores[name], scale) for point in range(len(run.about.spec.points))]
            for name, run in runs.items()
        }
        self.left_out: LeftOut = {}
        if about.metadata.design == "fixed" and spec.test_rows == "sample" and self.replicates > 1:
            self.left_out = self._leave_out_rows(evaluator)

    def results(self) -> Results:
        spec, config, about = self.spec, self.spec.data_config, self.data.about
        swept = {name: entry for name, entry in spec.variants.items() if entry.kind == "sweep"}
        choices = {name: self._choices(name) for name in [*spec.variants, *self.built_in] if name not in swept}
        scores = self._with_stand_ins({name: self._chosen_scores(name, chosen) for name, chosen in choices.items()})
        variants = {name: self._variant(name, scores[name], chosen) for name, chosen in choices.items()}
        censored = {(name, goal) for name, variant in variants.items() for goal in variant.unreached}
        comparisons = Comparisons(
            scores,
            self.scales,
            spec.metric,
            spec.margin,
            self.dependence,
            self.baselines,
            spec.references,
            spec.claims,
            censored,
            {name: self._left_out_of(name, chosen) for name, chosen in choices.items()},
            self.looks,
        )
        sweeps = {name: self._sweep(name) for name in swept}
        study = StudyResult(
            format=FORMAT,
            name=spec.name,
            question=spec.question,
            task=spec.task,
            data=labelled(config.options),
            data_digests=about.digests,
            design=about.metadata.design,
            overlap=self.dependence.overlap,
            replicates=self.replicates,
            seed=config.seed,
            metric=spec.metric,
            references=spec.references,
            margin=spec.margin,
            scales=self.scales,
            definitions={column: self._definition(column) for column in self.scales},
            versions=self._versions(),
            variants=variants,
            comparisons=comparisons.standard(),
            claims=comparisons.claimed(),
            sweeps=sweeps,
            sweep_settings={name: {"model": entry.model, **entry.settings} for name, entry in swept.items()},
            ablations={name: self._ablation(name, own) for name, own in sweeps.items() if len(own[0].setting) > 1},
            ranking=comparisons.ranking,
            contenders=comparisons.contenders(),
            seen_share=about.seen_share,
            notes=about.notes,
            baselines=spec.baselines,
            tune_metric=spec.tune_metric if spec.tune_metric != spec.metric else "",
            horizon=self.horizon,
            test_rows=self._test_rows(),
            rows=self._rows(),
            bounds={column: self._bounds(column) for column in self.scales},
            looks=self.looks.counts if spec.max_replicates else [],
        )
        drawn = {name: self._curves(name, chosen) for name, chosen in choices.items() if name not in self.built_in}
        return Results(study=study, scores=scores, curves={name: curves for name, curves in drawn.items() if curves})

    def _leave_out_rows(self, evaluator: Evaluator | None) -> LeftOut:
        """For the trials that are shown. On one split, all of a search's replicates choose the same."""
        runs = {(name, int(point.choices[0])): run for name, run in self.runs.items() for point in self.points[name]}
        if not evaluator:
            return left_out.of_reported(runs, list(self.scorer.columns))
        sources: dict[TrialKey, Source] = {key: (run, key[1]) for key, run in runs.items()}
        sources |= {(name, 0): guess for name, guess in self.built_in.items()}
        return left_out.of_predictions(evaluator, sources)

    def _left_out_of(self, name: str, choices: Array) -> dict[str, Array]:
        return self.left_out.get((self._run_name(name), int(choices[0])), {})

    def _test_rows(self) -> TestRows | None:
        if self.data.metadata.design == "fixed" and self.spec.test_rows == "whole_task":
            return "whole_task"
        is_sampled = self.left_out and all(self.spec.metric in columns for columns in self.left_out.values())
        return "sample" if is_sampled else None

    def _chooses_for_itself(self, name: str, trial: int) -> bool:
        """Whether each reported replicate's own validation rows judge this trial, and not a race."""
        spec = self.runs[name].about.spec if name in self.runs else None
        return bool(spec and spec.trials[trial].tuned and not spec.race)

    def _rows(self) -> dict[str, int]:
        return {name: len(self.data.splits(0)[name]) for name in ("train", "test")} if self.built_in else {}

    def _bounds(self, column: str) -> tuple[float, float]:
        """A score that is compared as a ratio is never negative, whoever reports it."""
        least, most = self.scorer.bounds(column)
        return max(least, 0) if column in self.scales and self.scales[column].ratio else least, most

    def _definition(self, column: str) -> dict[str, object]:
        metric = column if column in self.scorer.goals else self.scorer.columns[column][1]
        return labelled(self.spec.metrics.get(metric, {}))

    def _scale(self, column: str) -> Scale:
        metric, declared = self.scorer.metric(column), self._definition(column)
        scale = Scale(higher_is_better=metric.higher_is_better, ratio=metric.scale == "ratio", floor=metric.floor)
        if self.built_in:
            typical = self.trial_scores["constant"][0].scores.get(column, [])
        else:
            every = [own.scores.get(column, []) for trials in self.trial_scores.values() for own in trials.values()]
            typical = [score for scores in every for score in scores]
            # A loss such as a log-likelihood may be negative, and then has no ratio. A margin depends on the scale.
            has_margin = self.spec.margin or any(claim.margin for claim in self.spec.claims.values())
            if "scale" not in declared and not has_margin and any(score < 0 for score in typical):
                scale = scale.model_copy(update={"ratio": False})
        return scale if "floor" in declared else scale.in_units_of(typical)

    def _versions(self) -> dict[str, str]:
        versions = {"nofluke": installed_version("nofluke"), "python": sysconfig.get_python_version()}
        for code in (self.spec.code, *(run.about.spec.code for run in self.runs.values())):
            versions |= code.versions
        return dict(sorted(versions.items()))

    def _add_steps(self, goal: str, goals: Goals) -> None:
        self.scales[goal] = STEPS
        for name, trial_scores in self.trial_scores.items():
            for trial, scores in trial_scores.items():
                scores.scores[goal] = goals.steps(goal, name, trial)
                if goal == self.spec.metric and np.isnan(scores.scores[goal]).all():
                    if name not in self.baselines:
                        raise UserError(f"{goal} is read from the curves, and {name} never calls `nofluke.log`")
                    scores.scores[goal] = [goals.horizon] * self._replicates_of(name)
                if goal == self.spec.tune_metric and self._chooses_for_itself(name, trial):
                    scores.validation = goals.steps(goal, name, trial, on_validation=bool(self.built_in))

    def _with_stand_ins(self, scores: ScoreTable) -> ScoreTable:
        scales = {column: scale for column, scale in self.scales.items() if column not in self.scorer.goals}
        # A built-in baseline has no model, and so cannot show what a failure costs on a metric that needs one.
        of_models = {column: scale for column, scale in scales.items() if self._needs_model(column)}
        others = {column: scale for column, scale in scales.items() if column not in of_models}
        mended = with_stand_ins(scores, list(self.built_in) or self.baselines, others)
        trained_baselines = [name for name in self.baselines if name not in self.built_in]
        for name, own in with_stand_ins(scores, trained_baselines, of_models).items():
            mended[name] = {column: (mended[name] | own).get(column, values) for column, values in scores[name].items()}
        for name, own in scores.items():
            for column, values in own.items():
                if column not in scales:  # a goal, or a reported score with no direction and so no worst value
                    mended[name][column] = np.where(np.isinf(values), np.nan, values)
                elif not self.built_in or column in of_models:  # it stays open where there is no such score
                    mended[name][column][np.isnan(values)] = np.nan
        return mended

    def _needs_model(self, column: str) -> bool:
        return self.scorer.needs_model(self.scorer.columns[column][1])

    def _run_name(self, name: str) -> str:
        return name if name in self.built_in else self.spec.variants[name].sweep or name

    def _replicates_of(self, name: str) -> int:
        run = self.runs.get(self._run_name(name) if name not in self.runs else name)
        return run.about.spec.replicates if run else self.replicates

    def _choices(self, name: str) -> Array:
        """The trial that stands for each replicate."""
        if name in self.built_in:
            return np.zeros(self.replicates, int)
        return self.points[self._run_name(name)][self.spec.variants[name].point].choices

    def _chosen_scores(self, name: str, choices: Array) -> dict[str, Array]:
        trial_scores = self.trial_scores[self._run_name(name)]
        return {
            column: np.array([trial_scores[trial].scores[column][replicate] for replicate, trial in enumerate(choices)])
            for column in trial_scores[choices[0]].scores
        }

    def _sweep(self, name: str) -> list[TrialResult]:
        """A replicate that diverged is given the worst score of the whole sweep."""
        of_baselines = {baseline: self._chosen_scores(baseline, self._choices(baseline)) for baseline in self.baselines}
        points = {str(place): point for place, point in enumerate(self.points[name])}
        of_points = {place: self._chosen_scores(name, point.choices) for place, point in points.items()}
        scores, results = self._with_stand_ins(of_baselines | of_points), []
        for place, point in points.items():
            estimates = self._estimates(scores[place], self._left_out_of(name, point.choices))
            results.append(
                TrialResult(
                    setting=point.setting,
                    score=estimates[self.spec.metric],
                    diverged=len(self._diverged(name, point.choices)),
                    estimates=estimates,
                    scores=scores[place][self.spec.metric].tolist(),
                    tuning=point.search(self.dependence),
                )
            )
        return results

    def _estimates(self, scores: dict[str, Array], without_blocks: dict[str, Array]) -> dict[str, Estimate]:
        looks, estimates = len(self.looks.counts), {}
        for column, values in scores.items():
            found = estimate(values, self.dependence, without_blocks.get(column), looks)
            estimates[column] = found.within(*self._bounds(column))
        return estimates

    def _ablation(self, name: str, trials: list[TrialResult]) -> Ablation:
        settings, scores = (
            [trial.setting for trial in trials],
            [np.array(trial.scores, dtype=float) for trial in trials],
        )
        metric, is_sampled = self.spec.metric, self._test_rows() == "sample"
        tables = [self._left_out_of(name, point.choices)[metric] for point in self.points[name]] if is_sampled else []
        return ablation(settings, scores, self.scales[metric], self.spec.margin, self.dependence, tables, self.looks)

    def _variant(self, name: str, scores: dict[str, Array], choices: Array) -> VariantResult:
        without_blocks = self._left_out_of(name, choices)
        estimates = self._estimates(scores, without_blocks)
        unreached = {goal: count for goal in self.scorer.goals if (count := int(sum(scores[goal] == self.horizon)))}
        geometric_mean = self.scales[self.spec.metric].geometric_mean(scores[self.spec.metric])
        if name in self.built_in:
            return VariantResult(
                model=name, baseline=True, estimates=estimates, geometric_mean=geometric_mean, unreached=unreached
            )
        entry = self.spec.variants[name]
        return VariantResult(
            **entry.model_dump(include={"model", "fingerprint", "settings", "required", "sweep"}),
            **self.runs[self._run_name(name)].about.costs[np.bincount(choices).argmax()].model_dump(),
            baseline=name in self.baselines,
            estimates=estimates,
            geometric_mean=geometric_mean,
            replicates=len(choices) if len(choices) < self.replicates else None,
            unreached=unreached,
            left_out=self._for_the_gate(without_blocks.get(self.spec.metric)),
            diverged=self._diverged(name, choices),
            chosen_trials=choices.tolist() if choices.any() else [],
            point=entry.point if entry.sweep else None,
            tuning=self.points[self._run_name(name)][entry.point].search(self.dependence),
        )

    def _diverged(self, name: str, choices: Array) -> list[int]:
        trial_scores = self.trial_scores[self._run_name(name)]
        return [replicate for replicate, trial in enumerate(choices) if replicate in trial_scores[trial].diverged]

    def _for_the_gate(self, table: Array | None) -> list[list[float]]:
        if table is None or not np.isfinite(table).all():
            return []
        return in_halves(self.scales[self.spec.metric].transform_left_out(table)).tolist()

    def _curves(self, name: str, choices: Array) -> dict[str, Curve]:
        run = self.runs[self._run_name(name)]
        histories, scores = (
            [run.arrays(trial, k, kind) for k, trial in enumerate(choices)] for kind in ("history", "curves")
        )
        return logged_curves(scores) if self.spec.task == NO_DATA else curves(histories, scores)
