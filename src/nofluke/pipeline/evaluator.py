"""Score stored predictions and the baselines, replicate by replicate."""

from dataclasses import dataclass

import numpy as np

from nofluke.data.rows import VALIDATION, Array, Splits, hold_out
from nofluke.data.seeds import Seeds
from nofluke.data.task import Baseline
from nofluke.pipeline.storage.datasets import Dataset
from nofluke.pipeline.storage.runs import Run
from nofluke.plan.specs import Trial
from nofluke.stats.metrics import Scorer
from nofluke.stats.results import rounded
from nofluke.stats.tuning import Scores

Truth = dict[str, tuple[Array, Array]]  # each set's targets, and which of them are scored


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    main: str  # the column that tuning goes by
    dataset: Dataset
    seed: int

    def evaluate(self, baselines: dict[str, Baseline], runs: dict[str, Run]) -> dict[str, list[Scores]]:
        """The scores of each trial of each variant, and of each baseline."""
        trial_scores = {name: [Scores() for _ in run.about.spec.trials] for name, run in runs.items()}
        trial_scores |= {name: [Scores()] for name in baselines}
        for replicate in range(len(self.dataset.about.digests)):
            splits, seeds = self.dataset.splits(replicate), Seeds(self.seed, replicate)
            truth = self._truth(splits)
            for name, guess in baselines.items():
                rng = seeds.rng("guess")
                guessed = {each: guess(splits["train"], rows, rng) for each, rows in splits.items()}
                self._add(trial_scores[name][0], replicate, guessed, truth)
            for name, run in runs.items():
                for index, (trial, own) in enumerate(zip(run.about.spec.trials, trial_scores[name], strict=True)):
                    if trial.data_config:
                        targets, scored = (run.arrays(index, replicate, kind) for kind in ("targets", "scored"))
                        own_truth = {each: (targets[each], scored[each]) for each in targets}
                    else:
                        own_truth = truth | self._held_out(splits, trial, seeds)
                    self._add(own, replicate, run.arrays(index, replicate, "predictions"), own_truth)
        for name in runs:
            for own in trial_scores[name]:
                self._stand_in_for_diverged(own, trial_scores["random_guess"][0])
        return trial_scores

    def _truth(self, splits: Splits) -> Truth:
        classes = bool(self.dataset.metadata.classes)
        return {name: (rows.targets, rows.scored(classes)) for name, rows in splits.items()}

    def _held_out(self, splits: Splits, trial: Trial, seeds: Seeds) -> Truth:
        if not trial.hold_out:
            return {}
        train, validation = hold_out(splits["train"], trial.hold_out, seeds)
        return self._truth({"train": train if trial.final_hold_out else splits["train"], VALIDATION: validation})

    def _add(self, own: Scores, replicate: int, predictions: dict[str, Array], truth: Truth) -> None:
        finite = {name for name, each in predictions.items() if np.isfinite(each[truth[name][1]]).all()}

        def score(rows: str, metric: str) -> float:
            """Infinite where the predictions are not finite, and NaN where the metric is undefined."""
            if rows not in finite:
                return np.inf
            value = self.scorer.score(metric, predictions[rows], *truth[rows])
            return rounded(value) if np.isfinite(value) else abs(value)

        for column, (rows, metric) in self.scorer.columns.items():
            if rows in predictions:
                own.scores[column].append(score(rows, metric))
        if VALIDATION in predictions:
            own.validation.append(score(VALIDATION, self.scorer.columns[self.main][1]))
        if len(finite) < len(predictions) or any(np.isinf(each[-1]) for each in own.scores.values()):
            own.diverged.append(replicate)

    def _stand_in_for_diverged(self, own: Scores, guessing: Scores) -> None:
        """A diverged replicate takes the worse of the random guess's score and its variant's worst."""
        for column, scores in own.scores.items():
            worst = min if self.scorer.metric(column).higher_is_better else max
            finite = [each for each in scores if np.isfinite(each)]
            for replicate, guess in enumerate(guessing.scores[column]):
                # A metric that is undefined for the variant alone must not excuse it from the comparison.
                if not np.isfinite(scores[replicate]):
                    scores[replicate] = worst([guess, *finite]) if np.isfinite(guess) else np.nan
