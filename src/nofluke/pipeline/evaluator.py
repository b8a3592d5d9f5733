"""Score stored predictions and the baselines, replicate by replicate."""

from dataclasses import dataclass

import numpy as np

from nofluke.data.overlap import seen_in_training
from nofluke.data.rows import UNSEEN, VALIDATION, Array, Splits, hold_out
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
    scores_unseen: bool  # whether test rows that are not among the training rows are also scored alone

    def evaluate(self, baselines: dict[str, Baseline], runs: dict[str, Run]) -> dict[str, list[Scores]]:
        """The scores of each trial of each variant, and of each baseline. One that diverged is infinite."""
        trial_scores = {name: [Scores() for _ in run.about.spec.trials] for name, run in runs.items()}
        trial_scores |= {name: [Scores()] for name in baselines}
        for replicate in range(len(self.dataset.about.digests)):
            splits, seeds = self.dataset.splits(replicate), Seeds(self.seed, replicate)
            truth = self._truth(splits)
            unseen = ~seen_in_training(splits["train"], splits["test"]) if self.scores_unseen else None
            for name, guess in baselines.items():
                rng = seeds.rng("guess")
                guessed = {each: guess(splits["train"], rows, rng) for each, rows in splits.items()}
                self._add(trial_scores[name][0], replicate, guessed, truth, unseen)
            for name, run in runs.items():
                for index, (trial, own) in enumerate(zip(run.about.spec.trials, trial_scores[name], strict=True)):
                    if trial.data_config:
                        targets, scored = (run.arrays(index, replicate, kind) for kind in ("targets", "scored"))
                        own_truth = {each: (targets[each], scored[each]) for each in targets}
                    else:
                        own_truth = truth | self._held_out(splits, trial, seeds)
                    predictions = run.arrays(index, replicate, "predictions")
                    self._add(own, replicate, predictions, own_truth, None if trial.data_config else unseen)
        return trial_scores

    def _truth(self, splits: Splits) -> Truth:
        classes = bool(self.dataset.metadata.classes)
        return {name: (rows.targets, rows.scored(classes)) for name, rows in splits.items()}

    def _held_out(self, splits: Splits, trial: Trial, seeds: Seeds) -> Truth:
        if not trial.hold_out:
            return {}
        train, validation = hold_out(splits["train"], trial.hold_out, seeds)
        return self._truth({"train": train if trial.final_hold_out else splits["train"], VALIDATION: validation})

    def _add(
        self, own: Scores, replicate: int, predictions: dict[str, Array], truth: Truth, unseen: Array | None
    ) -> None:
        if unseen is not None:
            predictions = predictions | {UNSEEN: predictions["test"][unseen]}
            truth = truth | {UNSEEN: (truth["test"][0][unseen], truth["test"][1][unseen])}
        finite = {name for name, each in predictions.items() if np.isfinite(each[truth[name][1]]).all()}

        def score(rows: str, metric: str) -> float:
            """Infinite where the predictions are not finite, and NaN where the metric is undefined."""
            if not len(predictions[rows]):
                return np.nan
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
