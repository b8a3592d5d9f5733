"""Score stored predictions and the baselines, replicate by replicate."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from nofluke.data.overlap import seen_in_training
from nofluke.data.probabilities import Predictions, Summary, is_finite
from nofluke.data.rows import UNSEEN, VALIDATION, Array, Rows, Splits, attach, hold_out
from nofluke.data.seeds import Seeds
from nofluke.data.task import Baseline
from nofluke.engine.datasets import Dataset
from nofluke.engine.origins import Origin
from nofluke.engine.plan.specs import Trial
from nofluke.engine.restored import TrainedReplicate
from nofluke.engine.runs import Run
from nofluke.stats.metrics import Scorer
from nofluke.stats.results import rounded
from nofluke.stats.tuning import Scores

Truth = dict[str, tuple[Array, Array]]  # each set's targets, and which of them are scored
Source = Baseline | tuple[Run, int]  # what predicts: a baseline, or one trial of a run


def has_replicate(source: Source, replicate: int) -> bool:
    """With `max_replicates`, there may be rows for more replicates than a variant has."""
    return not isinstance(source, tuple) or replicate < source[0].about.spec.replicates


class PredictedSet(NamedTuple):
    predicted: Predictions
    targets: Array
    scored: Array
    origin: Origin

    @property
    def is_finite(self) -> bool:
        return is_finite(self.predicted, self.scored)

    def take(self, chosen: Array) -> PredictedSet:
        numbers = np.flatnonzero(chosen)  # which pick rows faster than a mask does
        predicted = self.predicted[chosen] if isinstance(self.predicted, Summary) else self.predicted.take(numbers, 0)
        targets, scored = self.targets.take(numbers, 0), self.scored.take(numbers, 0)
        return PredictedSet(predicted, targets, scored, self.origin.take(numbers))


class ReplicateRows:
    """One replicate's rows, and what each variant or baseline predicts for them.

    With `scores_unseen`, the test rows that are not among the training rows are also a set of their own.
    """

    def __init__(self, data: Dataset, scores_unseen: bool, replicate: int) -> None:
        self._data, self._seeds = data, Seeds(data.about.data_config.seed, replicate)
        self.splits = data.splits(replicate)
        self.unseen = ~seen_in_training(self.splits["train"], self.splits["test"]) if scores_unseen else None
        self._truth = self._truth_of(self.splits)

    def predicted(self, source: Source) -> dict[str, PredictedSet]:
        truth, unseen, replicate = self._truth, self.unseen, self._seeds.replicate
        if isinstance(source, tuple):
            run, index = source
            predictions, trial = stored_predictions(run, self._data, index, replicate), run.about.spec.trials[index]
            restored = cache(partial(TrainedReplicate, run, self._data, index, replicate))
            origins = {name: self._origin(trial, name, restored) for name in predictions}
            if trial.data_config:
                targets, scored = (run.arrays(index, replicate, kind) for kind in ("targets", "scored"))
                truth, unseen = {name: (targets[name], scored[name]) for name in targets}, None
            else:
                truth = truth | self._truth_of(self._held_out(trial))
        else:
            rng = self._seeds.rng("guess")
            predictions = {name: source(self.splits["train"], self.splits[name], rng) for name in sorted(self.splits)}
            origins = {name: Origin(partial(self._raw_rows, name)) for name in predictions}
        sets = {name: PredictedSet(predicted, *truth[name], origins[name]) for name, predicted in predictions.items()}
        return sets if unseen is None else sets | {UNSEEN: sets["test"].take(unseen)}

    def _truth_of(self, splits: Splits) -> Truth:
        classes = bool(self._data.metadata.classes)
        return {name: (rows.targets, rows.scored(classes)) for name, rows in splits.items()}

    def _origin(self, trial: Trial, name: str, restored: Callable[[bool], TrainedReplicate]) -> Origin:
        before_refit = trial.refit and name == VALIDATION

        def rows() -> Rows:
            return restored(before_refit).rows(name) if trial.data_config else self._raw_rows(name, trial)

        return Origin(rows, lambda: restored(before_refit).model_copy())

    def _raw_rows(self, name: str, trial: Trial | None = None) -> Rows:
        return attach({name: (self.splits | self._held_out(trial))[name]}, self._data.table)[name]

    def _held_out(self, trial: Trial | None) -> Splits:
        if not trial or not trial.hold_out:
            return {}
        train, validation = hold_out(self.splits["train"], trial.hold_out, self._seeds)
        return {VALIDATION: validation} | ({"train": train} if trial.final_hold_out else {})


class Evaluator:
    """Scores variants and baselines on a study's rows. `main` is the column that tuning goes by."""

    def __init__(self, scorer: Scorer, main: str, data: Dataset, scores_unseen: bool) -> None:
        self.scorer, self.main, self.data = scorer, main, data
        self.replicate = lru_cache(maxsize=1)(partial(ReplicateRows, data, scores_unseen))

    def evaluate(self, baselines: dict[str, Baseline], runs: Mapping[str, Run]) -> dict[str, dict[int, Scores]]:
        """The scores of each reported trial of each variant, and of each baseline. One that diverged is infinite."""
        sources: dict[str, dict[int, Source]] = {
            name: {index: (run, index) for index in run.reported} for name, run in runs.items()
        }
        sources |= {name: {0: guess} for name, guess in baselines.items()}
        trial_scores = {name: {index: Scores() for index in trials} for name, trials in sources.items()}
        for replicate in range(self.data.about.data_config.replicates):
            for name, trials in sources.items():
                for source, own in zip(trials.values(), trial_scores[name].values(), strict=True):
                    if has_replicate(source, replicate):
                        self._add(own, replicate, self.replicate(replicate).predicted(source))
        return trial_scores

    def _add(self, own: Scores, replicate: int, sets: dict[str, PredictedSet]) -> None:
        scores = {name: self.scorer.scores(name, *rows, only=self._wanted(name)) for name, rows in sets.items()}
        for column, (rows, metric) in self.scorer.columns.items():
            if metric in scores.get(rows, {}):
                own.scores[column].append(_rounded(scores[rows][metric]))
        if VALIDATION in scores and self.main in self.scorer.columns:
            own.validation.append(_rounded(scores[VALIDATION][self.scorer.columns[self.main][1]]))
        finite = VALIDATION not in sets or sets[VALIDATION].is_finite
        if not finite or any(np.isinf(column[-1]) for column in own.scores.values()):
            own.diverged.append(replicate)

    def _wanted(self, name: str) -> list[str]:
        """Validation rows serve the tuning alone."""
        return [
            metric
            for column, (rows, metric) in self.scorer.columns.items()
            if rows == name or (name == VALIDATION and column == self.main)
        ]


def stored_predictions(run: Run, data: Dataset, trial: int, replicate: int) -> dict[str, Predictions]:
    """Where only a summary was kept, the model is restored if a metric asks for more."""
    restored = cache(partial(TrainedReplicate, run, data, trial, replicate))

    def parts(name: str) -> Iterator[Array]:
        return restored().probabilities(name)

    summaries = run.arrays(trial, replicate, "summaries")
    found: dict[str, Predictions] = dict(run.arrays(trial, replicate, "predictions"))
    return found | {
        name: Summary(summary, data.metadata.classes, partial(parts, name)) for name, summary in summaries.items()
    }


def _rounded(score: float) -> float:
    return rounded(score) if np.isfinite(score) else score
