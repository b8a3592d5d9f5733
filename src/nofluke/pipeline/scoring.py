"""Score stored predictions and the baselines, replicate by replicate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from nofluke.data.overlap import seen_in_training
from nofluke.data.probabilities import Predictions, Summary, is_finite
from nofluke.data.rows import UNSEEN, VALIDATION, Array, Splits, hold_out
from nofluke.data.seeds import Seeds
from nofluke.data.task import Baseline
from nofluke.pipeline.restored import TrainedReplicate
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
    data: Dataset
    scores_unseen: bool  # whether test rows that are not among the training rows are also scored alone

    def evaluate(self, baselines: dict[str, Baseline], runs: Mapping[str, Run]) -> dict[str, list[Scores]]:
        """The scores of each trial of each variant, and of each baseline. One that diverged is infinite."""
        trial_scores = {name: [Scores() for _ in run.about.spec.trials] for name, run in runs.items()}
        trial_scores |= {name: [Scores()] for name in baselines}
        config = self.data.about.data_config
        for replicate in range(config.replicates):
            splits, seeds = self.data.splits(replicate), Seeds(config.seed, replicate)
            truth = self._truth(splits)
            unseen = ~seen_in_training(splits["train"], splits["test"]) if self.scores_unseen else None
            for name, guess in baselines.items():
                rng = seeds.rng("guess")
                guessed = {each: guess(splits["train"], splits[each], rng) for each in sorted(splits)}
                self._add(trial_scores[name][0], replicate, guessed, truth, unseen)
            for name, run in runs.items():
                for index, (trial, own) in enumerate(zip(run.about.spec.trials, trial_scores[name], strict=True)):
                    if trial.data_config:
                        targets, scored = (run.arrays(index, replicate, kind) for kind in ("targets", "scored"))
                        own_truth = {each: (targets[each], scored[each]) for each in targets}
                    else:
                        own_truth = truth | self._held_out(splits, trial, seeds)
                    predictions = stored_predictions(run, self.data, index, replicate)
                    self._add(own, replicate, predictions, own_truth, None if trial.data_config else unseen)
        return trial_scores

    def _truth(self, splits: Splits) -> Truth:
        classes = bool(self.data.metadata.classes)
        return {name: (rows.targets, rows.scored(classes)) for name, rows in splits.items()}

    def _held_out(self, splits: Splits, trial: Trial, seeds: Seeds) -> Truth:
        if not trial.hold_out:
            return {}
        train, validation = hold_out(splits["train"], trial.hold_out, seeds)
        return self._truth({"train": train if trial.final_hold_out else splits["train"], VALIDATION: validation})

    def _add(
        self, own: Scores, replicate: int, predictions: dict[str, Predictions], truth: Truth, unseen: Array | None
    ) -> None:
        if unseen is not None:
            predictions = predictions | {UNSEEN: predictions["test"][unseen]}
            truth = truth | {UNSEEN: (truth["test"][0][unseen], truth["test"][1][unseen])}
        scores = {rows: self.scorer.scores(rows, each, *truth[rows]) for rows, each in predictions.items()}
        for column, (rows, metric) in self.scorer.columns.items():
            if metric in scores.get(rows, {}):
                own.scores[column].append(_rounded(scores[rows][metric]))
        if VALIDATION in scores and self.main in self.scorer.columns:
            own.validation.append(_rounded(scores[VALIDATION][self.scorer.columns[self.main][1]]))
        finite = VALIDATION not in predictions or is_finite(predictions[VALIDATION], truth[VALIDATION][1])
        if not finite or any(np.isinf(each[-1]) for each in own.scores.values()):
            own.diverged.append(replicate)


def stored_predictions(run: Run, data: Dataset, trial: int, replicate: int) -> dict[str, Predictions]:
    """Where only a summary was kept, the model is restored if a metric asks for more."""
    restored = cache(partial(TrainedReplicate, run, data, trial, replicate))

    def parts(name: str) -> Iterator[Array]:
        return restored().probabilities(name)

    summaries = run.arrays(trial, replicate, "summaries")
    found: dict[str, Predictions] = dict(run.arrays(trial, replicate, "predictions"))
    return found | {
        name: Summary(each, data.metadata.classes, partial(parts, name)) for name, each in summaries.items()
    }


def _rounded(score: float) -> float:
    return rounded(score) if np.isfinite(score) else score
